//! Function names as other tools write them.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::profile::Profile;
use crate::profile::name_parts::takes_parameters;
use crate::symbols::names::{demangle, is_mangled};

/// Gives the names that other tools wrote the form that ours have, so that they compare.
pub(super) fn normalize(profile: &mut Profile) {
    let mut tidied = HashMap::new();
    for location in &mut profile.locations {
        if location
            .frames
            .iter()
            .any(|frame| is_mangled(&frame.function) || bare(&frame.function) != &*frame.function)
        {
            for frame in Arc::make_mut(&mut location.frames) {
                let tidy = tidied.entry(frame.function.clone()).or_insert_with_key(|name| match bare(name) {
                    name if is_mangled(name) => Arc::<str>::from(demangle(name)),
                    name => name.into(),
                });
                frame.function = tidy.clone();
            }
        }
    }
}

/// Without jeprof's `[inline]` and `<address>`, and without C++'s parameters or Rust's hash.
fn bare(name: &str) -> &str {
    fn before_hex<'a>(name: &'a str, opening: &str, closing: &str) -> Option<&'a str> {
        let name = name.strip_suffix(closing)?;
        let (name, digits) = name.split_at_checked(name.len().checked_sub(16)?)?;
        name.strip_suffix(opening).filter(|_| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }
    let short = name.strip_suffix("[inline]").unwrap_or(name);
    let short = without_own_parameters(before_hex(short, "<", ">").unwrap_or(short));
    Some(before_hex(short, "::h", "").unwrap_or(short)).filter(|short| !short.is_empty()).unwrap_or(name)
}

/// `load` of `load(int) const`, as jeprof and heaptrack write it.
fn without_own_parameters(name: &str) -> &str {
    let Some(open) = name.strip_suffix(" const").unwrap_or(name).strip_suffix(')') else { return name };
    let mut depth = 0_usize;
    for (at, byte) in open.bytes().enumerate().rev() {
        match byte {
            b')' => depth += 1,
            b'(' if depth > 0 => depth -= 1,
            b'(' if takes_parameters(&open[..at]) => return &open[..at],
            b'(' => break,
            _ => {}
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_functions_own_parameters_go() {
        for (written, name) in
            [("tick(void (*)(int), int) const", "tick"), ("Grid::operator()(int)", "Grid::operator()")]
        {
            assert_eq!(without_own_parameters(written), name);
        }
        for name in ["Grid::operator()", "load (shop.py:7)", "(anonymous namespace)", "main.(*Cart)"] {
            assert_eq!(without_own_parameters(name), name);
        }
    }
}
