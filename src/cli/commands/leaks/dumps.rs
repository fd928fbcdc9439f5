//! Judges a series of saved dumps.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hashbrown::HashSet;

use super::evidence::Evidence;
use super::order::{self, Stamp};
use super::{Args, file_names};
use crate::analysis::history::History;
use crate::analysis::leaks::{self, VerdictOptions};
use crate::analysis::ranking::fingerprint::ProcessFingerprint;
use crate::analysis::timeline::{self, Sources};
use crate::cli::input::loader::Loader;
use crate::cli::output::{Output, terminal};
use crate::error::{Error, Result};
use crate::profile::{LocationId, NoteKind, Profile, View, ViewOptions};

/// Dumps must be read to be put in order. Those past this many stacks are then dropped, and read again.
const MAX_STACKS_HELD: usize = 200_000;
const MAX_WARNINGS: usize = 5;

pub(super) struct Candidate {
    pub(super) path: PathBuf,
    /// As against found in a directory, where other files may lie too.
    pub(super) was_named: bool,
}

struct Dump {
    stamp: Stamp,
    series: Series,
    total: i64,
    /// It lacks the frames that a view leaves out, as a scraper's pprof does. `None` if it has no stacks.
    is_trimmed: Option<bool>,
    held: Option<Profile>,
}

/// What the dumps of one stretch of sampling in one process have in common.
#[derive(Clone)]
struct Series {
    marks: ProcessFingerprint,
    /// Which process the file's name points to.
    named_process: Option<usize>,
    interval: Option<i64>,
}

impl Series {
    fn matches(&self, other: &Self) -> bool {
        let is_same_heap = match (self.marks.identity, other.marks.identity) {
            // A process writes its identity into all of its files, or into none.
            (own @ Some(_), theirs) | (own, theirs @ Some(_)) => own == theirs,
            (None, None) => {
                // As for folded stacks.
                let says_nothing = |series: &Self| series.marks.is_same_process(&series.marks).is_none();
                let is_same = self.marks.is_same_process(&other.marks);
                self.named_process == other.named_process
                    && is_same.unwrap_or(says_nothing(self) && says_nothing(other))
            }
        };
        is_same_heap && self.interval == other.interval
    }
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
    output.map_or(Ok(()), |output| output.check_is_no_input(&paths))?;
    keep_longest_series(&mut dumps, &mut notes);
    notes.extend(order::sort(&mut dumps, |dump| &dump.stamp));
    let (unit, times) = order::times(&dumps.iter().map(|dump| &dump.stamp).collect::<Vec<_>>());

    // Otherwise each stack would have two spellings, and seem to be freed and allocated in turn.
    let is_mixed = [true, false].iter().all(|&kind| dumps.iter().any(|dump| dump.is_trimmed == Some(kind)));
    let (mut history, mut latest) = (History::default(), None);
    for (dump, &time) in dumps.iter_mut().zip(&times) {
        let heap = dump.held.take().map_or_else(|| loader.load(&dump.stamp.path), Ok)?;
        let heap = if is_mixed { trimmed(&heap)? } else { heap };
        history.record(time, &heap, None);
        latest = Some(heap);
    }
    let (Some(heap), Some(first), Some(last)) = (latest, dumps.first(), dumps.last()) else {
        return Err(Error::invalid_data(format!("there is no whole heap dump in {subject}")).with_fix("give five or more of one process (jemalloc's heap_v2, pprof or folded stacks), or a service's URL"));
    };
    loader.finish(output)?;

    let mut leaks = leaks::judge(
        &history,
        VerdictOptions { unit, min_span: 0.0, spacing: 1.0 },
        args.skip.pattern.as_ref(),
    );
    notes.extend(View::new(&heap, &args.view_options())?.profile.notes.into_iter().map(|note| note.text));
    leaks.notes.retain(|note| !notes.contains(note));
    leaks.notes.splice(..0, notes);
    let [before, after] = [first, last].map(|dump| dump.stamp.path.to_string_lossy().into_owned());
    let next = ["diff", &before, &after, "-o", "growth.svg"].map(str::to_owned);
    Ok(Evidence {
        subject,
        time: last.stamp.taken.or(last.stamp.modified).unwrap_or_else(SystemTime::now),
        leaks,
        timeline: output
            .map(|_| Sources::new(&history).timeline(args.skip.pattern.as_ref(), timeline::MAX_BYTES))
            .transpose()?,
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
        let heap = match load_heap(loader, &path) {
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
        if heap.notes.iter().any(|note| note.kind == NoteKind::LostStacks) {
            notes.push(format!("{} is cut off, and is left out.", path.display()));
            continue;
        }
        let modified = path.metadata().and_then(|file| file.modified()).ok();
        let stamp = Stamp { path, place: None, taken: heap.time, modified };
        let interval = heap.period.as_ref().map(|period| period.value);
        let series = Series { marks: heap.process_fingerprint(), named_process: None, interval };
        let total = heap.total(heap.choose_metric(None)?);
        let is_trimmed =
            (heap.samples.len() > 0).then_some(count_frames(&trimmed(&heap)?) == count_frames(&heap));
        stacks += heap.samples.len();
        let held = (stacks <= MAX_STACKS_HELD || !stamp.path.is_file()).then_some(heap);
        dumps.push(Dump { stamp, series, total, is_trimmed, held });
    }
    let places =
        file_names::places(&dumps.iter().map(|dump| (&*dump.stamp.path, dump.total)).collect::<Vec<_>>());
    for (dump, place) in dumps.iter_mut().zip(places) {
        (dump.stamp.place, dump.series.named_process) = (place, place.map(|place| place.process));
    }
    if skipped > MAX_WARNINGS {
        terminal::warn(&format!("skipped {} more files", skipped - MAX_WARNINGS));
    }
    Ok(dumps)
}

fn trimmed(heap: &Profile) -> Result<Profile> {
    View::new(heap, &ViewOptions::default()).map(|view| view.profile)
}

fn count_frames(heap: &Profile) -> usize {
    let frames = |id: &LocationId| heap.location(*id).frames.len().max(1);
    heap.samples.iter().map(|sample| sample.stack.iter().map(frames).sum::<usize>()).sum()
}

pub(super) fn load_heap(loader: &mut Loader, path: &Path) -> Result<Profile> {
    let profile = loader.load(path)?;
    let metric =
        &profile.metrics[profile.choose_metric(None).map_err(|error| error.about(path.display()))?];
    if metric.unit != "bytes" || metric.name.starts_with("alloc") {
        let cause = format!("it measures {}, not live bytes", metric.name);
        return Err(Error::invalid_data(cause).with_fix("give heap profiles").about(path.display()));
    }
    Ok(profile)
}

/// A restart empties the heap, which would pass a leak off as a sawtooth.
fn keep_longest_series(dumps: &mut Vec<Dump>, notes: &mut Vec<String>) {
    let mut groups: Vec<Vec<Dump>> = Vec::new();
    for dump in dumps.drain(..) {
        match groups.iter_mut().find(|group| group[0].series.matches(&dump.series)) {
            Some(group) => group.push(dump),
            None => groups.push(vec![dump]),
        }
    }
    let count = groups.len();
    let rank = |group: &Vec<Dump>| {
        let latest = group.iter().filter_map(|dump| dump.stamp.taken.or(dump.stamp.modified)).max();
        (group.len(), latest, group[0].stamp.path.clone())
    };
    *dumps = groups.into_iter().max_by_key(rank).unwrap_or_default();
    if count > 1 {
        notes.push(format!(
            "The dumps come from {count} different processes or sampling intervals. Only the {} that go with {} are \
             judged; name the files of another to judge those.",
            dumps.len(),
            dumps[0].stamp.path.display()
        ));
    }
}

pub(super) fn subject(sources: &[PathBuf]) -> String {
    match sources {
        [only] => only.display().to_string(),
        [first, rest @ ..] => format!("{} and {} more", first.display(), rest.len()),
        [] => String::new(),
    }
}
