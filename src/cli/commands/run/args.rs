//! The flags of `heaplens run`.

use std::ffi::OsString;
use std::path::PathBuf;

/// Run any dynamically linked program on profiling jemalloc, and serve its heap
///
/// The program keeps the PID, the streams, the signals and the exit code. That one process is profiled,
/// through any `exec`; its children are not. If it cannot be profiled, heaplens says why and runs it anyway.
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

    /// Be the helper of the process with this PID and channel key
    #[arg(long, hide = true, num_args = 2)]
    pub(super) helper_of: Vec<u64>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "helper_of", trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
}
