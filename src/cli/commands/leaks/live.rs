//! Asks a running service for its verdict.

use std::time::SystemTime;

use serde::de::DeserializeOwned;

use super::Args;
use super::evidence::Evidence;
use crate::analysis::leaks::LeakReport;
use crate::analysis::timeline::Timeline;
use crate::cli::input::client::Client;
use crate::cli::input::fetch::locate;
use crate::cli::input::scan;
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
    let (url, leaks) = locate(&client, url, |url| verdict(&client, url, args))?;
    let base = url.join_path("");
    let mut next: Vec<String> = ["leaks", &base.to_string(), "-o", "report.html"].map(str::to_owned).into();
    next.extend(args.holders.then(|| "--holders".to_owned()));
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

fn verdict(client: &Client, service: &Url, args: &Args) -> Result<LeakReport> {
    let url = args.skip.added_to(service.join(Route::Leaks));
    if !args.holders {
        return get_json(client, &url);
    }
    let url = url.with_default("holders", "true");
    parse_json(&scan::get(&scan::client(&args.access.token)?, &url)?, &url)
}

fn timeline(client: &Client, url: &Url) -> Result<Timeline> {
    let response = client.open(url)?;
    if response.status == 404 {
        return Err(
            Error::unavailable("the service runs an older heaplens").with_fix("upgrade it to get one")
        );
    }
    Some(parse_json(&response.successful()?.bytes()?, url)?).filter(is_sound).ok_or_else(|| {
        Error::invalid_data("the service's timeline is damaged").with_fix("check the port and the path")
    })
}

/// Whether it keeps the invariants on which the page relies.
fn is_sound(timeline: &Timeline) -> bool {
    let Timeline { sites, functions, frames, rows, snapshots, peak, .. } = timeline;
    let mut moments = snapshots.iter().chain(peak.as_ref().map(|peak| &peak.heap));
    frames
        .iter()
        .enumerate()
        .all(|(own, &(caller, function))| caller < Some(own) && function < functions.len())
        && rows.iter().all(|&(frame, site)| frame < frames.len() && site < Some(sites.len()))
        && moments.all(|moment| moment.bytes.len() == rows.len())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::history::History;
    use crate::analysis::timeline::{MAX_BYTES, Sources};
    use crate::profile::Profile;

    #[test]
    fn a_timeline_with_a_circle_or_an_index_out_of_range_is_refused() {
        let mut history = History::default();
        history.record(0.0, &Profile::of_stacks(&[("shop::run;shop::keep", 1)]), None);
        let sound = Sources::new(&history).timeline(None, MAX_BYTES).unwrap();
        assert!(is_sound(&sound));
        let damages: [fn(&mut Timeline); 5] = [
            |timeline| timeline.frames[0].0 = Some(1),
            |timeline| timeline.functions.clear(),
            |timeline| timeline.rows[0].0 = 2,
            |timeline| timeline.sites.clear(),
            |timeline| timeline.snapshots[0].bytes.push(1),
        ];
        for damage in damages {
            let mut timeline = sound.clone();
            damage(&mut timeline);
            assert!(!is_sound(&timeline));
        }
    }
}
