//! The profiles that were saved near the limit, by this process or an earlier one.

use super::Call;
use super::graph::Graph;
use crate::analysis::last_record::MAX_RECORD_BYTES;
use crate::analysis::post_mortem::{self, Moment, PostMortem};
use crate::error::{Error, Result};
use crate::format::gzip::Gunzip;
use crate::format::pprof;
use crate::http::App;
use crate::http::reply::Reply;
use crate::http::wire::{SavedEntry, SavedList};
use crate::monitor::{DumpDir, FileName};
use crate::profile::Profile;
use crate::render::report::{Link, SavedProfile};

const UNPACKING_BYTES: u64 = 128 << 10;
/// A frame is a byte or two in the file, and four in a list that grows by doubling.
const MEMORY_PER_UNPACKED_BYTE: u64 = 12;

/// Draws the one with this `name`, or without a name, lists them.
pub(super) fn saved(app: &App, call: &Call) -> Result<Reply> {
    let dump_dir = (app.jobs.dump_dir()).ok_or_else(|| {
        Error::unavailable("no profiles are saved near the limit").with_fix("set HEAPLENS_DUMP_DIR")
    })?;
    let Some(name) = call.params.text("name") else {
        let entry = |name: FileName| SavedEntry {
            name: name.to_string(),
            time: name.time.seconds(),
            percent: name.percent,
            is_from_this_process: dump_dir.is_from_this_process(name),
        };
        return Reply::json(&SavedList { profiles: dump_dir.list().into_iter().rev().map(entry).collect() });
    };
    let mut graph = Graph::asked_by(&call.params)?;
    let (known, bytes) = read(app, dump_dir, name)?;
    match make_room_to_open(app, &bytes) {
        Ok(()) => {}
        Err(_) if graph.is_plain_pprof() => return Ok(Reply::pprof(bytes)),
        Err(refusal) => {
            return Err(
                refusal.with_fix("download it with format=pprof&all_frames=true, for `heaplens flame`")
            );
        }
    }
    graph
        .style
        .title
        .get_or_insert_with(|| format!("Live heap at {}% of the limit, {}", known.percent, known.time));
    graph.draw(app, open(app, &bytes).map_err(|error| error.about(name))?)
}

fn read(app: &App, dump_dir: &DumpDir, name: &str) -> Result<(FileName, Vec<u8>)> {
    dump_dir.read(name, |size| app.profiler().budget.require("this file", size + UNPACKING_BYTES))
}

fn make_room_to_open(app: &App, bytes: &[u8]) -> Result<()> {
    let unpacked = std::io::copy(&mut Gunzip::new(bytes), &mut std::io::sink()).unwrap_or(0);
    let needed = bytes.len() as u64 + MEMORY_PER_UNPACKED_BYTE * unpacked;
    app.profiler().budget.require("opening this profile", needed)
}

fn open(app: &App, bytes: &[u8]) -> Result<Profile> {
    let mut profile = pprof::read(bytes)?;
    app.profiler().symbolize_earlier(&mut profile);
    Ok(profile)
}

/// What was growing in the process that wrote last. A file that cannot be opened becomes a note.
pub(super) fn earlier_process(app: &App) -> Option<PostMortem> {
    let dump_dir = app.jobs.dump_dir()?;
    let (record, profiles) = dump_dir.earlier_process()?;
    let mut notes = Vec::new();
    let mut note = |error: Error| notes.push(format!("A file is left out: {error}."));
    let moment = |name: &FileName| {
        let (_, bytes) = read(app, dump_dir, &name.to_string())?;
        let heap = make_room_to_open(app, &bytes).and_then(|()| open(app, &bytes));
        heap.map(|heap| Moment::of(&heap, None)).map_err(|error| error.about(name))
    };
    let moments = profiles.iter().filter_map(|name| moment(name).map_err(&mut note).ok()).collect();
    let record = record.and_then(|name| {
        let room = app.profiler().budget.require("the saved verdict", 4 * MAX_RECORD_BYTES);
        room.and_then(|()| dump_dir.read_record(name)).map_err(&mut note).ok()
    });
    let mut found = post_mortem::examine(moments, record.unwrap_or_default());
    found.report.notes.extend(notes);
    Some(found)
}

pub(super) fn for_page(app: &App) -> Vec<SavedProfile> {
    let Some(dump_dir) = app.jobs.dump_dir() else { return Vec::new() };
    let profiles = dump_dir.list().into_iter().rev().map(|name| SavedProfile {
        percent: name.percent,
        time: name.time,
        is_from_this_process: dump_dir.is_from_this_process(name),
        graph: Link::open("Flamegraph", &format!("saved?name={name}")),
        file: Link::download(
            "pprof",
            &format!("saved?name={name}&format=pprof&all_frames=true"),
            &name.to_string(),
        ),
    });
    profiles.collect()
}
