//! A request's parameters.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::units::{self, format_bytes, format_duration};

pub(super) const MAX_QUERY_BYTES: usize = 8 << 10;
const MAX_VALUE_BYTES: usize = 1024;

/// A name without `=` has no value.
#[derive(Default)]
pub(super) struct Params(Vec<(String, Option<String>)>);

impl Params {
    /// A name that is not `known` is refused, since a misspelt filter would give a wrong picture.
    pub(super) fn add(&mut self, query: &[u8], known: &[&[&str]]) -> Result<()> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::invalid_option("the parameters may be 8 KiB in all").with_fix("shorten them"));
        }
        let known = known.concat();
        for pair in query.split(|&byte| byte == b'&') {
            let Some((name, value)) = form_urlencoded::parse(pair).next() else { continue };
            // By custom, such names only defeat caches. kubectl adds `timeout`, and the pod proxy passes it on.
            if name.starts_with('_') || name == "timeout" {
                continue;
            }
            if !known.contains(&&*name) {
                let choices = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                return Err(Error::invalid_option(format!("there is no parameter {name:?}"))
                    .with_fix(format!("this route takes {choices}")));
            }
            if value.len() > MAX_VALUE_BYTES {
                return Err(Error::invalid_option(format!("{name} may be {MAX_VALUE_BYTES} bytes long"))
                    .with_fix("shorten it"));
            }
            // A form sends its blank fields too.
            let is_bare = !pair.contains(&b'=');
            if is_bare || !value.is_empty() {
                if self.0.iter().any(|(earlier, _)| *earlier == name) {
                    return Err(Error::invalid_option(format!("{name} is given twice"))
                        .with_fix("give it once (a|b matches either)"));
                }
                self.0.push((name.into_owned(), (!is_bare).then(|| value.into_owned())));
            }
        }
        Ok(())
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name)?.1.as_deref()
    }

    pub(super) fn parsed<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.text(name).map(parse).transpose().map_err(|error| error.about(name))
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        let value = self.parsed(name, |text| match &*text.to_ascii_lowercase() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(Error::invalid_option(format!("{text:?} is neither true nor false"))),
        })?;
        Ok(value.unwrap_or_else(|| self.0.iter().any(|(own, _)| own == name)))
    }

    pub(super) fn size(&self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        self.parsed(name, |text| within(units::parse_size(text)?, range, format_bytes))
    }

    pub(super) fn duration(&self, name: &str, range: RangeInclusive<Duration>) -> Result<Option<Duration>> {
        self.parsed(name, |text| within(units::parse_duration(text)?, range, format_duration))
    }
}

pub(super) fn within<T: PartialOrd + Copy>(
    value: T,
    range: RangeInclusive<T>,
    show: fn(T) -> String,
) -> Result<T> {
    range.contains(&value).then_some(value).ok_or_else(|| {
        let (least, most) = (show(*range.start()), show(*range.end()));
        Error::invalid_option(format!("{} is out of range", show(value)))
            .with_fix(format!("choose from {least} to {most}"))
    })
}
