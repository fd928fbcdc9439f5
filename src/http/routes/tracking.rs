//! Exact tracking.

use serde_json::json;

use super::Call;
use super::graph::{Format, Graph};
use crate::capture::local::tracking::{self, AGE_LABEL, Options};
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::reply::Reply;
use crate::profile::ViewOptions;
use crate::units::{GIB, KIB};

const MAX_SIZE: u64 = 1 << 50;

pub(super) fn start(app: &App, call: &Call) -> Result<Reply> {
    check(app)?;
    let options = Options {
        min_alloc_size: call.params.size("min_alloc_size", 0..=MAX_SIZE)?.unwrap_or(64 * KIB).max(1),
        backtrace_every: call.params.size("backtrace_every", 1..=MAX_SIZE)?.unwrap_or(GIB),
    };
    tracking::start(options)?;
    let Options { min_alloc_size, backtrace_every } = options;
    Reply::json(
        &json!({ "active": true, "min_alloc_size": min_alloc_size, "backtrace_every": backtrace_every }),
    )
}

pub(super) fn stop(app: &App, _call: &Call) -> Result<Reply> {
    check(app)?;
    tracking::stop();
    Reply::json(&json!({ "active": false }))
}

pub(super) fn show(app: &App, call: &Call) -> Result<Reply> {
    check(app)?;
    let is_json = call.params.text("format") == Some("json");
    let format =
        call.params.parsed("format", |text| if is_json { Ok(Format::Svg) } else { Format::parse(text) })?;
    let mut graph = Graph::in_format(format.unwrap_or(Format::Svg), &call.params)?;
    let parse_group =
        |text: &str| if text == AGE_LABEL { Ok(AGE_LABEL) } else { ViewOptions::parse_group(text) };
    graph.options.group_by = call.params.parsed("group_by", parse_group)?;
    graph.style.title.get_or_insert_with(|| "Tracked blocks".to_owned());
    match tracking::result()? {
        Some(tracked) if is_json => Reply::json(&tracked.listing(&graph.options)?),
        Some(tracked) => graph.draw(app, tracked.profile),
        None if is_json => Reply::json(&json!({ "active": false })),
        None => Err(Error::unavailable("nothing has been tracked yet; POST /tracking/start first")),
    }
}

fn check(app: &App) -> Result<()> {
    app.check_inside("Exact records of allocations").and_then(|()| tracking::check_available())
}
