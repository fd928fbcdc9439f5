//! The profiles that were saved near the limit, in this life of the service or an earlier one.

use serde_json::json;

use super::Call;
use super::graph::Graph;
use crate::capture::watch::Name;
use crate::error::{Error, Result};
use crate::format::pprof;
use crate::http::App;
use crate::http::reply::Reply;
use crate::render::report::{Link, SavedProfile};

/// Draws the one with this `name`, or without a name, lists them.
pub(super) fn saved(app: &App, call: &Call) -> Result<Reply> {
    let store = (app.watch.store())
        .ok_or_else(|| Error::unavailable("no profiles are saved near the limit; set HEAPLENS_DUMP_DIR"))?;
    let Some(name) = call.params.text("name") else {
        let describe = |name: Name| {
            let this_life = store.is_from_this_life(name);
            json!({ "name": name.to_string(), "time": name.time.seconds(), "percent": name.percent, "this_life": this_life })
        };
        return Reply::json(
            &json!({ "profiles": store.list().into_iter().rev().map(describe).collect::<Vec<_>>() }),
        );
    };
    let mut graph = Graph::asked_by(&call.params)?;
    let (known, bytes) = store.read(name)?;
    graph
        .style
        .title
        .get_or_insert_with(|| format!("Live heap at {}% of the limit, {}", known.percent, known.time));
    graph.draw(app, pprof::read(&bytes).map_err(|error| error.about(name))?)
}

pub(super) fn for_page(app: &App) -> Vec<SavedProfile> {
    let Some(store) = app.watch.store() else { return Vec::new() };
    let newest_first = store.list().into_iter().rev();
    let profiles = newest_first.map(|name| SavedProfile {
        percent: name.percent,
        time: name.time,
        is_from_this_life: store.is_from_this_life(name),
        graph: Link::open("Flamegraph", &format!("saved?name={name}")),
        file: Link::download(
            "pprof",
            &format!("saved?name={name}&format=pprof&all_frames=true"),
            &name.to_string(),
        ),
    });
    profiles.collect()
}
