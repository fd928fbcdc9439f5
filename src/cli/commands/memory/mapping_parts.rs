//! Where RSS goes, for a process of which only the kernel can be asked.

use serde::Serialize;

use crate::analysis::breakdown::Readings;
use crate::analysis::breakdown::advice::{STACKS, for_kernels_part};
use crate::analysis::breakdown::parts::{CgroupBreakdown, Part, Pressure, Remaining, part};
use crate::units::format_bytes;

const UNKNOWN: &str = "From outside, live blocks cannot be told from fragmentation or from freed memory, nor can \
                       anything say who allocated them. For that, start the program with `heaplens run`, or embed \
                       the library.";

/// The JSON of `heaplens memory PID`.
#[derive(Clone, Debug, Serialize)]
pub(super) struct OutsideBreakdown {
    pub(super) summary: String,
    #[serde(flatten)]
    pub(super) pressure: Pressure,
    pub(super) rss: u64,
    /// These add up to `rss`.
    pub(super) parts: MappingParts,
    pub(super) swapped: u64,
    pub(super) peak_rss: u64,
    pub(super) threads: u64,
    pub(super) cgroup: Option<CgroupBreakdown>,
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct MappingParts {
    glibc_arenas: u64,
    stacks: u64,
    other_anonymous: u64,
    mapped_files: u64,
    shared_memory: u64,
}

impl MappingParts {
    pub(super) fn list(&self) -> [Part; 5] {
        [
            part("glibc_arenas", "Arenas of C's malloc", self.glibc_arenas),
            part("stacks", "Thread stacks", self.stacks),
            part("other_anonymous", "Other anonymous memory", self.other_anonymous),
            part("mapped_files", "Mapped files", self.mapped_files),
            part("shared_memory", "Shared memory", self.shared_memory),
        ]
    }
}

impl OutsideBreakdown {
    /// Only the kernel's counts in `readings` are used.
    pub(super) fn new(readings: &Readings, cgroup: Option<CgroupBreakdown>, pressure: Pressure) -> Self {
        let Readings { mappings, threads, swapped, .. } = *readings;
        let mut rest = Remaining(readings.anonymous);
        let parts = MappingParts {
            glibc_arenas: rest.take(mappings.brk + mappings.thread_arenas),
            stacks: rest.take(mappings.stacks),
            other_anonymous: rest.0,
            mapped_files: readings.mapped_files,
            shared_memory: readings.shared,
        };
        let words = |part: &Part| {
            match part.key {
            "glibc_arenas" => Some("in the arenas of C's malloc, live or free".to_owned()),
            "stacks" => Some(format!("in the stacks of {threads} threads: {STACKS}")),
            "other_anonymous" => Some(
                "of other anonymous memory: large blocks of C's malloc, another allocator's or a runtime's heap, or mmap"
                    .to_owned(),
            ),
            key => for_kernels_part(key).map(str::to_owned),
        }
        };
        let largest = |parts: [Part; 5]| {
            let explained = parts.into_iter().filter_map(|part| Some((part.bytes, words(&part)?)));
            explained.max_by_key(|(bytes, _)| *bytes).unwrap_or_default()
        };
        let (rss, (bytes, words)) =
            (readings.anonymous + readings.mapped_files + readings.shared, largest(parts.list()));
        let mut summary =
            format!("RSS is {}, and its largest part is {} {words}.", format_bytes(rss), format_bytes(bytes));
        let beyond =
            cgroup.filter(|cgroup| cgroup.limit.is_some()).map(|cgroup| largest(cgroup.parts.list()));
        if let Some((bytes, words)) = beyond.filter(|(bytes, _)| *bytes > rss) {
            summary += &format!(" More than that is the {} {words}.", format_bytes(bytes));
        }
        let (peak_rss, notes) = (readings.peak_rss.max(rss), vec![UNKNOWN.to_owned()]);
        Self { summary, pressure, rss, parts, swapped, peak_rss, threads, cgroup, notes }
    }
}
