//! The flags of `heaplens attach`.

use std::path::PathBuf;
use std::time::Duration;

use crate::cli::commands::view_args::SkipArgs;
use crate::units::parse_duration;

/// Profile a process that is already running, without a restart
///
/// Only the blocks that it allocates from now on are seen. This stays in the foreground and serves the routes. When
/// it ends, it prints the verdict, and the process runs on.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  heaplens attach 4242 --for 2m\n  heaplens attach 4242 --for 5m -o heap.svg"
)]
#[cfg_attr(not(all(jemalloc, target_arch = "x86_64")), allow(dead_code))]
pub(crate) struct Args {
    /// The ID of the process
    pub(super) pid: u32,

    /// Where to serve, or `off` [default: HEAPLENS_LISTEN, or 127.0.0.1:9334]
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: Option<String>,

    /// End after this long, such as 5m [default: at Ctrl-C]
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
    pub(super) duration: Option<Duration>,

    /// Write the profile at the end: as .svg, .folded or .hprof by the name's ending, else as gzipped pprof
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,

    #[command(flatten)]
    pub(super) skip: SkipArgs,

    /// Attach though the process has a seccomp filter that cannot be read, as a container's default one
    #[arg(long)]
    pub(super) trust_seccomp: bool,
}
