//! Takes a function's name apart. Rust's forms are the intricate ones; C++ needs only the brackets.

/// Splits `<Type as Trait>::method` into `Type` and `Trait>::method`. Other names only lose a leading `<`.
pub(crate) fn split_impl(function: &str) -> (&str, Option<&str>) {
    let Some(inner) = function.strip_prefix('<') else {
        return (function, None);
    };
    let own = &inner[..closing_bracket(inner).unwrap_or(inner.len())];
    match find_outside_brackets(own, " as ") {
        Some(at) => (inner[..at].trim_start_matches('<'), Some(&inner[at + 4..])),
        None => (inner.trim_start_matches('<'), None),
    }
}

/// The first part of a path: a crate or a namespace. A C++ return type before it is passed over.
pub(super) fn crate_of(path: &str) -> Option<&str> {
    let (before, _) = path.split_once("::").filter(|(before, _)| !before.contains('<'))?;
    before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()
}

/// The type or module that a function is in, and its own name, both without generic arguments. A closure
/// goes by the function around it.
pub(crate) fn scope_and_name(function: &str) -> (&str, &str) {
    let (mut scope, mut name, mut rest) = ("", "", function);
    loop {
        let end = find_outside_brackets(rest, "::");
        let part = &rest[..end.unwrap_or(rest.len())];
        let is_arguments = part.starts_with('<') && !name.is_empty() && !part.starts_with("<impl ");
        if !part.starts_with('{') && !is_arguments {
            (scope, name) = (name, part);
        }
        let Some(end) = end else { break };
        rest = &rest[end + 2..];
    }
    let scope = split_impl(scope).0;
    let [scope, name] = [scope, name].map(|part| part.split(['<', '(', '>']).next().unwrap_or_default());
    (scope.rsplit("::").next().unwrap_or_default(), name)
}

/// Without any list of C++ parameters. Go's `(*Type)`, `(anonymous namespace)` and `operator()` are none.
pub(super) fn without_parameters(name: &str) -> String {
    let (mut plain, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once('(') {
        plain.push_str(before);
        match closing_parenthesis(after).filter(|_| takes_parameters(&plain)) {
            Some(end) => rest = after[end + 1..].strip_prefix(" const").unwrap_or(&after[end + 1..]),
            None => {
                plain.push('(');
                rest = after;
            }
        }
    }
    plain + rest
}

pub(crate) fn takes_parameters(before: &str) -> bool {
    !before.is_empty() && !before.ends_with([':', '.', ' ', '<', '(']) && !before.ends_with("operator")
        || before.ends_with("operator<")
        || before.ends_with("operator<<")
}

/// Parameters longer than any real ones are not followed, so that unclosed ones cannot take long.
fn closing_parenthesis(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, byte) in text.bytes().take(4_096).enumerate() {
        match byte {
            b'(' => depth += 1,
            b')' if depth == 0 => return Some(at),
            b')' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Where the `<` before `text` closes.
pub(super) fn closing_bracket(text: &str) -> Option<usize> {
    find_outside_brackets(text, ">")
}

pub(super) fn find_outside_brackets(text: &str, needle: &str) -> Option<usize> {
    let (bytes, mut depth) = (text.as_bytes(), 0_usize);
    for (at, &byte) in bytes.iter().enumerate() {
        match byte {
            b'>' if bytes[..at].ends_with(b"-") => {}
            _ if depth == 0 && bytes[at..].starts_with(needle.as_bytes()) => return Some(at),
            b'<' => depth += 1,
            b'>' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_parts_are_found_through_brackets_and_closures() {
        for (function, scope, name) in [
            ("xmalloc", "", "xmalloc"),
            ("shop::Arena<a::B>::alloc::<fn() -> c::D>::{closure#0}", "Arena", "alloc"),
            ("<shop::Pool<T> as a::Source>::get::{{closure}}", "Pool", "get"),
            ("<shop::Pool>::get", "Pool", "get"),
            ("leveldb::Arena::Allocate(unsigned long)", "Arena", "Allocate"),
        ] {
            assert_eq!(scope_and_name(function), (scope, name), "{function}");
        }
    }
}
