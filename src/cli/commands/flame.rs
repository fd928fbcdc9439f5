//! `heaplens flame`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use super::at_args::AtArgs;
use super::view_args::{StyleArgs, ViewArgs};
use crate::cli::input::loader::SourceArgs;
use crate::cli::output::Output;
use crate::error::Result;

const EXAMPLES: &str = "\
Examples:
  heaplens flame http://127.0.0.1:9334 -o heap.svg
  heaplens flame jeprof.1234.0.f.heap --binary ./server -o heap.svg
  heaplens flame app.heap --sysroot unpacked-image/ --focus cache --reverse > heap.svg";

/// Draw a flamegraph, as one SVG file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A dump, pprof or folded stacks: a file, `-` for standard input, or a service's URL
    source: PathBuf,
    /// Where the SVG goes [default: standard output, or at a terminal, a new flamegraph.svg]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    moment: AtArgs,
    #[command(flatten)]
    style: StyleArgs,
    #[command(flatten)]
    access: SourceArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let output = match &args.output {
        Some(path) => args.access.output(path, &[&args.source])?,
        None if io::stdout().is_terminal() => Output::new_file("flamegraph", "svg")?,
        None => Output::Stdout,
    };
    let view = args.view.view(args.moment.load(
        &args.access,
        &args.source,
        &args.view.options(),
        Some(&output),
    )?)?;
    let mut style = args.style.style();
    style.title = style.title.or(args.moment.at.map(|at| at.title().to_owned()));
    output.write(args.style.renderer.draw(&view, &style)?)?;
    Ok(ExitCode::SUCCESS)
}
