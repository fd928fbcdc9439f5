//! What keeps the memory alive.

use super::Call;
use super::graph::{Format, Graph};
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::reply::Reply;
use crate::profile::ViewOptions;

/// They are known only so that the refusal can say why.
pub(super) const PAST_PARAMS: &[&str] = &["since", "at"];

/// The parameters are checked first, so that a mistake costs no scan.
pub(super) fn holders(app: &App, call: &Call) -> Result<Reply> {
    let params = &call.params;
    if let Some(name) = PAST_PARAMS.iter().find(|name| params.text(name).is_some()) {
        let refusal = Error::invalid_option("a scan for holders sees only the present").about(name);
        return Err(refusal.with_fix("leave it out, or ask /leaks?holders who holds what has grown"));
    }
    let is_json = params.text("format") == Some("json");
    let parse =
        |text: &str| Format::parse(text).map_err(|error| error.with_fix("choose svg, folded, pprof or json"));
    let format = if is_json { None } else { params.parsed("format", parse)? };
    let mut graph = Graph::in_format(format.unwrap_or(Format::Svg), params)?;
    graph.options.group_by = params.parsed("group_by", ViewOptions::parse_group)?;
    graph.style.title.get_or_insert_with(|| "Holders of the live heap".to_owned());

    let holders = app.monitor.holders()?;
    if is_json {
        return Reply::json(&holders.report(&graph.options)?);
    }
    graph.draw_view(app.profiler().budget(), holders.view(&graph.options)?)
}
