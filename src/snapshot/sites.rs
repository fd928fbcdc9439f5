//! A snapshot's bytes by the function that allocated them.

use std::fmt;

use crate::analysis::ranking::RankedSite;
use crate::profile::{short_name, short_path};
use crate::units::format_bytes;

/// A function, and the live bytes that are credited to it: a row of `heaplens top` or `heaplens diff`.
///
/// It displays as `12.0 MiB ± 4.9 MiB in shop::cart::add (src/cart.rs:7)`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Site {
    /// Most often the innermost function of your own on the stack.
    pub function: String,
    /// `file:line` of its line that holds most, or that changed most, if the program has line tables.
    pub location: Option<String>,
    /// An estimate from samples. In a [`Diff`](crate::Diff) it is the change, which is negative for a release.
    /// From [`measure`](crate::measure) it is exact.
    pub bytes: i64,
    /// Half the width of the 95% interval of `bytes`.
    pub margin: u64,
}

impl Site {
    pub(crate) fn of(site: &RankedSite) -> Self {
        Self {
            function: site.frame.function.to_string(),
            location: site.frame.source(),
            bytes: site.amount.change(),
            margin: site.amount.margin().unwrap_or(0).unsigned_abs(),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let margin =
            if self.margin == 0 { String::new() } else { format!(" ± {}", format_bytes(self.margin)) };
        write!(f, "{}{margin} in {}", format_bytes(self.bytes), short_name(&self.function))?;
        self.location.iter().try_for_each(|location| write!(f, " ({})", short_path(location)))
    }
}
