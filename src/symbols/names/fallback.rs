//! Gets what it can from a symbol that no demangler accepts.

/// The last resort for either mangling: the names at the start of `mangled`, each of which follows its length.
pub(super) fn leading_names(mut mangled: &str) -> Option<String> {
    let mut names = Vec::new();
    loop {
        let rest = mangled.trim_start_matches(|it: char| it.is_ascii_digit());
        let length = mangled[..mangled.len() - rest.len()].parse().ok().filter(|&length| length > 0);
        let Some((name, rest)) = length.and_then(|length| rest.split_at_checked(length)) else { break };
        names.push(name);
        mangled = rest;
    }
    (!names.is_empty()).then(|| names.join("::") + "::...")
}
