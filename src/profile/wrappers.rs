//! Knows the functions that only allocate for others, such as `xmalloc`, by the words of their names.
//!
//! A wrapper's name says how it allocates and not what for: `pool_alloc_aligned` is one, and `job_alloc` is
//! not. Names are used, and not the number of callers, so that a site is the same in every profile. In doubt
//! a function is no wrapper: blaming one hides only its caller, which the stack still shows.

use super::name_parts::scope_and_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wrapper {
    Allocation,
    /// Its name is about memory and more, as `mallocWithAlarm` is. It counts only beneath a wrapper.
    Helper,
    /// It is one only where it calls a runtime's `spawn`.
    Spawn,
}

/// Any word with one of these in it, as `ztrymalloc` and `pstrdup`, is about memory.
const C_FUNCTIONS: &[&str] = &["malloc", "calloc", "realloc", "memalign", "strdup", "strndup", "memdup"];
/// A shop allocates stock and a server allocates ports, so these count only if the other words are about
/// memory.
const VAGUE_VERBS: &[&str] = &["alloc", "allocate", "reallocate"];
const MEMORY_WORDS: &[&str] = &["mem", "memory", "arena", "bump", "slab", "buffer", "heap"];
/// They say nothing of what the memory is for. The last are libraries' prefixes.
#[rustfmt::skip]
const ALLOCATION_FILLER: &[&str] = &[
    "align", "aligned", "allocator", "array", "base", "block", "bytes", "check", "checked", "chunk", "clear",
    "common", "context", "core", "debug", "default", "detail", "die", "do", "ex", "ext", "extended", "fail",
    "fallback", "fast", "from", "helper", "huge", "impl", "internal", "large", "layout", "must", "n", "new", "no",
    "object", "of", "oom", "or", "pages", "pool", "raw", "safe", "set", "size", "sized", "slice", "slow", "small",
    "tcache", "tracked", "try", "uninit", "uninitialized", "unsafe", "usable", "util", "utils", "with", "wrap",
    "wrapped", "wrapper", "zero", "zeroed", "apr", "av", "g", "my", "ngx", "x", "z",
];

const SPAWN_VERBS: &[&str] = &["spawn", "background", "detach"];
/// Where a bare `spawn` starts whatever it is given. `Heartbeat::spawn` starts one thing.
#[rustfmt::skip]
const SPAWN_SCOPES: &[&str] = &[
    "common", "executor", "group", "handle", "manager", "pool", "rt", "runtime", "set", "spawn", "spawner",
    "supervisor", "task", "tasks", "thread", "tracker", "util", "utils",
];
#[rustfmt::skip]
const SPAWN_FILLER: &[&str] = &[
    "and", "async", "bg", "blocking", "boxed", "cancellable", "counted", "critical", "current", "detached", "do",
    "error", "errors", "fut", "future", "guarded", "helper", "impl", "in", "inner", "instrumented", "job", "local",
    "log", "logged", "logging", "metrics", "monitored", "name", "named", "new", "on", "run", "runtime", "safe", "span",
    "supervised", "task", "thread", "timeout", "traced", "tracing", "tracked", "try", "with",
];

impl Wrapper {
    pub(super) fn of(function: &str) -> Option<Self> {
        let (scope, name) = scope_and_name(function);
        // Go writes `package.(*Type).Method`.
        let words = words_of(name.rsplit('.').next().unwrap_or(name));
        let is_arena_new = name == "New" && scope.ends_with("Arena");
        if name.starts_with("operator new") || is_arena_new || allocates(scope, &words) {
            Some(Self::Allocation)
        } else if spawns(scope, &words) {
            Some(Self::Spawn)
        } else {
            words.iter().any(|word| is_verb(word) || is_in(MEMORY_WORDS, word)).then_some(Self::Helper)
        }
    }
}

fn spawns(scope: &str, words: &[String]) -> bool {
    let is_generic = |word: &String| is_in(SPAWN_VERBS, word) || is_in(SPAWN_FILLER, word);
    words.iter().any(|word| is_in(SPAWN_VERBS, word))
        && words.iter().all(is_generic)
        && (words.len() > 1 && !scope.starts_with(char::is_uppercase)
            || words_of(scope).iter().all(|word| is_in(SPAWN_SCOPES, word)))
}

fn allocates(scope: &str, words: &[String]) -> bool {
    let is_generic =
        |word: &String| is_verb(word) || is_in(MEMORY_WORDS, word) || is_in(ALLOCATION_FILLER, word);
    if let Some(verb) = words.iter().position(|word| is_plain_verb(word)) {
        // A library's own words may come first, as in `sqlite3DbMallocRaw`.
        let is_prefix = words[..verb].iter().skip(1).all(|word| word.len() <= 2 || is_generic(word));
        return is_prefix && words[verb..].iter().all(is_generic);
    }
    if !words.iter().any(|word| is_verb(word)) || !words.iter().all(is_generic) {
        return false;
    }
    let scope = words_of(scope);
    scope.iter().all(is_generic) || scope.iter().any(|word| is_in(MEMORY_WORDS, word))
}

fn is_verb(word: &str) -> bool {
    is_plain_verb(word) || is_in(VAGUE_VERBS, word)
}

/// Also `palloc`, `xzalloc` and their kin.
fn is_plain_verb(word: &str) -> bool {
    let is_short_form =
        || word.strip_suffix("alloc").is_some_and(|start| matches!(start.len(), 1 | 2) || start == "rep");
    let is_english = word.starts_with("pre") || word.starts_with("de") || word.contains("allocat");
    word.len() >= 6
        && !is_english
        && (is_short_form() || C_FUNCTIONS.iter().any(|function| word.contains(function)))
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

fn is_in(list: &[&str], word: &str) -> bool {
    list.contains(&word)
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
            leveldb::Arena::AllocateAligned shop::pool::BufferPool::alloc shop::util::alloc_zeroed \
            Perl_safesysmalloc xzalloc xreallocarray mallocz talloc_zero util::Alloc Arena::New<int> \
            node::NodeArrayBufferAllocator::AllocateUninitialized";
        for name in names.split_whitespace().chain(["Widget::operator new"]) {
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
            prealloc shop::Inventory::allocate shop::seats::allocate_block spawn_watcher start_billing main load \
            job_alloc db_alloc PortAllocator::allocate IdPool::alloc Heartbeat::start Job::run heartbeat::spawn Heartbeat::spawn_task";
        for name in names.split_whitespace() {
            assert!(matches!(Wrapper::of(name), None | Some(Wrapper::Helper)), "{name}");
        }
    }
}
