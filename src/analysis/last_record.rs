//! What a process saves beside its profiles: its last verdict, and what its memory was made of. This is a stored
//! format, so fields may be added and none may change. Times are Unix time, and sizes are bytes.

use serde::{Deserialize, Serialize};

use super::leaks::LeakReport;
use crate::error::{Error, Result};
use crate::units::KIB;

pub(crate) const MAX_RECORD_BYTES: u64 = 256 * KIB;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LastRecord {
    /// At each profile of the latest climb, oldest first.
    pub(crate) marks: Vec<Usage>,
    /// The heap at the last look before the latest of those.
    pub(crate) before: Option<Outline>,
    pub(crate) verdict: Option<DatedVerdict>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DatedVerdict {
    pub(crate) time: f64,
    pub(crate) report: LeakReport,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) time: f64,
    pub(crate) limit: Option<u64>,
    pub(crate) parts: UsedParts,
}

/// These add up to what counts against the limit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UsedParts {
    /// Its anonymous memory.
    pub(crate) this_process: u64,
    pub(crate) other_processes: u64,
    /// tmpfs, shared memory and other files that count.
    pub(crate) files: u64,
    pub(crate) kernel: u64,
}

/// A heap in brief.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub(crate) usage: Usage,
    pub(crate) heap: u64,
    /// Those that hold most, largest first.
    pub(crate) sites: Vec<OutlinedSite>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OutlinedSite {
    pub(crate) function: String,
    pub(crate) bytes: u64,
}

impl UsedParts {
    pub(crate) fn total(self) -> u64 {
        [self.other_processes, self.files, self.kernel]
            .into_iter()
            .fold(self.this_process, u64::saturating_add)
    }
}

impl LastRecord {
    pub(crate) fn read(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).map_err(|cause| {
            let fault = if cause.is_eof() { "is cut off" } else { "is not as heaplens writes it, in UTF-8" };
            Error::invalid_data(format!("the saved verdict {fault} ({cause})")).with_fix("copy it again")
        })
    }

    /// At most [`MAX_RECORD_BYTES`]. What matters least is dropped from the record until it fits.
    pub(crate) fn fit_and_write(&mut self) -> Vec<u8> {
        loop {
            let mut bytes = serde_json::to_vec(self).unwrap_or_default();
            bytes.push(b'\n');
            if bytes.len() as u64 <= MAX_RECORD_BYTES {
                return bytes;
            }
            match self.verdict.as_mut().map(|verdict| &mut verdict.report) {
                Some(report) if !report.levelled_off.is_empty() => report.levelled_off.clear(),
                Some(report) if report.suspects.len() > 1 => {
                    report.suspects.truncate(report.suspects.len() / 2)
                }
                _ if self.before.is_some() => self.before = None,
                _ => self.verdict = None,
            }
        }
    }
}
