//! What `focus`, `ignore` and `skip` take: a regular expression, or a name as heaplens prints it.

use regex_lite::{Regex, RegexBuilder};

use super::name_parts::{closing_bracket, split_impl};
use super::{Profile, short_name};
use crate::error::{Error, Result};

const MAX_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    /// `None` for a name that is no regular expression, such as `net/http.(*conn).serve`.
    regex: Option<Regex>,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::invalid_option(format!("a pattern may be {MAX_BYTES} bytes long"))
                .with_fix("shorten it"));
        }
        let regex = match RegexBuilder::new(&with_braces_escaped(text)).size_limit(1 << 16).build() {
            Ok(regex) => Some(regex),
            Err(_) if may_be_a_name(text) => None,
            Err(cause) => {
                return Err(Error::invalid_option(format!("{text:?} is not a regular expression ({cause})"))
                    .with_fix("put a backslash before ( [ + * to match them"));
            }
        };
        Ok(Self { text: text.to_owned(), regex })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// Text that is the name of one of `profile`'s frames means that name, and not what it might as a
    /// regular expression: `[smaller stacks]` would match nearly everything. So does a span's field past its bound.
    pub(super) fn for_profile(&self, profile: &Profile) -> Self {
        let is_named =
            |location| profile.frames(location).iter().any(|frame| self.is_name_of(&frame.function));
        let is_a_name = self.text.contains(['[', '(', '+', '*', '|', '?', '^', '$'])
            && (self.text.ends_with("=[other]") || profile.locations.iter().any(is_named));
        Self { regex: self.regex.clone().filter(|_| !is_a_name), ..self.clone() }
    }

    pub(super) fn is_match(&self, name: &str) -> bool {
        // Rust's v0 mangling writes `<shop::Cart>::add` for `shop::Cart::add`.
        let unbracketed = || {
            let inner = name.strip_prefix('<').filter(|_| split_impl(name).1.is_none())?;
            let end = closing_bracket(inner)?;
            Some([&inner[..end], &inner[end + 1..]].concat())
        };
        self.matches_as_written(name) || unbracketed().is_some_and(|name| self.matches_as_written(&name))
    }

    fn matches_as_written(&self, name: &str) -> bool {
        self.regex.as_ref().is_some_and(|regex| regex.is_match(name))
            // A flamegraph cuts a name at its start.
            || name.contains(self.text.strip_prefix('…').filter(|end| !end.is_empty()).unwrap_or(&self.text))
            || self.is_name_of(name)
    }

    pub(super) fn matches_all_of(&self, name: &str) -> bool {
        let found = self.regex.as_ref().and_then(|regex| regex.find(name));
        name == self.text || found.is_some_and(|found| found.len() == name.len())
    }

    fn is_name_of(&self, function: &str) -> bool {
        function == self.text || short_name(function) == self.text
    }
}

/// `{{closure}}` and `{async_fn#0}` are parts of names, where `{2,3}` repeats.
fn with_braces_escaped(text: &str) -> String {
    let (mut escaped, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('{') {
        let is_taken =
            ["\\", "\\x", "\\u", "\\U", "\\b", "\\p"].iter().any(|escape| before.ends_with(escape));
        let repeats = after.trim_start().starts_with(|c: char| c.is_ascii_digit());
        escaped.extend([before, if is_taken || repeats { "{" } else { r"\{" }]);
        rest = after;
    }
    escaped + rest
}

/// Tells a function's name from a regular expression with a mistake in it.
fn may_be_a_name(text: &str) -> bool {
    let is_balanced = |(open, close): (char, char)| text.matches(open).count() == text.matches(close).count();
    let is_regex_only =
        text.starts_with(['*', '+', '?']) || text.contains(['\\', '?']) || text.contains(".*");
    text.contains('…') || !is_regex_only && [('(', ')'), ('[', ']'), ('{', '}')].into_iter().all(is_balanced)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 10] = [
        "cart::{async_fn#0}",
        "shop::cart::add::{{closure}}",
        "<[u8; 32] as shop::Digest>::expand",
        "net/http.(*conn).serve",
        "Matrix::operator[]",
        "Flags::operator|",
        "register_upload::{lambda#1}::operator()",
        "libcart.so+0x1a2b",
        "[smaller stacks]",
        "<shop::model::_::<impl serde::Deserialize for shop::Payload>::deserialize::__Visitor as Visitor>::visit_map",
    ];

    fn matching(text: &str) -> Vec<&'static str> {
        let profile = Profile::of_stacks(&[]);
        let locations = NAMES.map(crate::profile::Location::named).into();
        let pattern = Pattern::new(text).unwrap().for_profile(&Profile { locations, ..profile });
        NAMES.into_iter().filter(|name| pattern.is_match(name)).collect()
    }

    #[test]
    fn a_printed_name_matches_its_function_and_no_other() {
        for name in NAMES {
            assert_eq!((matching(name), matching(&short_name(name))), (vec![name], vec![name]));
        }
        assert_eq!(matching("…{async_fn#0}"), [NAMES[0]]);
    }

    #[test]
    fn regular_expressions_work_beside_names() {
        assert_eq!(matching("^cart::{async_fn#0}$|^net/ht{2}p"), [NAMES[0], NAMES[3]]);
        assert!(Pattern::new("^shop::Cart::add$").unwrap().is_match("<shop::Cart>::add"));
        assert_eq!(matching(r"add::\{\{closure\}\}"), [NAMES[1]]);
        assert!(["(", "*alloc", "a[", r"\q", "(?<=a)b"].iter().all(|text| Pattern::new(text).is_err()));
    }
}
