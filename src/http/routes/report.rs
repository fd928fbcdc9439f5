//! The report page.

use super::{App, Call, Reply, Result, TEXT};

pub(super) fn page(_app: &App, _call: &Call) -> Result<Reply> {
    Ok(Reply::new(TEXT, super::ROUTES.iter().flat_map(|route| [route.path, "\n"]).collect::<String>()))
}
