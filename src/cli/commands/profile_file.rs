//! `-o FILE` of `run` and `attach`: the profile at their end.

use std::ffi::OsString;
use std::path::Path;

use crate::cli::output::ending;
use crate::cli::output::terminal::shell_word;
use crate::cli::output::{Output, write_quietly};
use crate::error::{Error, Result};
use crate::format::{folded, pprof};
use crate::monitor::{At, Jobs, Monitor};
use crate::profile::{NoteKind, View, ViewOptions};
use crate::render::flamegraph::{self, Style};
use crate::target::Scope;
use crate::units::format_bytes;

/// These get pprof like any unknown ending, since scripts may rely on that.
const NOT_WRITTEN: &[&str] = &["json", "html", "txt", "csv", "png", "pdf"];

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

/// jemalloc's format has no place for another moment.
pub(super) fn check_has_moments(path: &Path) -> Result<()> {
    if ["hprof", "heap"].contains(&&*ending(path)) {
        return Err(Error::invalid_option("--at does not go with a jemalloc dump")
            .with_fix("name the file .pb.gz, .svg or .folded"));
    }
    Ok(())
}

/// Returns what to tell the user. `when` is the present, as in `at exit`.
pub(super) fn write(
    path: &Path,
    monitor: &Monitor,
    at: Option<(At, &Jobs)>,
    view: &ViewOptions,
    notes: Vec<String>,
    when: &str,
) -> Result<Vec<String>> {
    let profiler = &monitor.profiler;
    let mut profile = match at {
        Some((at, jobs)) => profiler.heap_at(at, jobs.history())?,
        None => profiler.unnamed_heap(Scope::Whole)?,
    };
    if profile.samples.len() == 0 {
        monitor.target().heap()?.check_may_be_empty()?;
    }
    notes.into_iter().for_each(|note| profile.note(note));
    profiler.symbolize_at_once(&mut profile);

    let view = View::new(&profile, view)?;
    let (content, has_every_metric) = match &*ending(path) {
        "svg" => (flamegraph::render(&view, &Style::default()).into(), false),
        "folded" => (folded::write(&view, false), false),
        "hprof" | "heap" => (profiler.dump()?, true),
        _ => (pprof::write(&profile), true),
    };
    write_quietly(path, &content)?;

    let (name, when) = (shell_word(&path.to_string_lossy()), if at.is_some() { "then" } else { when });
    // An empty profile gets advice of its own below.
    let notes =
        view.profile.notes.iter().filter(|note| profile.samples.len() > 0 || note.kind != NoteKind::Gap);
    let mut lines: Vec<String> = notes.map(|note| note.text.clone()).collect();
    lines.push(format!("wrote {name}: {} in use {when}", format_bytes(view.total())));
    if NOT_WRITTEN.contains(&&*ending(path)) {
        lines.push(format!(
            "{name} holds gzipped pprof, whatever its name says; .svg and .folded give other formats"
        ));
    }
    if profile.samples.len() == 0 {
        lines.push("nothing was sampled; for a small program, set MALLOC_CONF=lg_prof_sample:10".to_owned());
    } else if has_every_metric && profile.choose_metric(Some("alloc_space")).is_ok() {
        lines.push(format!("next: heaplens top {name}, with --metric alloc_space for all that it allocated"));
    }
    Ok(lines)
}
