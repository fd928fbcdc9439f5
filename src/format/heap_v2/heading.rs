//! A dump's headings.

use std::io::BufRead;

use crate::error::{Error, Result};
use crate::format::lines::Lines;

pub(crate) const MAGIC: &[u8] = b"heap_v2/";
pub(super) const MAPS_HEADING: &[u8] = b"MAPPED_LIBRARIES:";

/// Skips whatever was pasted above the dump.
pub(super) fn read_interval(lines: &mut Lines<impl BufRead>) -> Result<u64> {
    while let Some(line) = lines.next()? {
        let Some(digits) = line.text.strip_prefix(MAGIC) else { continue };
        let interval = std::str::from_utf8(digits).ok().and_then(|digits| digits.parse::<i64>().ok());
        return interval.filter(|_| line.is_ended).and_then(|interval| interval.try_into().ok()).ok_or_else(
            || {
                Error::invalid_data(format!(
                    "the dump is cut off or damaged at its heading, on line {}",
                    line.number
                ))
                .with_fix("take or copy it again")
            },
        );
    }
    Err(Error::invalid_data("this is not a jemalloc dump: it must start with heap_v2/INTERVAL"))
}

pub(super) fn check_not_another_dump(line: &[u8]) -> Result<()> {
    if line.starts_with(MAGIC) {
        return Err(
            Error::invalid_data("this holds several dumps").with_fix("split it before each heap_v2/ line")
        );
    }
    Ok(())
}
