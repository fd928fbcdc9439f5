//! Takes Rust's names for types apart, as DWARF and the newer symbols spell them.

/// Crates whose futures only carry the application's. `tokio_util` and the like count too.
const RUNTIME_CRATES: [&str; 6] = ["std", "core", "alloc", "tokio", "futures", "tracing"];
const DEFAULT_ARGUMENTS: [&str; 3] = ["Global", "RandomState", "DefaultHashBuilder"];
const MAX_SHORT_CHARS: usize = 48;
/// No short name has room for more levels of arguments.
const MAX_SHORT_DEPTH: usize = 8;
const MAX_NESTED_TYPES: usize = 256;

/// The arguments with which `name` ends: `A` and `B<C>` of `new<A, B<C>>`.
pub(super) fn type_arguments(name: &str) -> Vec<&str> {
    let list = split(name, "::").last().and_then(|last| last.split_once('<')?.1.strip_suffix('>'));
    let list = list.filter(|_| !name.starts_with('<') || split(name, "::").count() > 1);
    list.into_iter().flat_map(|list| split(list, ",")).map(str::trim).filter(|it| !it.is_empty()).collect()
}

/// The function in which a task's future was written, whatever it is wrapped in.
pub(super) fn task_name(future_type: &str) -> String {
    let types = nested_types(future_type);
    let is_of_runtime =
        |path: &str| path.split([':', '_']).next().is_some_and(|family| RUNTIME_CRATES.contains(&family));
    let bodies = || types.iter().filter(|it| is_body(it)).map(|it| plain_path(it));
    let named = || {
        types
            .iter()
            .map(|it| plain_path(it))
            .filter(|path| path.contains("::") && path.chars().all(is_in_path))
    };
    (bodies().find(|path| !is_of_runtime(path)))
        .or_else(|| bodies().next_back())
        .or_else(|| named().find(|path| !is_of_runtime(path)))
        .unwrap_or_else(|| short_type(future_type))
}

/// Without paths and default arguments, and without the innermost arguments if it is long.
pub(super) fn short_type(name: &str) -> String {
    let mut forms = (0..=MAX_SHORT_DEPTH).rev().map(|depth| shorten(name, depth));
    forms
        .find(|form| form.chars().count() <= MAX_SHORT_CHARS)
        .unwrap_or_else(|| shorten(name, 0).chars().take(MAX_SHORT_CHARS - 1).chain(['…']).collect())
}

/// `name`, and then each of its arguments followed by their own.
fn nested_types(name: &str) -> Vec<&str> {
    let (mut types, mut pending) = (Vec::new(), vec![name]);
    while let Some(next) = pending.pop().filter(|_| types.len() < MAX_NESTED_TYPES) {
        types.push(next);
        // What a trait object gives is not what it is.
        if !next.trim_start_matches('(').starts_with("dyn ") {
            let lists = split(next, "::").filter_map(|part| part.split_once('<')?.1.strip_suffix('>'));
            let arguments = Vec::from_iter(lists.flat_map(|list| split(list, ",")).map(str::trim));
            pending.extend(arguments.into_iter().rev());
        }
    }
    types
}

/// Whether it is the type of an async function, an async block or a closure.
fn is_body(name: &str) -> bool {
    !name.starts_with(['&', '*']) && split(name, "::").last().is_some_and(|last| last.starts_with('{'))
}

/// Without arguments and the parts in braces. `<shop::App as Run>::run` becomes `shop::App::run`.
fn plain_path(name: &str) -> String {
    let parts = split(name, "::").enumerate().filter_map(|(index, part)| {
        let part = if index == 0 { part.trim_start_matches('<').split(" as ").next()? } else { part };
        part.split(['<', '>']).next().filter(|part| !part.is_empty() && !part.starts_with('{'))
    });
    Vec::from_iter(parts).join("::")
}

fn shorten(name: &str, depth: usize) -> String {
    let (mut short, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once('<') {
        short += &without_paths(before);
        let list = split(after, ">").next().unwrap_or_default();
        let is_default =
            |it: &str| it.rsplit("::").next().is_some_and(|last| DEFAULT_ARGUMENTS.contains(&last));
        let mut arguments = Vec::from_iter(split(list, ",").map(str::trim));
        while arguments.len() > 1 && arguments.pop_if(|last| is_default(last)).is_some() {}
        let inner = |depth| Vec::from_iter(arguments.iter().map(|it| shorten(it, depth))).join(", ");
        short += &format!("<{}>", depth.checked_sub(1).map_or("…".to_owned(), inner));
        rest = after.get(list.len() + 1..).unwrap_or_default();
    }
    short + &without_paths(rest)
}

/// Keeps each path's last name. A closure has none, and goes by the function around it.
fn without_paths(text: &str) -> String {
    let pieces = text.split_inclusive(|letter| !is_in_path(letter)).map(|piece| {
        let (path, mark) = piece.split_at(piece.trim_end_matches(|letter| !is_in_path(letter)).len());
        let name = path.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or_default();
        match path.rsplit("::").next().filter(|last| last.starts_with('{')) {
            Some(last) if last.contains("async") => format!("{name}::{{async}}{mark}"),
            Some(_) => format!("{name}::{{closure}}{mark}"),
            None => format!("{name}{mark}"),
        }
    });
    pieces.collect()
}

fn is_in_path(letter: char) -> bool {
    letter.is_alphanumeric() || "_:{}#".contains(letter)
}

/// Splits at each `separator` that is outside all brackets.
fn split<'a>(text: &'a str, separator: &'static str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut depth) = (rest.take()?, 0_usize);
        let bytes = text.as_bytes();
        for (at, byte) in bytes.iter().enumerate() {
            match byte {
                b'>' if bytes[..at].ends_with(b"-") => {}
                _ if depth == 0 && bytes[at..].starts_with(separator.as_bytes()) => {
                    rest = Some(&text[at + separator.len()..]);
                    return Some(&text[..at]);
                }
                b'<' | b'(' | b'[' | b'{' => depth += 1,
                b'>' | b')' | b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        Some(text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_split_at_the_top_level() {
        assert_eq!(
            type_arguments("new<a::B<C, D>, (E, F), fn(G, H) -> I>"),
            ["a::B<C, D>", "(E, F)", "fn(G, H) -> I"]
        );
        assert_eq!(type_arguments("<alloc::sync::Arc<A>>::map::<[B; 2], C>"), ["[B; 2]", "C"]);
        for name in ["poll", "poll<>", "poll<A", "<A as B>", "a::B<T,S>::poll"] {
            assert_eq!(type_arguments(name), [""; 0], "{name}");
        }
    }

    #[test]
    fn a_task_is_named_after_the_applications_function() {
        for future in [
            "shop::watch::{async_fn_env#0}",
            "shop::watch::{async_fn#0}::{async_block_env#1}<shop::main::{closure_env#0}>",
            "shop::{impl#2}::watch::{async_fn_env#0}<u8>",
            "shop::watch::<u8>::{closure#0}",
            "core::pin::Pin<alloc::boxed::Box<shop::watch::{async_fn_env#0}, alloc::alloc::Global>>",
            "tracing::instrument::Instrumented<tokio::time::timeout::Timeout<shop::watch::{async_fn_env#0}>>",
            "futures_util::future::Map<shop::watch::{async_fn_env#0}, shop::main::{closure_env#0}>",
            "tokio::runtime::blocking::task::BlockingTask<shop::watch::{closure_env#0}>",
            "tokio_util::sync::run::{async_fn_env#0}<sentry::Future<shop::watch::{async_fn_env#0}>>",
        ] {
            assert_eq!(task_name(future), "shop::watch", "{future}");
        }
        for (future, name) in [
            ("<shop::App<u8> as shop::Run>::run::{closure#0}", "shop::App::run"),
            ("tokio::task::BlockingTask<tokio::fs::read::{closure_env#0}<shop::Path>>", "tokio::fs::read"),
            ("tracing::Instrumented<hyper::Connection<shop::Io>>", "hyper::Connection"),
            (
                "core::pin::Pin<alloc::boxed::Box<dyn core::Future<Output=shop::A>>>",
                "Pin<Box<dyn Future<Output=A>>>",
            ),
        ] {
            assert_eq!(task_name(future), name);
        }
    }

    #[test]
    fn a_short_type_has_no_paths_and_no_defaults() {
        for (name, short) in [
            ("alloc::sync::Arc<std::sync::Mutex<shop::App, Global>>", "Arc<Mutex<App>>"),
            (
                "std::HashMap<u64, (a::B, &[c::D]), std::hash::RandomState, alloc::Global>",
                "HashMap<u64, (B, &[D])>",
            ),
            ("alloc::Arc<shop::Global, alloc::alloc::Global>", "Arc<Global>"),
            ("Box<shop::main::{closure_env#0}, fn(a::B) -> c::D>", "Box<main::{closure}, fn(B) -> D>"),
            (
                "Arc<RwLock<HashMap<SessionIdentifier, Vec<ShoppingCartEntry>>>>",
                "Arc<RwLock<HashMap<SessionIdentifier, Vec<…>>>>",
            ),
        ] {
            assert_eq!(short_type(name), short);
        }
    }

    #[test]
    fn any_text_gives_a_short_name() {
        const PIECES: [&str; 14] =
            ["<", ">", "::", ",", "(", ")", "{", "}", "->", " as ", "é", "→", "shop", "Global"];
        let mut random = fastrand::Rng::with_seed(1);
        let texts =
            (0..500).map(|length| String::from_iter((0..length % 50).map(|_| PIECES[random.usize(..14)])));
        for text in texts.chain(["A<".repeat(2_000) + &">".repeat(2_000)]) {
            assert!(short_type(&text).chars().count() <= MAX_SHORT_CHARS, "{text}");
            assert!(type_arguments(&text).iter().all(|argument| text.contains(argument)));
            assert!(task_name(&text).len() <= 16 * text.len(), "{text}");
        }
    }
}
