//! `heaplens serve`.

use std::process::ExitCode;

use tracing_subscriber::layer::SubscriberExt;

use crate::cli::demo;
use crate::cli::listen::{self, reachable};
use crate::cli::output::terminal;
use crate::cli::stop_signal::StopSignal;
use crate::error::{Error, Result};
use crate::http::Listen;
use crate::{Config, SpanLayer, units};

/// Serve the routes for this very process, to try them out
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heaplens serve --demo
  heaplens serve --demo --listen :9334

To profile your own program, embed the library or use `heaplens run`.")]
pub(super) struct Args {
    /// Also run a small service with a cache, short-lived buffers and one leak
    #[arg(long)]
    demo: bool,
    /// Where to listen [default: HEAPLENS_LISTEN, or else 127.0.0.1:9334]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// What the demo leaks each second
    #[arg(long, hide = true, default_value = "1MiB", value_parser = units::parse_size)]
    leak_rate: u64,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let listen = listen::choose(args.listen.as_deref())?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("shop")
        .enable_all()
        .build();
    let runtime = runtime.map_err(|cause| Error::io("start a runtime", &cause))?;
    // Before the URL is out, since whoever reads it may signal at once.
    let told_to_stop = StopSignal::catch()?;
    terminal::show_log();
    let server = Config::new().serve_this_process(Ok(listen.clone()))?;
    if args.demo {
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(SpanLayer));
        runtime.spawn(demo::run(args.leak_rate));
    }
    if listen == Listen::Off {
        terminal::hint("listening is off, so nothing is served");
    } else {
        terminal::print(format!("http://{}\n", reachable(server.local_addr())))?;
        terminal::hint(&format!(
            "listening on {}; open that URL, or its /flamegraph. Ctrl-C stops",
            server.local_addr()
        ));
    }
    told_to_stop.wait();
    server.shutdown();
    Ok(ExitCode::SUCCESS)
}
