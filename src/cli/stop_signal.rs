//! Ctrl-C and SIGTERM, for a command that has something to finish first. PID 1 would otherwise ignore them.

use std::io;
use std::thread::{self, JoinHandle};

use crate::error::{Error, Result};

pub(super) struct StopSignal(JoinHandle<()>);

impl StopSignal {
    /// The signals are caught from the moment this returns.
    pub(super) fn catch() -> Result<Self> {
        let catch = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
            let signal = {
                let _inside = runtime.enter();
                first_signal()?
            };
            thread::Builder::new().name("signals".to_owned()).spawn(move || runtime.block_on(signal))
        };
        catch().map(Self).map_err(|cause| Error::io("handle signals", &cause))
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.0.is_finished()
    }

    pub(super) fn wait(self) {
        let _ = self.0.join();
    }
}

#[cfg(unix)]
fn first_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn first_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
