//! The latest errors in this process, for `/status`.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Instant;

use super::wire::RecentError;
use crate::sync::lock;

const MAX_KEPT: usize = 10;
const MAX_MESSAGE_BYTES: usize = 400;

static LATEST: Mutex<VecDeque<(Instant, String)>> = Mutex::new(VecDeque::new());

pub(crate) fn record(error: impl std::fmt::Display) {
    let message: String = error.to_string().chars().take(MAX_MESSAGE_BYTES).collect();
    let mut latest = lock(&LATEST);
    latest.retain(|(_, earlier)| *earlier != message);
    latest.push_front((Instant::now(), message));
    latest.truncate(MAX_KEPT);
}

/// Newest first.
pub(super) fn latest() -> Vec<RecentError> {
    let error = |(at, message): &(Instant, String)| RecentError {
        seconds_ago: at.elapsed().as_secs(),
        message: message.clone(),
    };
    lock(&LATEST).iter().map(error).collect()
}
