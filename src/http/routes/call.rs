//! What a route's handler is given, and the kinds of handler.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::http::App;
use crate::http::params::Params;
use crate::http::reply::Reply;

/// The most that `seconds` may be.
pub(super) const MAX_RECORDING: Duration = Duration::from_secs(300);

pub(in crate::http) struct Call {
    pub(in crate::http) params: Params,
    pub(in crate::http) upload: Option<Vec<u8>>,
}

/// Says where a route's work is done.
#[derive(Clone, Copy)]
pub(in crate::http) enum Handler {
    /// On the HTTP thread, so it must not block.
    Inline(fn(&App, &Call) -> Result<Reply>),
    /// On the status thread. It may read files, and must not take a profile or wait for one.
    Status(fn(&App, &Call) -> Result<Reply>),
    /// On the work thread, in its turn.
    Work(fn(&App, &Call) -> Result<Reply>),
    /// It lets time pass, and queues its own work.
    Timed(fn(Arc<App>, Call) -> FutureReply),
}

pub(super) type FutureReply = Pin<Box<dyn Future<Output = Result<Reply>> + Send>>;
