//! Source paths as a person would write them.

/// Joins `parts`, each of which may be absolute, and takes out `.` and `..`. The files are seldom on this
/// machine, so links cannot be followed.
pub(super) fn join<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let (mut is_absolute, mut names) = (false, Vec::new());
    for part in parts {
        if part.starts_with('/') {
            (is_absolute, names) = (true, Vec::new());
        }
        for name in part.split('/') {
            match name {
                "" | "." => {}
                ".." if names.last().map_or(is_absolute, |&last| last != "..") => _ = names.pop(),
                name => names.push(name),
            }
        }
    }
    format!("{}{}", if is_absolute { "/" } else { "" }, names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_come_out_plain() {
        for (parts, path) in [
            (&["/app/build", "../src", "./cart.c"][..], "/app/src/cart.c"),
            (&["/app", "/usr/bin/../lib/gcc/12/../../../include", "vector"], "/usr/include/vector"),
            (&["./nptl", "../sysdeps//unix", "clone.S"], "sysdeps/unix/clone.S"),
            (&[".", "../../src", "a.c"], "../../src/a.c"),
            (&["/", "../a.c"], "/a.c"),
        ] {
            assert_eq!(join(parts.iter().copied()), path);
        }
    }
}
