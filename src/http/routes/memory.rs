//! Where the memory is.

use super::Call;
use crate::error::Result;
use crate::http::App;
use crate::http::reply::Reply;

pub(super) fn memory(app: &App, _call: &Call) -> Result<Reply> {
    Reply::json(&app.profiler().memory_in_detail()?)
}
