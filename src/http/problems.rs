//! The latest errors in this process, for `/status`.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Instant;

use serde::Serialize;

use crate::capture::lock;

const MAX_KEPT: usize = 10;
const MAX_MESSAGE_BYTES: usize = 400;

static LATEST: Mutex<VecDeque<(Instant, String)>> = Mutex::new(VecDeque::new());

#[derive(Serialize)]
pub(super) struct Problem {
    seconds_ago: u64,
    message: String,
}

pub(crate) fn record(problem: impl std::fmt::Display) {
    let message: String = problem.to_string().chars().take(MAX_MESSAGE_BYTES).collect();
    let mut latest = lock(&LATEST);
    latest.retain(|(_, earlier)| *earlier != message);
    latest.push_front((Instant::now(), message));
    latest.truncate(MAX_KEPT);
}

/// Newest first.
pub(super) fn latest() -> Vec<Problem> {
    let problem = |(at, message): &(Instant, String)| Problem {
        seconds_ago: at.elapsed().as_secs(),
        message: message.clone(),
    };
    lock(&LATEST).iter().map(problem).collect()
}
