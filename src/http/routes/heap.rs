//! The heap as a dump or a flamegraph, and the sampling switch.

use super::Call;
use super::graph::{Format, Graph};
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::reply::{Reply, TEXT};
use crate::monitor::At;
use crate::target::Scope;
use crate::units::{self, GIB, KIB};

pub(super) fn dump(app: &App, _call: &Call) -> Result<Reply> {
    app.profiler().check_budget_for_profile()?;
    Ok(Reply::new(TEXT, app.profiler().dump()?))
}

pub(super) fn flamegraph(app: &App, call: &Call) -> Result<Reply> {
    let mut graph = Graph::asked_by(&call.params)?;
    let profile =
        match (call.params.parsed("since", units::parse_duration)?, call.params.parsed("at", At::parse)?) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid_option("since and at do not go together").with_fix(
                    "give one, or drag across the page's timeline for the change between two moments",
                ));
            }
            (None, Some(at)) => {
                at.check(&graph.options)?;
                graph.style.title.get_or_insert_with(|| at.title().to_owned());
                app.profiler().heap_at(at, app.jobs.history())?
            }
            (Some(span), None) => {
                graph.style.is_change = true;
                app.jobs.history()?.growth(span)?
            }
            (None, None) => {
                // An unknown metric takes the whole heap too, so that the error lists every choice.
                let metric = graph.options.metric.as_deref().unwrap_or("inuse_space");
                let is_live =
                    graph.format != Format::Pprof && matches!(metric, "inuse_space" | "inuse_objects");
                app.profiler().heap(if is_live { Scope::Live } else { Scope::Whole })?
            }
        };
    graph.draw(app, profile)
}

/// jemalloc's interval is a power of two, so the nearest is taken, and the answer says which.
pub(super) fn start_sampling(app: &App, call: &Call) -> Result<Reply> {
    let interval =
        call.params.size("interval", KIB..=GIB)?.map(|bytes| 1 << (bytes as f64).log2().round() as u32);
    Reply::json(&app.profiler().start_sampling(interval)?)
}

pub(super) fn stop_sampling(app: &App, _call: &Call) -> Result<Reply> {
    Reply::json(&app.profiler().stop_sampling()?)
}
