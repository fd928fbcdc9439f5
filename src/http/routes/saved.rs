//! The profiles that were saved near the limit, by this process or an earlier one.

use super::Call;
use super::graph::Graph;
use crate::error::{Error, Result};
use crate::format::gzip::Gunzip;
use crate::format::pprof;
use crate::http::App;
use crate::http::reply::Reply;
use crate::http::wire::{SavedEntry, SavedList};
use crate::monitor::FileName;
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
    let budget = &app.profiler().budget;
    let (known, bytes) = dump_dir.read(name, |size| budget.require("this file", size + UNPACKING_BYTES))?;
    let unpacked = std::io::copy(&mut Gunzip::new(&bytes), &mut std::io::sink()).unwrap_or(0);
    match budget.require("opening this profile", bytes.len() as u64 + MEMORY_PER_UNPACKED_BYTE * unpacked) {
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
    graph.draw(app, pprof::read(&bytes).map_err(|error| error.about(name))?)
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
