//! Exact tracking.

use std::time::Duration;

use super::Call;
use super::graph::{Format, Graph};
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::reply::Reply;
use crate::http::wire::TrackingState;
use crate::profile::ViewOptions;
use crate::target::{AGE_LABEL, TrackingOptions};
use crate::units::{GIB, KIB};

pub(super) const START_PARAMS: &[&str] = &["min_alloc_size", "backtrace_every", "lease", "renew"];
const OFF: TrackingState = TrackingState { active: false, options: None, lease_id: None };
const MAX_SIZE: u64 = 1 << 50;

pub(super) fn start(app: &App, call: &Call) -> Result<Reply> {
    app.monitor.target().tracking()?;
    if let Some(id) = call.params.text("renew") {
        if let Some(other) =
            START_PARAMS.iter().find(|&&name| name != "renew" && call.params.text(name).is_some())
        {
            return Err(Error::invalid_option(format!("a renewal cannot change {other}"))
                .with_fix("give renew alone"));
        }
        let options = Some(app.monitor.tracking.renew(id)?);
        return Reply::json(&TrackingState { active: true, options, lease_id: Some(id.to_owned()) });
    }
    let lease = call.params.duration("lease", Duration::from_secs(1)..=Duration::from_secs(24 * 3600))?;
    let options = TrackingOptions {
        min_alloc_size: call.params.size("min_alloc_size", 0..=MAX_SIZE)?.unwrap_or(64 * KIB).max(1),
        backtrace_every: call.params.size("backtrace_every", 1..=MAX_SIZE)?.unwrap_or(GIB),
    };
    let lease_id = app.monitor.tracking.start(options, lease)?;
    Reply::json(&TrackingState { active: true, options: Some(options), lease_id })
}

pub(super) fn stop(app: &App, _call: &Call) -> Result<Reply> {
    app.monitor.tracking.stop()?;
    Reply::json(&OFF)
}

pub(super) fn show(app: &App, call: &Call) -> Result<Reply> {
    app.monitor.target().tracking()?;
    let is_json = call.params.text("format") == Some("json");
    let format =
        call.params.parsed("format", |text| if is_json { Ok(Format::Svg) } else { Format::parse(text) })?;
    let mut graph = Graph::in_format(format.unwrap_or(Format::Svg), &call.params)?;
    let parse_group =
        |text: &str| if text == AGE_LABEL { Ok(AGE_LABEL) } else { ViewOptions::parse_group(text) };
    graph.options.group_by = call.params.parsed("group_by", parse_group)?;
    graph.style.title.get_or_insert_with(|| "Tracked blocks".to_owned());
    match app.monitor.tracking.result()? {
        Some(tracked) if is_json => {
            Reply::json(&tracked.into_listing(&graph.options, app.profiler().budget())?)
        }
        Some(tracked) => graph.draw(app, tracked.blocks.profile),
        None if is_json => Reply::json(&OFF),
        None => {
            Err(Error::unavailable("nothing has been tracked yet").with_fix("POST /tracking/start first"))
        }
    }
}
