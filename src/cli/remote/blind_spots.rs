//! Memory that a profile of malloc does not show.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::stat::{Stat, anonymous_bytes, bytes_in_status, proc_dir, status_field};
use super::{Mode, Remote};
use crate::analysis::breakdown;
use crate::cli::linkage::{Allocator, PrivateAllocator};
use crate::error::Error;
use crate::finding::{Finding, Severity};
use crate::symbols::Elf;
use crate::sync::lock;
use crate::target::procfs::read_mappings;
use crate::target::{AllocatorStats, ProgramKind};
use crate::units::{MIB, format_bytes};

const MAX_NAMED: usize = 5;
const PROFILE_A_CHILD: &str = "To profile them too, use `heaplens run --children all`.";

impl Remote {
    pub(super) fn blind_spots(&self) -> Vec<Finding> {
        let journal = self.file.journal;
        let confined = (journal.is_confined.load(Relaxed) != 0).then(|| {
            let cause = "A process's seccomp filter forbids calls that heaplens needs, so its stacks are cut short or it is not profiled.";
            Finding::new(Severity::Warning, cause, "Allow rt_sigprocmask, mmap and mremap in it.")
        });
        let lost = (lock(&self.samples).losses > 0).then(|| {
            let cause = "heaplens was stopped or starved for too long, so the samples began anew.";
            Finding::new(Severity::Warning, cause, "Do not suspend it, and give it CPU time.")
        });
        let all = [self.unseen_memory(), self.unseen_frees(), self.unfollowed_children(), confined, lost];
        all.into_iter().flatten().collect()
    }

    /// More is listed as live than the process has room for.
    fn unseen_frees(&self) -> Option<Finding> {
        (self.mode == Mode::Attach).then_some(())?;
        let (live, room) = (self.own_blocks(u64::MAX).live().0, bytes_in_status(&self.proc_dir, "VmData")?);
        (live.bytes > room + 2 * live.margin).then(|| {
            let cause = format!(
                "These sizes are too large, for the process has only {} of data. It frees through a copy of the \
                 address of `free` that it made before heaplens attached.",
                format_bytes(room)
            );
            Finding::new(Severity::Warning, cause, "Restart it under `heaplens run`.")
        })
    }

    /// The findings without which a profile would mislead.
    pub(super) fn omissions(&self) -> Vec<Finding> {
        self.blind_spots().into_iter().filter(Finding::is_worth_a_warning).collect()
    }

    /// What else a profile of a program that is about to exit leaves out.
    pub(crate) fn omission_at_exit(&self) -> Option<Finding> {
        let is_followed = matches!(self.mode, Mode::Run { follows_execs: true, .. });
        ended_children(&self.proc_dir).filter(|_| !is_followed && !self.family().has_had_sampled_workers)
    }

    /// What the program's file shows that profiles will miss.
    pub(crate) fn caveat(&self) -> Option<Finding> {
        match lock(&self.program).latest_allocator() {
            Some(Allocator::Private(allocator)) => Some(private_allocator(*allocator)),
            _ => None,
        }
    }

    /// Why the memory that matters is not in the profile, if it is not.
    pub(super) fn unseen_memory(&self) -> Option<Finding> {
        let look = |may_be_old| outside_malloc(&self.proc_dir, &self.account(may_be_old).ok()?);
        // Every profile asks this, and a walk of jemalloc's records is slow.
        self.caveat().or_else(|| look(true).and_then(|_| look(false)))
    }

    /// It matters most when one of them holds more than the first process.
    fn unfollowed_children(&self) -> Option<Finding> {
        let describe = |child: u32| {
            let dir = proc_dir(child);
            Some((anonymous_bytes(&dir)?, format!("{child} ({})", status_field(&dir, "Name")?)))
        };
        let mut children = Vec::from_iter(self.children_outside_family().into_iter().filter_map(describe));
        children.sort_by(|a, b| b.cmp(a));
        // A fresh fork, such as one that saves a database, holds as much as its parent and is no cause for alarm.
        let holds_more = children.first()?.0 > (anonymous_bytes(&self.proc_dir)? / 4 * 5).max(8 * MIB);
        let with_size = |(bytes, name): &(u64, String)| format!("{name} with {}", format_bytes(*bytes));
        let mut names = Vec::from_iter(children.iter().take(MAX_NAMED).map(with_size));
        if children.len() > MAX_NAMED {
            names.push(format!("and {} more", children.len() - MAX_NAMED));
        }
        let fix = match self.mode {
            Mode::Attach => "Attach to the one that grows.",
            Mode::Run { follows_execs: true, .. } => {
                "Put `heaplens run --` directly before one, and it says why."
            }
            Mode::Run { .. } => PROFILE_A_CHILD,
        };
        let severity = if holds_more { Severity::Warning } else { Severity::Hint };
        Some(Finding::new(severity, format!("These children are not profiled: {}.", names.join(", ")), fix))
    }
}

/// Why there is no profile at all.
pub(super) fn obstacle(error: &Error) -> Finding {
    let (cause, fix) = (&error.cause, error.fix.as_deref().unwrap_or("start the program again"));
    let (first, rest) = fix.split_at_checked(1).unwrap_or_default();
    let fix = format!("{}{rest}.", first.to_ascii_uppercase());
    Finding::new(Severity::Error, format!("There are no profiles: {cause}."), fix)
}

fn private_allocator(allocator: PrivateAllocator) -> Finding {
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

fn outside_malloc(proc_dir: &Path, stats: &AllocatorStats) -> Option<Finding> {
    let of_malloc = match stats.allocator {
        breakdown::Allocator::Jemalloc => stats.resident,
        breakdown::Allocator::Glibc if !stats.is_incomplete => {
            // Reading the mappings is slow, and most often the samples explain enough.
            (anonymous_bytes(proc_dir)? > (2 * stats.resident).max(16 * MIB)).then_some(())?;
            let mappings = read_mappings(proc_dir, None).ok()?;
            mappings.brk + mappings.thread_arenas + stats.mapped
        }
        _ => return None,
    };
    let outside = anonymous_bytes(proc_dir)?.saturating_sub(of_malloc);
    let kind = || Elf::open(&proc_dir.join("exe")).map_or(ProgramKind::Other, |file| ProgramKind::of(&file));
    (outside > of_malloc.max(16 * MIB)).then(|| {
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

/// For a wrapper such as `timeout`. Page faults are all that the kernel keeps of a child's use of memory.
fn ended_children(proc_dir: &Path) -> Option<Finding> {
    const MIN_FAULTS: u64 = 2000;
    let [own, of_children] = Stat::read(proc_dir)?.page_faults;
    (of_children > own.max(MIN_FAULTS)).then(|| {
        let cause = "The program's children touched more memory than it did, and they are not profiled.";
        Finding::new(Severity::Warning, cause, PROFILE_A_CHILD)
    })
}
