//! `heaplens diff`.

mod changes;
mod gate;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use self::changes::Changes;
use super::site_args::SiteArgs;
use super::view_args::{StyleArgs, ViewArgs};
use crate::cli::input::loader::{SourceArgs, url_of};
use crate::cli::output::{Output, terminal};
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::render::flamegraph::Style;
use crate::units::{format_duration, parse_duration, parse_size};

const EXAMPLES: &str = "\
Examples:
  heaplens diff http://127.0.0.1:9334 --wait 60s -o growth.svg
  heaplens diff monday.pb.gz http://127.0.0.1:9334
  heaplens diff v1.pb.gz v2.pb.gz --fail-above 10Mi
  heaplens diff v1.heap v2.heap --binary v1/app --binary v2/app -o diff.svg";

/// Show what grew and what was released between two profiles
///
/// Stacks are matched by function, so the two may come from different runs or builds. A change
/// that sampling alone could explain is marked as noise.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The earlier profile: a file, `-` for standard input, or a service's URL
    before: PathBuf,
    /// The later profile
    #[arg(required_unless_present = "wait", conflicts_with = "wait")]
    after: Option<PathBuf>,
    /// Take both profiles from the URL, this long apart
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Also draw the change, as an SVG. With `-`, the table goes to standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 1 if the total grew by more than this, such as 10Mi, and by more than sampling could explain
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    fail_above: Option<u64>,
    #[command(flatten)]
    table: SiteArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    style: StyleArgs,
    #[command(flatten)]
    access: SourceArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let sources = [&args.before, args.after.as_ref().unwrap_or(&args.before)];
    let output = args.output.as_ref().map(|path| args.access.output(path, &sources)).transpose()?;
    let is_piped = output.as_ref().is_some_and(Output::is_stdout);
    if is_piped && args.table.json {
        return Err(
            Error::invalid_option("--json and `-o -` both need standard output").with_fix("give -o a file")
        );
    }
    let [before, after] = args.load(sources, output.as_ref())?;
    let mut change = Profile::diff(&before, &after)?;
    args.doubt(&before, &after).into_iter().for_each(|note| change.note(note));
    let view = args.view.view(change)?;
    args.fail_above.map_or(Ok(()), |_| gate::check_metric(view.metric()))?;
    let blind_spot = gate::blind_spot(&before, &after, args.wait.is_some());
    if let Some(output) = &output {
        output.write(args.style.renderer.draw(&view, &Style { is_change: true, ..args.style.style() })?)?;
    }

    let changes = Changes::new([before, after], &view, &args.view.options(), &args.table)?;
    if args.table.json {
        terminal::print_json(&changes.report())?;
    } else if is_piped {
        // With standard error closed there is nobody to tell.
        let _ = io::stderr().write_all(changes.text(false).as_bytes());
    } else {
        terminal::print(changes.text(terminal::has_colour()))?;
        if output.is_none() {
            terminal::hint("to draw the stacks behind this, add -o diff.svg");
        }
    }
    Ok(args
        .fail_above
        .map_or(ExitCode::SUCCESS, |limit| gate::judge(limit, changes.total, view.metric(), blind_spot)))
}

impl Args {
    fn load(&self, [first, second]: [&PathBuf; 2], output: Option<&Output>) -> Result<[Profile; 2]> {
        if self.wait.is_some() && url_of(first)?.is_none() {
            return Err(Error::invalid_option("--wait needs a service's URL, such as http://127.0.0.1:9334")
                .with_fix(format!("to compare {}, name a second profile", first.display())));
        }
        if first == Path::new("-") && second == first {
            return Err(Error::invalid_option("standard input holds one profile")
                .with_fix("save the other to a file"));
        }
        let options = self.view.options();
        let mut loader = self.access.loader(&options)?;
        let before = loader.load(first)?;
        if let Some(wait) = self.wait {
            // A wrong --metric is better told now than after the wait.
            before.choose_metric(options.metric.as_deref())?;
            terminal::wait(wait, "for the second profile");
        }
        let after = loader.load(second)?;
        loader.finish(output)?;
        Ok([before, after])
    }

    /// Why the change may not mean what it seems to.
    fn doubt(&self, before: &Profile, after: &Profile) -> Option<String> {
        if self.wait.is_some() && before.is_same_process(after) == Some(false) {
            return Some(
                "The two profiles are of different processes: the service restarted, or the URL leads to several. \
                 Run this again, against one pod."
                    .to_owned(),
            );
        }
        let lead = before.time?.duration_since(after.time?).ok().filter(|lead| !lead.is_zero())?;
        Some(format!(
            "The first profile was taken {} after the second, so growth shows as release. Name the earlier one first.",
            format_duration(lead)
        ))
    }
}
