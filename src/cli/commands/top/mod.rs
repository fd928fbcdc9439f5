//! `heaplens top`.

mod fleet;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use self::report::Ranking;
use super::at_args::AtArgs;
use super::site_args::SiteArgs;
use super::view_args::ViewArgs;
use crate::analysis::ranking::{Amount, RankedSite};
use crate::cli::fleet::FleetArgs;
use crate::cli::fleet::sites::FleetSites;
use crate::cli::input::loader::SourceArgs;
use crate::cli::output::terminal;
use crate::error::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  heaplens top http://127.0.0.1:9334
  heaplens top http://127.0.0.1:9334 --at peak
  heaplens top --pods shop/app=cart
  heaplens top app.heap --binary target/release/app --lines
  heaplens top redis.heap --skip '^_?sds'
  heaplens top heap.pb.gz --metric inuse_objects --json";

/// List the functions that hold the most memory
///
/// Each stack is credited to its innermost frame in your own code. A margin is the 95% interval
/// that sampling leaves.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A dump, pprof or folded stacks: a file, `-` for standard input, or a service's URL. Several URLs are added up
    #[arg(required_unless_present = "pods", value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    table: SiteArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    moment: AtArgs,
    #[command(flatten)]
    access: SourceArgs,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let options = args.view.options();
    let site_options = args.table.options(&options);
    if args.fleet.is_meant(&args.sources)? {
        args.moment.at.map_or(Ok(()), |at| at.check(&options))?;
        let replicas = args.fleet.find(&args.sources, &args.access)?;
        let heaps = FleetSites::ask(&replicas, |url| args.moment.added_to(url), &options, &site_options);
        return fleet::print(&heaps, &args.table, options.group_by).map(|()| ExitCode::SUCCESS);
    }
    let [source] = &args.sources[..] else {
        return Err(Error::invalid_option("only services are added up, and these are files")
            .with_fix("give one file, or compare two with `heaplens diff`"));
    };
    let view = args.view.view(args.moment.load(&args.access, source, &options, None)?)?;
    let sites = RankedSite::all(&view, None, &site_options);
    let ranking = Ranking::new(view.metric(), &sites, &view.profile.notes);
    if args.table.json {
        terminal::print_json(&ranking.report(&args.table))?;
    } else {
        let has_margin = Amount::of(&sites).margin().is_some();
        let period = view.profile.period.as_ref().filter(|period| period.value > 1 && has_margin);
        let source =
            period.map(|it| format!("estimated from one sample every {}", it.metric.format(it.value)));
        terminal::print(ranking.summary(source.as_deref()) + &ranking.table(&args.table, options.group_by))?;
    }
    Ok(ExitCode::SUCCESS)
}
