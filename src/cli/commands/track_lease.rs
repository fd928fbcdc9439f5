//! Starts tracking in such a way that it ends by itself if this command is killed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::cli::input::client::Client;
use crate::cli::input::url::Url;
use crate::cli::output::terminal;
use crate::error::Result;
use crate::http::wire::{Route, TrackingState};

/// So many in a row may be lost, less one.
pub(super) const RENEWALS_PER_LEASE: u32 = 6;

/// Whether the tracking that is on is this command's to stop.
pub(super) enum Claim {
    SomebodyElses,
    /// The service is too old for leases.
    Unleased,
    Leased {
        id: String,
        length: Duration,
        renewed: Cell<Instant>,
    },
}

impl Claim {
    /// If tracking is on already, this only checks that it has the sizes in `form`.
    pub(super) fn start(
        client: &Client,
        url: &Url,
        form: &[String],
        length: Duration,
        was_on: bool,
    ) -> Result<Self> {
        let url = url.join(Route::StartTracking);
        let leased = [form, &[format!("lease={}ms", length.as_millis())]].concat();
        let answer = client.submit(&url, leased.join("&").as_bytes())?;
        if answer.status == 400 {
            client.post(&url, form.join("&").as_bytes())?;
            if was_on {
                return Ok(Self::SomebodyElses);
            }
            terminal::hint("this service is older: if this command is killed, POST /tracking/stop yourself");
            return Ok(Self::Unleased);
        }
        let state = serde_json::from_slice::<TrackingState>(&answer.successful()?.bytes()?).ok();
        let leased = |id| Self::Leased { id, length, renewed: Cell::new(Instant::now()) };
        Ok(state.and_then(|state| state.lease_id).map_or(Self::SomebodyElses, leased))
    }

    /// A renewal that fails is made up for by the next one.
    pub(super) fn renew_if_due(&self, client: &Client, url: &Url) {
        if let Self::Leased { length, renewed, .. } = self
            && renewed.get().elapsed() >= *length / RENEWALS_PER_LEASE
        {
            let _ = self.still_holds(client, url);
            renewed.set(Instant::now());
        }
    }

    pub(super) fn stop(self, client: &Client, url: &Url) -> Result<()> {
        if self.still_holds(client, url)? {
            client.post(&url.join(Route::StopTracking), &[])?;
        } else if matches!(self, Self::SomebodyElses) {
            terminal::hint("tracking was already on, and stays on; POST /tracking/stop ends it");
        } else {
            terminal::hint("tracking was stopped or taken over meanwhile, and is left as it is");
        }
        Ok(())
    }

    fn still_holds(&self, client: &Client, url: &Url) -> Result<bool> {
        let Self::Leased { id, .. } = self else { return Ok(matches!(self, Self::Unleased)) };
        let answer = client.submit(&url.join(Route::StartTracking), format!("renew={id}").as_bytes())?;
        if answer.status == 409 { Ok(false) } else { answer.successful().map(|_| true) }
    }
}
