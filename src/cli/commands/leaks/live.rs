//! Asks a running service for its verdict.

use std::time::SystemTime;

use serde::de::DeserializeOwned;

use super::Args;
use super::evidence::Evidence;
use crate::analysis::leaks::LeakReport;
use crate::analysis::timeline::Timeline;
use crate::cli::input::client::Client;
use crate::cli::input::fetch::locate;
use crate::cli::input::url::Url;
use crate::cli::output::terminal;
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::http::wire::{Route, Status};
use crate::profile::ViewOptions;
use crate::render::report::missing_part;

/// Only the verdict must be had. A page does without whatever else the service cannot give.
pub(super) fn ask(url: &Url, args: &Args, is_for_a_page: bool) -> Result<Evidence> {
    let Args { access, skip, .. } = args;
    let client = access.token.client()?;
    let (url, leaks) =
        locate(&client, url, |url| get_json::<LeakReport>(&client, &skip.added_to(url.join(Route::Leaks))))?;
    let base = url.join_path("");
    let next = ["leaks", &base.to_string(), "-o", "report.html"].map(str::to_owned).into();
    let mut evidence = Evidence {
        subject: base.to_string(),
        time: SystemTime::now(),
        leaks,
        timeline: None,
        memory: None,
        heap: None,
        warnings: Vec::new(),
        next,
    };
    if is_for_a_page {
        let warnings = &mut evidence.warnings;
        evidence.timeline =
            or_warn(timeline(&client, &skip.added_to(base.join(Route::Timeline))), "timeline", warnings);
        if let Some(Status { findings, .. }) =
            or_warn(get_json(&client, &base.join(Route::Status)), "self-check", warnings)
        {
            warnings.extend(findings.into_iter().filter(Finding::is_worth_a_warning));
        }
        evidence.memory = or_warn(get_json(&client, &base.join(Route::Memory)), "memory breakdown", warnings);
        let heap = access.loader(&ViewOptions::default())?.load(base.join(Route::Flamegraph).in_full());
        evidence.heap = or_warn(heap, "flamegraph", warnings);
    }
    Ok(evidence)
}

fn timeline(client: &Client, url: &Url) -> Result<Timeline> {
    let response = client.open(url)?;
    if response.status == 404 {
        return Err(
            Error::unavailable("the service runs an older heaplens").with_fix("upgrade it to get one")
        );
    }
    parse_json::<Timeline>(&response.successful()?.bytes()?, url)?.check()
}

fn or_warn<T>(outcome: Result<T>, part: &str, warnings: &mut Vec<Finding>) -> Option<T> {
    let warn = |error: Error| {
        terminal::warn(&format!("the page has no {part}: {error}"));
        warnings.push(missing_part(part, &error));
    };
    outcome.map_err(warn).ok()
}

fn get_json<T: DeserializeOwned>(client: &Client, url: &Url) -> Result<T> {
    parse_json(&client.get(url)?, url)
}

fn parse_json<T: DeserializeOwned>(answer: &[u8], url: &Url) -> Result<T> {
    serde_json::from_slice(answer).map_err(|cause| {
        Error::invalid_data(format!("{url} does not answer as heaplens does ({cause})")).with_fix(
            "check the port and the path, or save five or more of the service's dumps in a directory and \
             give that",
        )
    })
}
