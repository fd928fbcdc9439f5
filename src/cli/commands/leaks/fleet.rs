//! `heaplens leaks` for many replicas.

use std::process::ExitCode;

use super::args::Args;
use super::{fleet_page, fleet_text};
use crate::analysis::leaks::Verdict;
use crate::analysis::ranking::SiteOptions;
use crate::cli::fleet::sites::FleetSites;
use crate::cli::fleet::verdicts::FleetVerdict;
use crate::cli::fleet::{self, Replica};
use crate::cli::input::url::Url;
use crate::cli::output::{Output, terminal};
use crate::error::{Error, Result};
use crate::http::wire::Route;

pub(super) fn run(args: &Args, output: Option<Output>, saves_json: bool) -> Result<ExitCode> {
    if args.holders {
        return Err(Error::invalid_option("--holders would have every replica scan its heap at once")
            .with_fix("find one that leaks without it, and then give that one's URL alone"));
    }
    let fleet = args.fleet.find(&args.sources, &args.access)?;
    let route = |url: &Url| Ok(args.skip.added_to(url.join(Route::Leaks)));
    let merged = FleetVerdict::merge(fleet.ask("a verdict", route, |body| {
        serde_json::from_slice(body).map_err(|cause| {
            Error::invalid_data(format!("it does not answer as heaplens does ({cause})"))
                .with_fix("check the port and the path")
        })
    }));

    fleet::warn(&merged.notes);
    if args.json {
        terminal::print_json(&merged)?;
    } else if !output.as_ref().is_some_and(Output::is_stdout) {
        terminal::print(fleet_text::render(&merged, terminal::has_colour()))?;
    }
    fleet::check_any_answered(&merged.replicas)?;
    match output {
        Some(output) if saves_json => {
            output.write_with(|out| Ok(serde_json::to_writer_pretty(out, &merged)?))?
        }
        Some(output) => {
            let whole_heap = |url: &Url| Ok(url.join_path(""));
            let heaps = FleetSites::ask(&fleet, whole_heap, &args.view_options(), &SiteOptions::default());
            output.write(fleet_page::render(&merged, &heaps))?;
        }
        None => {}
    }
    if !args.json && merged.verdict == Verdict::Leak {
        merged.most_urgent_first().iter().take(1).for_each(|answer| suggest_next(answer.replica, args));
    }
    if args.fail_on_leak && merged.verdict == Verdict::TooEarly {
        terminal::hint("--fail-on-leak fails, because a leak cannot be ruled out in every replica");
    }
    Ok(if args.fail_on_leak && merged.verdict != Verdict::None {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn suggest_next(replica: &Replica, args: &Args) {
    let command =
        |words: Vec<String>| words.iter().map(|it| terminal::shell_word(it)).collect::<Vec<_>>().join(" ");
    let url = replica.pod.as_ref().map_or(replica.url.clone(), |pod| format!("127.0.0.1:{}", pod.port));
    let leaks =
        ["heaplens", "leaks", &url, "--holders"].map(str::to_owned).into_iter().chain(args.skip.words());
    let forward = replica.pod.as_ref().map(|pod| {
        let words = ["kubectl", "port-forward", "-n", &pod.namespace, &pod.name, &pod.port.to_string()];
        format!("{}, and beside it: ", command(words.map(str::to_owned).into()))
    });
    terminal::hint(&format!("next: {}{}", forward.unwrap_or_default(), command(leaks.collect())));
}
