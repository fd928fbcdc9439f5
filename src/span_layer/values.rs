//! Turns the values of a span's field into a bounded set of labels that last as long as the process.
//!
//! The recorder keeps only pointers to a span's names, and reads them inside `malloc` and a signal handler. So a label
//! is never freed, and the bound on their number is all that limits their memory.

use std::collections::HashSet;
use std::fmt::{self, Write};
use std::sync::{PoisonError, RwLock};

/// The recorder keeps no more of a name.
const MAX_LABEL_BYTES: usize = 100;
const CUT: &str = "…";

/// The labels of one field, such as `route=/login`.
pub(super) struct Values {
    pub(super) field: &'static str,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    labels: HashSet<&'static str>,
    /// Stands for every value beyond the bound, once there is one.
    other: Option<&'static str>,
}

/// A label as it is written. It is on the stack, so a value that is known costs no allocation.
struct Draft {
    bytes: [u8; MAX_LABEL_BYTES],
    length: usize,
    is_cut: bool,
}

impl Values {
    pub(super) fn new(field: &'static str) -> Self {
        Self { field, known: RwLock::default() }
    }

    /// The first `max_count` values get a label each, and all later ones share one.
    pub(super) fn label(&self, value: fmt::Arguments<'_>, max_count: usize) -> &'static str {
        // Before any lock is held, since formatting runs the application's code.
        let draft = Draft::of(self.field, value);
        let find = |known: &Known| known.labels.get(draft.as_str()).copied().or(known.other);
        if let Some(label) = find(&self.known.read().unwrap_or_else(PoisonError::into_inner)) {
            return label;
        }
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        find(&known).unwrap_or_else(|| {
            if known.labels.len() >= max_count {
                return *known.other.insert(Draft::of(self.field, format_args!("[other]")).leak());
            }
            let label = draft.leak();
            known.labels.insert(label);
            label
        })
    }
}

impl Draft {
    fn of(field: &str, value: fmt::Arguments<'_>) -> Self {
        let mut draft = Self { bytes: [0; MAX_LABEL_BYTES], length: 0, is_cut: false };
        // It fails when the label is full, which spares formatting the rest of a large value.
        let _ = write!(draft, "{field}={value}");
        draft
    }

    fn push(&mut self, text: &str) {
        self.bytes[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).unwrap_or_default()
    }

    fn leak(&self) -> &'static str {
        Box::leak(self.as_str().into())
    }
}

impl Write for Draft {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            // A value comes from a request, and with ` > ` it could pass for further spans.
            let is_separator = character == '>' && self.bytes[..self.length].ends_with(b" ");
            let character = if character.is_control() || is_separator { '\u{fffd}' } else { character };
            if !self.is_cut && self.length + character.len_utf8() > MAX_LABEL_BYTES - CUT.len() {
                self.push(CUT);
                self.is_cut = true;
            }
            if self.is_cut {
                return Err(fmt::Error);
            }
            self.push(character.encode_utf8(&mut [0; 4]));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_beyond_the_bound_share_a_label_and_earlier_ones_keep_theirs() {
        let tenants = Values::new("tenant");
        let labels = [7, 8, 9, 7, 10].map(|tenant| tenants.label(format_args!("{tenant}"), 2));
        assert_eq!(labels, ["tenant=7", "tenant=8", "tenant=[other]", "tenant=7", "tenant=[other]"]);
        // The recorder tells spans apart by where their names are.
        assert!(std::ptr::eq(labels[0], labels[3]) && std::ptr::eq(labels[2], labels[4]));
    }

    #[test]
    fn a_value_stays_one_short_name() {
        let label = |value: &str| Values::new("a").label(format_args!("{value}"), 1);
        assert_eq!(label("Vec<u8> > admin\n"), "a=Vec<u8> \u{fffd} admin\u{fffd}");
        assert_eq!(label(&"é".repeat(1_000)), format!("a={}…", "é".repeat(47)));
        assert_eq!(label(&"x".repeat(1_000)).len(), MAX_LABEL_BYTES);
    }
}
