//! The thread that speaks HTTP. It has a runtime of its own, so that the application's is never used.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;

use crate::error::{Error, Result};
use crate::sync::lock;
use crate::target::spawn_own_thread;

/// Dropping it leaves the thread running.
#[derive(Debug)]
pub(super) struct Engine {
    pub(super) runtime: Handle,
    stop: Arc<Notify>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Engine {
    pub(super) fn start() -> Result<Self> {
        let stop = Arc::new(Notify::new());
        let (stopped, (started, start)) = (stop.clone(), mpsc::channel());
        // The runtime lives and dies on its thread: dropping one inside another runtime panics.
        let thread = spawn_own_thread("heaplens-http", move || {
            let runtime = Builder::new_current_thread().enable_io().enable_time().build();
            let handle = runtime.as_ref().map(|runtime| runtime.handle().clone());
            let _ = started.send(handle.map_err(|cause| Error::io("start the server", cause)));
            runtime.iter().for_each(|runtime| runtime.block_on(stopped.notified()));
        })?;
        let runtime =
            start.recv().map_err(|_| Error::unavailable("the server's thread ended at its start"))??;
        Ok(Self { runtime, stop, thread: Mutex::new(Some(thread)) })
    }

    pub(super) fn stop(&self) {
        self.stop.notify_one();
    }

    /// Returns once every socket is closed, which does not wait for work in progress.
    pub(super) fn stop_and_wait(&self) {
        self.stop();
        if let Some(thread) = lock(&self.thread).take() {
            let _ = thread.join();
        }
    }
}
