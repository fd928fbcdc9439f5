//! Where the program's profiles go while it runs: to the routes, and to the dump directory.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::cli::listen::{self, reachable};
use crate::config::{Config, dump_dir_variable};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::http::Listen;
use crate::monitor::{Jobs, Monitor};

/// When a program is restarted at once, the helper of its last run may hold the port for a moment more.
const RETRIES: usize = 15;
const RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Outlets {
    /// Each completes the sentence "profiling the process ...".
    pub(super) opened: Vec<String>,
    /// Why the routes are not served, though they were asked for.
    pub(super) failure: Option<Error>,
    /// What `/status` would say of the dump directory, if there is no `/status`.
    pub(super) findings: Vec<Finding>,
    pub(super) jobs: Option<Jobs>,
}

/// Only a bad flag is an error here. A bad variable is the helper's to report, and the program still runs.
pub(super) fn are_wanted(listen_flag: Option<&str>) -> Result<bool> {
    match listen::choose(listen_flag) {
        Err(error) if listen_flag.is_some() => Err(error),
        // The flag only closes the port. The variable is how a deployment switches all of heaplens off.
        Ok(Listen::Off) => Ok(listen_flag.is_some() && dump_dir_variable().is_some()),
        _ => Ok(true),
    }
}

pub(super) fn open(listen_flag: Option<&str>, config: &Config, monitor: &Arc<Monitor>) -> Outlets {
    let jobs = match config.start_jobs(monitor) {
        Ok(jobs) => jobs,
        Err(error) => return Outlets { failure: Some(error), ..Outlets::default() },
    };
    let saving = dump_dir_variable().map(|dir| format!("into {} near the memory limit", dir.display()));
    let socket = listen::choose(listen_flag).and_then(|listen| bind_with_retries(&listen));
    let is_off = matches!(socket, Ok(None));
    match config.serve_jobs(monitor, jobs.clone(), socket) {
        Ok(server) if !is_off => Outlets {
            opened: vec![format!("at http://{}/", reachable(server.local_addr()))],
            jobs: Some(jobs),
            ..Outlets::default()
        },
        unserved => Outlets {
            opened: Vec::from_iter(saving),
            failure: unserved.err(),
            findings: jobs.findings(),
            jobs: Some(jobs),
        },
    }
}

fn bind_with_retries(listen: &Listen) -> Result<Option<TcpListener>> {
    let mut attempts = (0..RETRIES).map(|_| listen.bind().inspect_err(|_| thread::sleep(RETRY_DELAY)));
    attempts.find(Result::is_ok).unwrap_or_else(|| listen.bind())
}
