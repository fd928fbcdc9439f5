//! Judges a series of saved dumps.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hashbrown::{HashMap, HashSet};

use super::order::{self, Stamp};
use super::{Args, Evidence, names};
use crate::analysis::history::History;
use crate::analysis::leaks::{self, Terms};
use crate::cli::output::Output;
use crate::cli::source::Loader;
use crate::cli::terminal;
use crate::error::{Error, Result};
use crate::profile::{Profile, View, ViewOptions};

/// Dumps must be read to be put in order. Those past this many stacks are then dropped, and read again.
const MAX_STACKS_HELD: usize = 200_000;
/// The readers' notes on a file that has lost some of its stacks hold one of these.
const LOST_STACKS: [&str; 3] = ["cut off: ", "gzip data is cut off", "last stack has no counts"];
const MAX_WARNINGS: usize = 5;

pub(super) struct Candidate {
    pub(super) path: PathBuf,
    /// As against found in a directory, where other files may lie too.
    pub(super) was_named: bool,
}

struct Dump {
    stamp: Stamp,
    run: Run,
    total: i64,
    held: Option<Profile>,
}

/// What the dumps of one stretch of sampling in one process have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Run {
    process: Option<usize>,
    program_start: Option<u64>,
    /// It moves at each start, even if the program does not.
    libc_start: Option<u64>,
    interval: Option<i64>,
}

/// Each file once, with directories opened.
pub(super) fn list(sources: &[PathBuf]) -> Result<Vec<Candidate>> {
    let mut files = Vec::new();
    for source in sources {
        if !source.is_dir() {
            files.push(Candidate { path: source.clone(), was_named: true });
            continue;
        }
        let entries = source.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> =
            entries.map_err(|cause| Error::io(format_args!("read {}", source.display()), &cause))?;
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        paths.retain(|path| path.is_file() && !is_hidden(path));
        paths.sort();
        files.extend(paths.into_iter().map(|path| Candidate { path, was_named: false }));
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.path.canonicalize().unwrap_or_else(|_| file.path.clone())));
    Ok(files)
}

pub(super) fn judge(files: Vec<Candidate>, args: &Args, output: Option<&Output>) -> Result<Evidence> {
    let mut loader = args.access.loader(&ViewOptions::default())?;
    let (mut notes, subject) = (Vec::new(), subject(&args.sources));
    let mut dumps = read_all(files, &mut loader, &mut notes)?;
    let paths: Vec<&Path> = dumps.iter().map(|dump| &*dump.stamp.path).collect();
    output.map_or(Ok(()), |output| output.spare(&paths))?;
    keep_one_run(&mut dumps, &mut notes);
    notes.extend(order::sort(&mut dumps, |dump| &dump.stamp));
    let (unit, times) = order::times(&dumps.iter().map(|dump| &dump.stamp).collect::<Vec<_>>());

    let (mut history, mut latest) = (History::default(), None);
    for (dump, &time) in dumps.iter_mut().zip(&times) {
        let heap = dump.held.take().map_or_else(|| loader.load(&dump.stamp.path), Ok)?;
        history.record(time, &heap, None);
        latest = Some(heap);
    }
    let (Some(heap), Some(first), Some(last)) = (latest, dumps.first(), dumps.last()) else {
        return Err(Error::invalid_data(format!(
            "there is no whole heap dump in {subject}; give five or more of one process (jemalloc's heap_v2, \
             pprof or folded stacks), or a service's URL"
        )));
    };
    loader.finish(output)?;

    let mut leaks =
        leaks::judge(&history, Terms { unit, least_span: 0.0, spacing: 1.0 }, args.skip.pattern.as_ref());
    leaks.notes = [notes, View::new(&heap, &args.view_options())?.profile.notes].concat();
    let [before, after] = [first, last].map(|dump| dump.stamp.path.to_string_lossy().into_owned());
    let next = ["diff", &before, &after, "-o", "growth.svg"].map(str::to_owned);
    Ok(Evidence {
        subject,
        time: last.stamp.taken.or(last.stamp.modified).unwrap_or_else(SystemTime::now),
        leaks,
        memory: None,
        heap: Some(heap),
        warnings: Vec::new(),
        next: if dumps.len() > 1 {
            next.into_iter().chain(args.access.words()).collect()
        } else {
            Vec::new()
        },
    })
}

fn read_all(files: Vec<Candidate>, loader: &mut Loader, notes: &mut Vec<String>) -> Result<Vec<Dump>> {
    let (mut dumps, mut stacks, mut skipped) = (Vec::new(), 0, 0);
    for Candidate { path, was_named } in files {
        let heap = match loader.load(&path).and_then(|profile| check_is_heap(profile, &path)) {
            Ok(heap) => heap,
            Err(error) if was_named => return Err(error),
            Err(error) => {
                skipped += 1;
                if skipped <= MAX_WARNINGS {
                    terminal::warn(&format!("skipped {error}"));
                }
                continue;
            }
        };
        // What it has lost would look like memory that was freed.
        if heap.notes.iter().any(|note| LOST_STACKS.iter().any(|sign| note.contains(sign))) {
            notes.push(format!("{} is cut off, and is left out.", path.display()));
            continue;
        }
        let modified = path.metadata().and_then(|file| file.modified()).ok();
        let stamp = Stamp { path, place: None, taken: heap.time, modified };
        let run = Run {
            process: None,
            libc_start: heap
                .mappings
                .iter()
                .find(|at| at.file_name().starts_with("libc.so"))
                .map(|at| at.start),
            program_start: heap.mappings.first().map(|program| program.start),
            interval: heap.period.as_ref().map(|period| period.value),
        };
        let total = heap.total(heap.choose_metric(None)?);
        stacks += heap.samples.len();
        let held = (stacks <= MAX_STACKS_HELD || !stamp.path.is_file()).then_some(heap);
        dumps.push(Dump { stamp, run, total, held });
    }
    let places = names::places(&dumps.iter().map(|dump| (&*dump.stamp.path, dump.total)).collect::<Vec<_>>());
    for (dump, place) in dumps.iter_mut().zip(places) {
        (dump.stamp.place, dump.run.process) = (place, place.map(|place| place.process));
    }
    if skipped > MAX_WARNINGS {
        terminal::warn(&format!("skipped {} more files", skipped - MAX_WARNINGS));
    }
    Ok(dumps)
}

fn check_is_heap(profile: Profile, path: &Path) -> Result<Profile> {
    let metric =
        &profile.metrics[profile.choose_metric(None).map_err(|error| error.about(path.display()))?];
    if metric.unit != "bytes" || metric.name.starts_with("alloc") {
        let cause = format!("it measures {}, not live bytes; give heap profiles", metric.name);
        return Err(Error::invalid_data(cause).about(path.display()));
    }
    Ok(profile)
}

/// A restart empties the heap, which would pass a leak off as a sawtooth. The longest run is kept.
fn keep_one_run(dumps: &mut Vec<Dump>, notes: &mut Vec<String>) {
    let mut runs: HashMap<Run, (usize, Option<SystemTime>, &Path)> = HashMap::new();
    for Dump { stamp, run, .. } in dumps.iter() {
        let (count, latest, _) = runs.entry(run.clone()).or_insert((0, None, &stamp.path));
        (*count, *latest) = (*count + 1, stamp.taken.or(stamp.modified).max(*latest));
    }
    let Some((longest, (count, _, example))) = runs.iter().max_by_key(|(_, rank)| **rank) else { return };
    if runs.len() > 1 {
        notes.push(format!(
            "The dumps come from {} different processes or sampling intervals. Only the {count} that go with {} are \
             judged; name the files of another to judge those.",
            runs.len(),
            example.display()
        ));
    }
    let longest = longest.clone();
    drop(runs);
    dumps.retain(|dump| dump.run == longest);
}

fn subject(sources: &[PathBuf]) -> String {
    match sources {
        [only] => only.display().to_string(),
        [first, rest @ ..] => format!("{} and {} more", first.display(), rest.len()),
        [] => String::new(),
    }
}
