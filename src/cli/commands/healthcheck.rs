//! `heaplens healthcheck`, for an image that has no curl.

use std::process::ExitCode;
use std::time::Duration;

use crate::cli::input::client::Client;
use crate::cli::input::url::Url;
use crate::cli::listen::{self, reachable};
use crate::error::Result;
use crate::http::Listen;
use crate::http::wire::Route;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Succeed if the server on this machine answers
#[derive(clap::Args)]
pub(super) struct Args {
    /// Where it listens [default: HEAPLENS_LISTEN, or else 127.0.0.1:9334]
    #[arg(value_name = "ADDR")]
    address: Option<String>,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    // A service whose profiling was switched off is healthy.
    let Listen::On(addresses) = listen::choose(args.address.as_deref())? else {
        return Ok(ExitCode::SUCCESS);
    };
    let client = Client::anonymous().with_timeout(TIMEOUT);
    let mut outcome = Ok(ExitCode::FAILURE);
    for address in addresses {
        let url = Url::parse_argument(&format!("http://{}", reachable(address)))?.join(Route::Health);
        outcome = client.get(&url).map(|_| ExitCode::SUCCESS);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
