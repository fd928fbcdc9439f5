//! `heaplens convert`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use super::at_args::AtArgs;
use super::view_args::ViewArgs;
use crate::cli::input::loader::SourceArgs;
use crate::error::{Error, Result};
use crate::format::{folded, pprof};

const EXAMPLES: &str = "\
Examples:
  heaplens convert app.heap --to pprof -o heap.pb.gz    keep it with its names, so it needs no binary
  heaplens convert http://127.0.0.1:9334 --to folded | flamegraph.pl > heap.svg";

/// Write a profile, with its names, in a format that other tools read
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A dump, pprof or folded stacks: a file, `-` for standard input, or a service's URL
    source: PathBuf,
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    /// Where it goes; `-` is standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    moment: AtArgs,
    #[command(flatten)]
    access: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One stack a line, with one metric, for flamegraph.pl, inferno and speedscope
    Folded,
    /// Gzipped, with every metric, for `go tool pprof`, Pyroscope and Parca
    Pprof,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let output = args.access.output(&args.output, &[&args.source])?;
    if args.to == Format::Pprof && output.is_stdout() && io::stdout().is_terminal() {
        return Err(
            Error::invalid_option("pprof is binary, and this is a terminal").with_fix("add -o heap.pb.gz")
        );
    }
    let mut view = args.view.view(args.moment.load(
        &args.access,
        &args.source,
        &args.view.options(),
        Some(&output),
    )?)?;
    match args.to {
        Format::Folded => output.write_with(|out| folded::write_to(&view, false, out))?,
        Format::Pprof => {
            view.profile.default_metric = Some(view.metric().name.clone());
            output.write(pprof::write(&view.profile))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
