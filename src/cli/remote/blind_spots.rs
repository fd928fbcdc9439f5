//! Memory that a profile of one process's malloc does not show.

use std::fs;
use std::os::unix::process::parent_id;
use std::path::Path;

use crate::cli::linkage::PrivateAllocator;
use crate::error::Error;
use crate::finding::{Finding, Severity};
use crate::symbols::Elf;
use crate::target::{AllocatorStats, ProgramKind};
use crate::units::{KIB, MIB, format_bytes};

const MAX_NAMED: usize = 5;
const PROFILE_A_CHILD: &str =
    "To profile a child, have the wrapper `exec` it, or put `heaplens run --` directly before it.";

/// Why there is no profile at all.
pub(super) fn obstacle(error: &Error) -> Finding {
    let (cause, fix) = (&error.cause, error.fix.as_deref().unwrap_or("start the program again"));
    let (first, rest) = fix.split_at_checked(1).unwrap_or_default();
    let fix = format!("{}{rest}.", first.to_ascii_uppercase());
    Finding::new(Severity::Error, format!("There are no profiles: {cause}."), fix)
}

pub(super) fn private_allocator(allocator: PrivateAllocator) -> Finding {
    let name = match allocator {
        PrivateAllocator::Go => "Go's",
        PrivateAllocator::Jemalloc => "jemalloc",
        PrivateAllocator::Mimalloc => "mimalloc",
    };
    Finding::new(
        Severity::Warning,
        format!(
            "The program has its own private allocator ({name}), and profiles show only what goes to malloc."
        ),
        if allocator == PrivateAllocator::Go {
            "Import net/http/pprof, and give heaplens the URL of /debug/pprof/heap."
        } else {
            "Build it with the system allocator; or if it is in Rust, with the heaplens library."
        },
    )
}

pub(super) fn outside_malloc(proc_dir: &Path, stats: &AllocatorStats) -> Option<Finding> {
    let outside = anonymous_bytes(proc_dir)?.saturating_sub(stats.resident);
    let kind = || Elf::open(&proc_dir.join("exe")).map_or(ProgramKind::Other, |file| ProgramKind::of(&file));
    (outside > stats.resident.max(16 * MIB)).then(|| {
        Finding::new(
            Severity::Warning,
            format!(
                "{} of the program's memory does not come from malloc, so it is in no profile: it is mapped \
                 directly, or by a private allocator.",
                format_bytes(outside)
            ),
            how_to_see_memory_outside_malloc(kind()),
        )
    })
}

fn how_to_see_memory_outside_malloc(kind: ProgramKind) -> &'static str {
    match kind {
        ProgramKind::Python => {
            "Set PYTHONMALLOC=malloc to see Python's objects too, or use its tracemalloc module."
        }
        ProgramKind::Node => {
            "JavaScript's objects are in V8's own heap: see them with `node --heapsnapshot-signal=SIGUSR2`."
        }
        ProgramKind::Java => {
            "Java's objects are in the JVM's own heap: see them with `jcmd PID GC.heap_dump FILE`."
        }
        ProgramKind::Rust => "If it has a #[global_allocator], put `heaplens::allocator!();` in its place.",
        ProgramKind::Packaged | ProgramKind::Other => "/proc/PID/smaps shows which mappings hold it.",
    }
}

/// Says which process is profiled, when there are several. It matters most when a child holds more.
pub(super) fn children(proc_dir: &Path, pid: u32) -> Option<Finding> {
    let pids =
        fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    // Under PID 1, the helper's parent is the program's child.
    let mut children: Vec<(u64, String)> = pids
        .filter(|&child| child != parent_id() && child != std::process::id())
        .filter_map(|child| {
            let dir = Path::new("/proc").join(child.to_string());
            status_field(&dir, "PPid").filter(|parent| parent.parse() == Ok(pid))?;
            Some((anonymous_bytes(&dir)?, format!("{child} ({})", status_field(&dir, "Name")?)))
        })
        .collect();
    children.sort_by(|a, b| b.cmp(a));
    // A fresh fork, such as one that saves a database, holds as much as its parent and is no cause for alarm.
    let holds_more = children.first()?.0 > (anonymous_bytes(proc_dir)? / 4 * 5).max(8 * MIB);
    let mut names: Vec<String> = children
        .iter()
        .take(MAX_NAMED)
        .map(|(bytes, name)| format!("{name} with {}", format_bytes(*bytes)))
        .collect();
    if children.len() > MAX_NAMED {
        names.push(format!("and {} more", children.len() - MAX_NAMED));
    }
    Some(Finding::new(
        if holds_more { Severity::Warning } else { Severity::Hint },
        format!(
            "Only process {pid} ({}) is profiled, and not its children: {}.",
            status_field(proc_dir, "Name")?,
            names.join(", ")
        ),
        PROFILE_A_CHILD,
    ))
}

/// For a wrapper such as `timeout`. Page faults are all that the kernel keeps of a child's use of memory.
pub(super) fn ended_children(proc_dir: &Path) -> Option<Finding> {
    const MIN_FAULTS: u64 = 2000;
    let stat = fs::read(proc_dir.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut faults =
        stat.rsplit_once(')')?.1.split_whitespace().skip(7).map(|field| field.parse::<u64>().ok());
    let (own, of_children) = (faults.next()??, faults.next()??);
    (of_children > own.max(MIN_FAULTS)).then(|| {
        let cause = "The program's children touched more memory than it did, and they are not profiled.";
        Finding::new(Severity::Warning, cause, PROFILE_A_CHILD)
    })
}

fn anonymous_bytes(proc_dir: &Path) -> Option<u64> {
    Some(status_field(proc_dir, "RssAnon")?.strip_suffix(" kB")?.parse::<u64>().ok()? * KIB)
}

pub(super) fn status_field(proc_dir: &Path, name: &str) -> Option<String> {
    let status = fs::read(proc_dir.join("status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(value)
}
