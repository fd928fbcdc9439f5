//! Says what was growing in the process that last wrote to a dump directory.

use std::path::Path;
use std::time::SystemTime;

use super::Args;
use super::dumps::{self, Candidate};
use super::evidence::Evidence;
use crate::analysis::last_record::{LastRecord, MAX_RECORD_BYTES};
use crate::analysis::leaks::MIN_POINTS;
use crate::analysis::post_mortem::moment::parse_level_note;
use crate::analysis::post_mortem::{self, Moment, PostMortem};
use crate::cli::output::{Output, terminal};
use crate::error::{Error, Result};
use crate::monitor::dump_names::{FileName, RecordName, latest_processes};
use crate::profile::{NoteKind, Profile, View, ViewOptions};

/// An editor may have indented the file.
const MAX_FILE_BYTES: u64 = 64 * MAX_RECORD_BYTES;

fn profile_name(file: &Candidate) -> Option<FileName> {
    FileName::parse(file.path.file_name()?.to_str()?)
}

pub(super) fn record_name(file: &Candidate) -> Option<RecordName> {
    RecordName::parse(file.path.file_name()?.to_str()?)
}

/// Whether `files` were saved near the limit. Other dumps that are named, or enough to judge, go first.
pub(super) fn is_meant(files: &[Candidate], args: &Args) -> Result<bool> {
    let (own, others): (Vec<_>, Vec<_>) =
        files.iter().partition(|file| profile_name(file).is_some() || record_name(file).is_some());
    if own.is_empty() || others.iter().any(|file| file.was_named) {
        return Ok(false);
    }
    let mut loader = args.access.loader(&ViewOptions::default())?;
    let other_dumps = others.iter().filter(|file| dumps::load_heap(&mut loader, &file.path).is_ok());
    Ok(others.len() < MIN_POINTS || other_dumps.take(MIN_POINTS).count() < MIN_POINTS)
}

/// Gives the circumstances too.
pub(super) fn examine(
    files: &[Candidate],
    args: &Args,
    output: Option<&Output>,
) -> Result<(String, Evidence)> {
    let profiles: Vec<_> = files.iter().filter_map(|file| Some((profile_name(file)?, &*file.path))).collect();
    let records: Vec<_> = files.iter().filter_map(|file| Some((record_name(file)?, &*file.path))).collect();
    let inputs: Vec<&Path> = profiles.iter().map(|it| it.1).chain(records.iter().map(|it| it.1)).collect();
    output.map_or(Ok(()), |output| output.check_is_no_input(&inputs))?;
    let processes = latest_processes(
        &Vec::from_iter(profiles.iter().map(|it| it.0)),
        &Vec::from_iter(records.iter().map(|it| it.0)),
    );
    let process = processes.first().map(|(_, process)| *process);

    let mut loader = args.access.loader(&ViewOptions::default())?;
    let mut heaps: Vec<(Profile, &Path)> = Vec::new();
    for &(_, path) in profiles.iter().filter(|(name, _)| Some(name.process) == process) {
        let heap = dumps::load_heap(&mut loader, path).and_then(|heap| check_is_whole(heap, path));
        heaps.extend(or_warn(heap).map(|heap| (heap, path)));
    }
    heaps.sort_by_key(|(heap, _)| heap.time);
    let record = records.iter().find(|(name, _)| Some(name.process) == process);
    let record = record.and_then(|(_, path)| or_warn(read_record(path)));
    let subject = dumps::subject(&args.sources);
    if heaps.is_empty() && record.is_none() {
        return Err(Error::invalid_data(format!(
            "nothing that the latest process saved in {subject} can be read"
        ))
        .with_fix("copy the directory again, or name the files of another process"));
    }
    loader.finish(output)?;

    let (mut record, skip, mut notes) = (record.unwrap_or_default(), args.skip.pattern.as_ref(), Vec::new());
    // What was saved credits other functions. Without two profiles, it is still the only answer.
    if skip.is_some() && heaps.len() > 1 {
        (record.before, record.verdict) = (None, None);
    } else if skip.is_some() {
        notes.push("--skip needs two profiles to compare, and is not applied.".to_owned());
    }
    let moments = heaps.iter().map(|(heap, _)| Moment::of(heap, skip.filter(|_| heaps.len() > 1))).collect();
    let PostMortem { circumstances, report: mut leaks } = post_mortem::examine(moments, record);
    if let [_, (time, previous), ..] = processes[..] {
        notes.push(format!(
            "This is the latest of {} processes. For the one before, of {time}, name its files: *-{previous:08x}.*",
            processes.len()
        ));
    }
    let paths: Vec<String> = heaps.iter().map(|(_, path)| path.to_string_lossy().into_owned()).collect();
    let next = match &paths[..] {
        [] => Vec::new(),
        [only] => vec!["flame", only, "-o", "heap.svg"],
        [first, .., last] => vec!["diff", first, last, "-o", "growth.svg"],
    };
    let flags = args.access.words().filter(|_| !paths.is_empty());
    let next = next.into_iter().map(str::to_owned).chain(flags).collect();
    let heap = heaps.pop().map(|(heap, _)| heap);
    if let Some(heap) = &heap {
        let of_view = View::new(heap, &args.view_options())?.profile.notes.into_iter().map(|note| note.text);
        notes.extend(of_view.filter(|text| parse_level_note(text).is_none() && !leaks.notes.contains(text)));
    }
    leaks.notes.extend(notes);
    let time = heap.as_ref().and_then(|heap| heap.time).unwrap_or_else(SystemTime::now);
    Ok((
        circumstances,
        Evidence { subject, time, leaks, memory: None, heap, timeline: None, warnings: Vec::new(), next },
    ))
}

/// One damaged file must not cost the rest of the evidence.
fn or_warn<T>(outcome: Result<T>) -> Option<T> {
    outcome.map_err(|error| terminal::warn(&format!("skipped {error}"))).ok()
}

/// What it has lost would look like memory that was freed.
fn check_is_whole(heap: Profile, path: &Path) -> Result<Profile> {
    match heap.notes.iter().find(|note| note.kind == NoteKind::LostStacks) {
        Some(loss) => Err(Error::invalid_data(loss.text.clone()).about(path.display())),
        None => Ok(heap),
    }
}

fn read_record(path: &Path) -> Result<LastRecord> {
    use std::io::Read;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause))?;
    LastRecord::read(&bytes).map_err(|error| error.about(path.display()))
}
