//! The embedded server's routes, over the program's heap.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::Config;
use crate::capture::Profiler;
use crate::cli::serve::reachable;
use crate::config::Listen;
use crate::error::Result;

/// When a program is restarted at once, the helper of its last run may hold the port for a moment more.
const RETRIES: usize = 15;
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Only a bad flag is an error here. A bad variable is the helper's to report, and the program still runs.
pub(super) fn is_wanted(flag: Option<&str>) -> Result<bool> {
    match Listen::of_command(flag) {
        Err(error) if flag.is_some() => Err(error),
        listen => Ok(!matches!(listen, Ok(Listen::Off))),
    }
}

/// Gives the address to open, unless listening is off.
pub(super) fn start(flag: Option<&str>, profiler: Arc<Profiler>) -> Result<Option<SocketAddr>> {
    let listen = Listen::of_command(flag)?;
    let mut attempts = (0..RETRIES).map(|_| listen.bind().inspect_err(|_| thread::sleep(RETRY_DELAY)));
    let Some(socket) = attempts.find(Result::is_ok).unwrap_or_else(|| listen.bind())? else {
        return Ok(None);
    };
    Ok(Some(reachable(Config::new().serve_profiler(profiler, socket)?.local_addr())))
}
