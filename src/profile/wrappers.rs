//! Knows the functions that only allocate for others, such as `xmalloc`, by the words of their names.
//!
//! A wrapper's name says how it allocates and not what for: `pool_alloc_aligned` is one, and `alloc_session`
//! is not. Names are used, and not the number of callers, so that a site is the same in every profile.

use super::rust_name::scope_and_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wrapper {
    Allocation,
    /// It is one only where it calls a runtime's `spawn`.
    Spawn,
}

/// Each may have a few letters before it, as in `ztrymalloc` and `pstrdup`.
const ALLOCATING_ENDS: &[&str] = &["malloc", "calloc", "realloc", "memalign", "strdup", "strndup", "memdup"];
const ALLOCATING_WORDS: &[&str] = &["palloc", "repalloc", "pnalloc", "zalloc", "xalloc", "kalloc", "ealloc"];
/// A shop allocates stock, so these need more than themselves.
const VAGUE_WORDS: &[&str] = &["alloc", "allocate", "reallocate"];
const MEMORY_WORDS: &str = "mem memory pool arena heap bump slab region zone allocator";
const ALLOCATION_FILLER: &str = "aligned align array base block bytes check checked chunk clear context core \
    db debug default die do ex ext extended fail fallback fast from helper huge impl internal large layout must n \
    new no object of oom or pages raw safe set size sized slice slow small tcache tracked try uninit unsafe usable \
    with wrap wrapped wrapper x zero zeroed";

const SPAWNING_WORDS: &str = "spawn launch start run go submit execute schedule detach";
const SPAWN_FILLER: &str = "and async background bg blocking boxed cancellable counted critical current detached \
    do error errors fut future guarded helper impl in inner instrumented job local log logged logging metrics \
    monitored name named new on runtime safe span supervised task thread timeout traced tracing tracked try with";

impl Wrapper {
    pub(super) fn of(function: &str) -> Option<Self> {
        let (scope, name) = scope_and_name(function);
        // Go writes `package.(*Type).Method`.
        let words = words_of(name.rsplit('.').next().unwrap_or(name));
        if allocates(scope, &words) {
            return Some(Self::Allocation);
        }
        let spawns = words.iter().any(|word| is_in(SPAWNING_WORDS, word) || word == "background");
        (spawns && words.iter().all(|word| is_in(SPAWNING_WORDS, word) || is_in(SPAWN_FILLER, word)))
            .then_some(Self::Spawn)
    }
}

fn allocates(scope: &str, words: &[String]) -> bool {
    let is_plain = |word: &String| {
        ALLOCATING_WORDS.contains(&&**word)
            || ALLOCATING_ENDS.iter().any(|end| {
                word.strip_suffix(end).is_some_and(|start| start.len() <= 4) && !word.starts_with("pre")
            })
    };
    let is_vague = |word: &String| VAGUE_WORDS.contains(&&**word);
    let Some(verb) = words.iter().position(|word| is_plain(word) || is_vague(word)) else { return false };
    let says_nothing = |word: &String| {
        is_plain(word) || is_vague(word) || is_in(MEMORY_WORDS, word) || is_in(ALLOCATION_FILLER, word)
    };
    if !words[1..].iter().all(says_nothing) {
        return false;
    }
    // The first word may be a library's own, as in `CRYPTO_malloc` and `ngx_alloc`.
    if words.iter().any(is_plain) {
        return true;
    }
    let is_about_memory = words.iter().chain(&words_of(scope)).any(|word| is_in(MEMORY_WORDS, word));
    let is_generic = says_nothing(&words[0]) || verb > 0 && words[0].len() <= 3;
    is_generic && (is_about_memory || scope.is_empty() || words.len() > 1 && words[verb] == "alloc")
}

/// `sqlite3DbMallocRaw` is `sqlite`, `db`, `malloc`, `raw`.
fn words_of(name: &str) -> Vec<String> {
    let (mut words, mut previous) = (Vec::<String>::new(), '_');
    for character in name.chars().take(128) {
        if character.is_alphabetic() {
            if !previous.is_alphabetic() || character.is_uppercase() && previous.is_lowercase() {
                words.push(String::new());
            }
            words.last_mut().into_iter().for_each(|word| word.push(character.to_ascii_lowercase()));
        }
        previous = character;
    }
    words
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wrappers_of_well_known_programs_are_known() {
        let names = "xmalloc xrealloc xstrdup zmalloc ztrymalloc_usable zcalloc palloc palloc0 repalloc pstrdup \
            MemoryContextAllocZeroAligned AllocSetAlloc ngx_alloc ngx_palloc_large ngx_pcalloc apr_palloc \
            g_malloc0_n g_try_realloc CRYPTO_zalloc sqlite3Malloc sqlite3DbMallocRaw _PyObject_Malloc \
            PyMem_RawMalloc _emalloc ruby_xmalloc av_malloc my_malloc checked_alloc must_allocate alloc_or_die \
            leveldb::Arena::AllocateAligned shop::pool::BufferPool::alloc shop::util::alloc_zeroed";
        for name in names.split_whitespace() {
            assert_eq!(Wrapper::of(name), Some(Wrapper::Allocation), "{name}");
        }
        for name in
            ["shop::tasks::spawn_named", "rt::spawn", "run_in_background", "spawn_with_span::{{closure}}"]
        {
            assert_eq!(Wrapper::of(name), Some(Wrapper::Spawn), "{name}");
        }
    }

    #[test]
    fn a_name_that_says_what_the_memory_is_for_is_no_wrapper() {
        let names = "alloc_session session_alloc allocate_before realloc_user_table leak_via_malloc preallocate \
            prealloc shop::Inventory::allocate shop::seats::allocate_block spawn_watcher start_billing main load";
        for name in names.split_whitespace() {
            assert_eq!(Wrapper::of(name), None, "{name}");
        }
    }
}
