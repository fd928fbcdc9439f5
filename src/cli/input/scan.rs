//! Asks a service for something that takes a scan of its heap.

use std::time::Duration;

use super::client::{Client, TokenArgs};
use super::url::Url;
use crate::cli::output::terminal;
use crate::error::{Error, Result};

/// The wait for a turn, the scan's deadline and the naming, with room to spare.
const SCAN_TIMEOUT: Duration = Duration::from_secs(360);

/// A scan that gave up is not asked for again, since each try may cost the service minutes.
pub(crate) fn client(token: &TokenArgs) -> Result<Client> {
    Ok(token.client()?.with_timeout(SCAN_TIMEOUT).without_retries())
}

pub(crate) fn get(client: &Client, url: &Url) -> Result<Vec<u8>> {
    terminal::spin_while("scanning the heap", || client.get(url)).map_err(|error| {
        // A newer service that is asked at a wrong path lists the route.
        let lacks_route =
            error.cause.contains("there is no such route") && !error.cause.contains(" /holders");
        if lacks_route || error.cause.contains("there is no parameter \"holders\"") {
            Error::unavailable(format!(
                "{} runs an older heaplens, which cannot find holders",
                url.join_path("")
            ))
            .with_fix("upgrade it")
        } else {
            error
        }
    })
}
