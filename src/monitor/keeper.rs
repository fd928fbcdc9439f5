//! Keeps a process's last verdict in the dump directory.
//!
//! There may be no time or memory for a verdict near the limit, so the history's thread makes one ahead of time. The
//! limit's thread only adds its readings, and never waits for a verdict. The record is on disk while the process has
//! profiles there, or while the verdict is a leak.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::{DumpDir, Profiler};
use crate::analysis::last_record::{DatedVerdict, LastRecord, Outline, Usage};
use crate::analysis::leaks::{LeakReport, Verdict};
use crate::analysis::post_mortem::Moment;
use crate::calendar::{Utc, unix_seconds};
use crate::error::{Error, Result};
use crate::profile::ProcessId;
use crate::sync::lock;
use crate::target::Scope;

pub(super) struct Keeper {
    dump_dir: Arc<DumpDir>,
    /// Held only to change the record and write it.
    state: Mutex<State>,
    /// Memory is rising so fast that the heap should be looked at now.
    pub(super) is_surging: AtomicBool,
    /// Why the latest write failed.
    pub(super) failure: Mutex<Option<Error>>,
}

/// Starts afresh after an `exec`.
#[derive(Default)]
struct State {
    process: ProcessId,
    record: LastRecord,
    latest_outline: Option<Outline>,
    /// The time in the file's name, if there is a file.
    first_written: Option<Utc>,
}

impl Keeper {
    pub(super) fn new(dump_dir: Arc<DumpDir>) -> Self {
        let (state, is_surging, failure) = Default::default();
        Self { dump_dir, state, is_surging, failure }
    }

    /// A profile has just been saved.
    pub(super) fn note_mark(&self, process: ProcessId, usage: Usage) {
        self.update(process, |State { record, latest_outline, .. }| {
            if record.marks.last().is_some_and(|last| last.parts.total() >= usage.parts.total()) {
                record.marks.clear();
            }
            // No climb has more profiles, though a limit that is raised lets it go on.
            record.marks.drain(..record.marks.len().saturating_sub(super::marks::MARKS.len() - 1));
            record.marks.push(usage);
            // One from the middle of a fast climb may be too close to show anything.
            let is_apart = |it: &Outline| it.usage.parts.total() < usage.parts.total() / 20 * 19;
            record.before = latest_outline.clone().filter(is_apart).or(record.before.take());
        });
    }

    pub(super) fn note_verdict(&self, process: ProcessId, report: LeakReport) {
        let verdict = DatedVerdict { time: unix_seconds(SystemTime::now()), report };
        self.update(process, |state| state.record.verdict = Some(verdict));
    }

    pub(super) fn note_outline(&self, process: ProcessId, outline: Outline) {
        let mut state = lock(&self.state);
        state.start_afresh_unless_of(process);
        state.latest_outline = Some(outline);
    }

    /// While usage has not risen the outline still holds, so the quiet before a surge is not in the surge's rate.
    pub(super) fn note_usage(&self, used: u64, limit: u64) {
        if let Ok(mut state) = self.state.try_lock()
            && let Some(Outline { usage, .. }) = &mut state.latest_outline
            && used <= usage.parts.total() + limit / 200
        {
            usage.time = unix_seconds(SystemTime::now());
        }
    }

    pub(super) fn take_surge(&self) -> bool {
        self.is_surging.swap(false, Ordering::Relaxed)
    }

    fn update(&self, process: ProcessId, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        state.start_afresh_unless_of(process);
        change(&mut state);
        // Also when it is not written, so that what is held stays small.
        let bytes = state.record.fit_and_write();
        let is_leak = state.record.verdict.as_ref().is_some_and(|it| it.report.verdict == Verdict::Leak);
        let mut written = Ok(());
        if is_leak || !state.record.marks.is_empty() {
            let time = *state.first_written.get_or_insert_with(|| Utc::of(SystemTime::now()));
            written = self.dump_dir.save_record(process, time, &bytes);
        } else if let Some(time) = state.first_written.take() {
            self.dump_dir.delete_record(process, time);
        }
        *lock(&self.failure) = written.err();
    }
}

impl State {
    fn start_afresh_unless_of(&mut self, process: ProcessId) {
        if self.process != process {
            *self = Self { process, ..Self::default() };
        }
    }
}

/// The heap now, for a later profile to be compared with. Its names are then cached, so that profile has them at once.
pub(super) fn outline(profiler: &Profiler) -> Result<Outline> {
    let usage = profiler.gauge.read()?.usage(SystemTime::now());
    let mut heap = profiler.fit_to_budget(profiler.unnamed_heap(Scope::Live)?)?;
    profiler.symbolize(&mut heap);
    Ok(Moment::of(&heap, None).outline(usage))
}
