//! Asks a running service for its verdict.

use std::time::SystemTime;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Args, Evidence};
use crate::analysis::leaks::LeakReport;
use crate::capture::Finding;
use crate::cli::client::Client;
use crate::cli::service::locate;
use crate::cli::terminal;
use crate::cli::url::Url;
use crate::error::{Error, Result};
use crate::profile::ViewOptions;
use crate::render::report::Warning;

#[derive(Deserialize)]
struct Status {
    findings: Vec<Finding>,
}

/// Only the verdict must be had. A page does without whatever else the service cannot give.
pub(super) fn ask(url: &Url, args: &Args, is_for_a_page: bool) -> Result<Evidence> {
    let Args { access, skip, .. } = args;
    let client = access.token.client()?;
    let (url, leaks) =
        locate(&client, url, |url| get_json::<LeakReport>(&client, &skip.added_to(url.join("/leaks"))))?;
    let base = url.join("");
    let next = ["leaks", &base.to_string(), "-o", "report.html"].map(str::to_owned).into();
    let mut evidence = Evidence {
        subject: base.to_string(),
        time: SystemTime::now(),
        leaks,
        memory: None,
        heap: None,
        warnings: Vec::new(),
        next,
    };
    if is_for_a_page {
        let warnings = &mut evidence.warnings;
        if let Some(Status { findings }) =
            or_warn(get_json(&client, &base.join("/status")), "self-check", warnings)
        {
            warnings.extend(findings.into_iter().filter_map(Finding::into_warning));
        }
        evidence.memory = or_warn(get_json(&client, &base.join("/memory")), "memory breakdown", warnings);
        let heap = access.loader(&ViewOptions::default())?.load(base.join("/flamegraph").in_full());
        evidence.heap = or_warn(heap, "flamegraph", warnings);
    }
    Ok(evidence)
}

fn or_warn<T>(outcome: Result<T>, part: &str, warnings: &mut Vec<Warning>) -> Option<T> {
    let warn = |error: Error| {
        terminal::warn(&format!("the page has no {part}: {error}"));
        warnings.push(Warning::missing(part, &error));
    };
    outcome.map_err(warn).ok()
}

fn get_json<T: DeserializeOwned>(client: &Client, url: &Url) -> Result<T> {
    serde_json::from_slice(&client.get(url)?).map_err(|cause| {
        Error::invalid_data(format!(
            "{url} does not answer as heaplens does ({cause}); check the port and the path, or save five or more \
             of the service's dumps in a directory and give that"
        ))
    })
}
