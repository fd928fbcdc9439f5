//! The flags of `heaplens run`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::monitor::At;

/// Which processes are profiled beside the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Children {
    /// No others
    None,
    /// Forked workers, until they call exec
    Forks,
    /// Also the programs that are started
    All,
}

/// What a program on glibc's malloc gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Malloc {
    /// jemalloc takes its place
    Jemalloc,
    /// It stays, so that RSS is what it is without heaplens
    Keep,
}

/// Run any dynamically linked program, and serve its heap
///
/// The program keeps the PID, the streams, the signals and the exit code. It is profiled through any `exec`, with
/// the workers that it forks. If it cannot be profiled, heaplens says why and runs it anyway.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  heaplens run -- redis-server --port 6380\n  heaplens run -o exit.svg -- ./batch input.csv"
)]
#[cfg_attr(not(jemalloc), allow(dead_code))]
pub(crate) struct Args {
    /// Where to serve, or `off` [default: HEAPLENS_LISTEN, or 127.0.0.1:9334]
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: Option<String>,

    /// Write the profile at exit: as .svg, .folded or .hprof by the name's ending, else as gzipped pprof
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,

    /// With -o: the heap at its highest, or that long before the exit, such as 10s
    #[arg(long, value_name = "peak|TIME", requires = "output", value_parser = |text: &str| At::parse(text).map(|at| (at, text.to_owned())))]
    pub(super) at: Option<(At, String)>,

    /// Which processes are profiled beside the first
    #[arg(long, value_enum, default_value = "forks")]
    pub(super) children: Children,

    /// What a program on glibc's malloc runs on. Any other allocator stays
    #[arg(long, value_enum, default_value = "jemalloc")]
    pub(super) allocator: Malloc,

    /// Be the helper of the process with this PID and channel key
    #[arg(long, hide = true, num_args = 2)]
    pub(super) helper_of: Vec<u64>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "helper_of", trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
}
