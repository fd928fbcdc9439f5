//! `-o FILE`: the profile at exit.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::cli::output::Output;
use crate::cli::output::terminal::shell_word;
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::format::{folded, heap_v2, pprof};
use crate::monitor::Monitor;
use crate::profile::{View, ViewOptions};
use crate::render::flamegraph::{self, Style};
use crate::symbols::{ProcessFiles, Symbolizer, Urgency};
use crate::sync::lock;
use crate::units::{format_bytes, format_duration};

const MIN_PAUSE: Duration = Duration::from_millis(250);
/// Keeps the spare dumps to a hundredth of the time.
const PAUSE_PER_DUMP: u32 = 100;

pub(super) struct ExitProfile {
    path: PathBuf,
    monitor: Arc<Monitor>,
    /// How often the process has become another program.
    execs: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A program that a signal kills cannot tell us, so a recent dump is kept for that case.
    spare: Option<Spare>,
    is_finished: bool,
}

struct Spare {
    dump: Vec<u8>,
    taken: Instant,
    execs: u64,
}

/// Fails before the program starts if the profile could not be written after it.
pub(super) fn check(path: &Path, command: &[OsString]) -> Result<()> {
    let is_descriptor = ["/dev/fd", "/dev/stderr", "/proc"].iter().any(|place| path.starts_with(place));
    if is_descriptor || Output::new(path, command)?.is_stdout() {
        return Err(
            Error::invalid_option("the streams belong to the program").with_fix("give -o a file's name")
        );
    }
    Ok(())
}

impl ExitProfile {
    pub(super) fn new(path: PathBuf, monitor: Arc<Monitor>) -> Self {
        Self { path, monitor, execs: AtomicU64::new(0), state: Mutex::default() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn note_exec(&self) {
        self.execs.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn keep_a_spare(&self) -> ! {
        loop {
            // This waits while the program loads, which must not count as the cost of a dump.
            let is_ready = self.monitor.profiler.sampling().is_ok();
            let (taken, execs) = (Instant::now(), self.execs.load(Ordering::Relaxed));
            if is_ready && let Ok(dump) = self.monitor.profiler.dump() {
                lock(&self.state).spare = Some(Spare { dump, taken, execs });
            }
            thread::sleep(MIN_PAUSE.max(taken.elapsed().min(Duration::from_secs(1)) * PAUSE_PER_DUMP));
        }
    }

    /// While the program waits in `exit`. Returns what to tell the user.
    pub(super) fn finish(&self, omissions: &[Finding]) -> Result<Vec<String>> {
        let mut state = lock(&self.state);
        *state = State { spare: None, is_finished: true };
        self.write(self.monitor.profiler.dump()?, omissions.iter().map(Finding::to_string).collect())
    }

    /// When the program is gone, and there is nobody left to tell.
    pub(super) fn finish_from_the_spare(&self) {
        let mut state = lock(&self.state);
        // After exec, the spare is of another program.
        let spare = state.spare.take().filter(|spare| spare.execs == self.execs.load(Ordering::Relaxed));
        if let (false, Some(spare)) = (state.is_finished, spare) {
            let note = format!(
                "The program ended without calling exit, so this profile is from {} before its end.",
                format_duration(spare.taken.elapsed())
            );
            let _ = self.write(spare.dump, vec![note]);
        }
    }

    fn write(&self, dump: Vec<u8>, notes: Vec<String>) -> Result<Vec<String>> {
        let mut profile = heap_v2::read(&dump)?;
        profile.default_metric = Some("inuse_space".to_owned());
        notes.into_iter().for_each(|note| profile.note(note));
        let files = ProcessFiles::new(self.monitor.target().proc_dir());
        files.place_moved_code(&mut profile);
        Symbolizer::new(Box::new(files)).symbolize_until(
            &mut profile,
            self.monitor.profiler.budget(),
            Urgency::LastChance,
            || false,
        );

        let view = View::new(&profile, &ViewOptions::default())?;
        let ending = self.path.extension().unwrap_or_default().to_ascii_lowercase();
        let (content, has_every_metric) = match ending.to_str() {
            Some("svg") => (flamegraph::render(&view, &Style::default()).into(), false),
            Some("folded") => (folded::write(&view, false), false),
            Some("hprof" | "heap") => (dump, true),
            _ => (pprof::write(&profile), true),
        };
        Output::File(self.path.clone()).write(content)?;

        let name = shell_word(&self.path.to_string_lossy());
        let mut lines: Vec<String> = view.profile.notes.iter().map(|note| note.text.clone()).collect();
        lines.push(format!("wrote {name}: {} in use at exit", format_bytes(view.total())));
        if profile.samples.len() == 0 {
            lines.push(
                "nothing was sampled; for a small program, set MALLOC_CONF=lg_prof_sample:10".to_owned(),
            );
        } else if has_every_metric && profile.choose_metric(Some("alloc_space")).is_ok() {
            lines.push(format!(
                "next: heaplens top {name}, with --metric alloc_space for all that it allocated"
            ));
        }
        Ok(lines)
    }
}
