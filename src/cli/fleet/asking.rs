//! Asks all replicas at once, within bounds on connections, memory and time.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::kubectl::Proxy;
use super::replica::{Answer, Replica, count_replicas};
use crate::cli::input::client::Client;
use crate::cli::input::fetch::locate;
use crate::cli::input::url::Url;
use crate::cli::output::terminal;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::units::format_duration;

/// Well within the 256 descriptors that macOS allows, and what an API server lets one user have in flight.
const MAX_AT_ONCE: usize = 64;

pub(crate) struct Fleet {
    pub(super) replicas: Vec<Replica>,
    pub(super) client: Client,
    pub(super) timeout: Duration,
    /// It ends with the fleet.
    pub(super) _proxy: Option<Proxy>,
}

impl Fleet {
    /// Gets the URL that `route` gives for each replica, and has `read` keep what is wanted of the answer. The answers
    /// are in the replicas' order. `what` completes "asking 20 replicas for ...".
    pub(crate) fn ask<T: Send>(
        &self,
        what: &str,
        route: impl Fn(&Url) -> Result<Url> + Sync,
        read: impl Fn(&[u8]) -> Result<T> + Sync,
    ) -> Vec<Answer<'_, T>> {
        let count = self.replicas.len();
        let progress =
            terminal::progress(count as u64, format!("asking {} for {what}", count_replicas(count)));
        // A profile takes far more memory than its file, so only as many are read at once as there are cores.
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let turns: Vec<Mutex<()>> = (0..cores).map(|_| Mutex::default()).collect();
        let (next, answers) = (AtomicUsize::new(0), Mutex::new(Vec::with_capacity(count)));
        let work = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(replica) = self.replicas.get(index) else { return };
                let outcome = self.get(replica, &route).and_then(|body| {
                    let _turn = lock(&turns[index % cores]);
                    read(&body)
                });
                lock(&answers).push((index, Answer { replica, outcome }));
                progress.inc(1);
            }
        };
        thread::scope(|scope| {
            for _ in 1..count.min(MAX_AT_ONCE) {
                // With fewer threads it only takes longer.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        progress.finish_and_clear();
        let mut answers = std::mem::take(&mut *lock(&answers));
        answers.sort_by_key(|(index, _)| *index);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    fn get(&self, replica: &Replica, route: impl Fn(&Url) -> Result<Url>) -> Result<Vec<u8>> {
        let (url, deadline) = (replica.address.clone()?, Instant::now() + self.timeout);
        let client = self.client.clone().with_deadline(deadline);
        let get = |url: &Url| {
            let response = client.open(&route(url)?)?;
            if replica.pod.is_some() && response.status == 401 {
                return Err(Error::unavailable(
                    "it wants a token, which the API server's proxy cannot pass on",
                )
                .with_fix("give the pods' own URLs with --token-file, from inside the cluster"));
            }
            response.successful()?.bytes()
        };
        locate(&client, &url, get).map(|(_, body)| body).map_err(|error| {
            if Instant::now() >= deadline {
                return Error::unavailable(format!("no answer in {}", format_duration(self.timeout)))
                    .with_fix("give it longer with --timeout");
            }
            // The row says which replica it is, and a pod's URL here is only that of the proxy.
            Error { cause: error.cause.replace(&url.join_path("").to_string(), "").into(), ..error }
        })
    }
}
