//! `--at`, which asks a service for its heap at an earlier moment.

use std::path::Path;

use crate::cli::input::fetch::locate;
use crate::cli::input::loader::{SourceArgs, url_of};
use crate::cli::input::url::Url;
use crate::cli::output::Output;
use crate::error::{Error, Result};
use crate::http::wire::Route;
use crate::monitor::At;
use crate::profile::{Profile, ViewOptions};

/// Services that are already deployed say this, however today's refusal is worded.
const REFUSAL_OF_OLDER_SERVICE: &str = "there is no parameter \"at\"";

#[derive(clap::Args)]
#[command(next_help_heading = "What to show")]
pub(super) struct AtArgs {
    /// For a service: its heap at the highest point, or that long ago, such as 10m
    #[arg(long, value_name = "peak|TIME", value_parser = At::parse)]
    pub(super) at: Option<At>,
}

impl AtArgs {
    /// `url`, at the moment that is asked for.
    pub(super) fn added_to(&self, url: &Url) -> Result<Url> {
        self.at.map_or(Ok(url.clone()), |at| url_at(url, at))
    }

    /// As [`SourceArgs::load_one`], at the moment that is asked for.
    pub(super) fn load(
        &self,
        access: &SourceArgs,
        source: &Path,
        view: &ViewOptions,
        output: Option<&Output>,
    ) -> Result<Profile> {
        let Some(at) = self.at else { return access.load_one(source, view, output) };
        at.check(view)?;
        let Some(url) = url_of(source)? else {
            return Err(Error::invalid_option(
                "--at needs a service's URL, since a file holds only one moment",
            )
            .with_fix("leave --at out, or see a series of dumps with `heaplens leaks DIR -o report.html`"));
        };
        let load = |url: &Url| access.load_one(Path::new(&url_at(url, at)?.in_full()), view, output);
        locate(&access.token.client()?, &url, load).map(|(_, profile)| profile).map_err(|error| {
            if !error.cause.contains(REFUSAL_OF_OLDER_SERVICE) {
                return error;
            }
            Error::unavailable(format!("{url} runs an older heaplens, which does not know --at"))
                .with_fix("upgrade the service, or see what grew with its /flamegraph?since=10m")
        })
    }
}

fn url_at(url: &Url, at: At) -> Result<Url> {
    let is_another_view = matches!(
        url.route(),
        Some(Route::CpuFlamegraph | Route::GoCpu | Route::GoAllocs | Route::Tracking | Route::Saved)
    );
    if is_another_view || ["at", "since", "seconds"].iter().any(|key| url.parameter(key).is_some()) {
        return Err(Error::invalid_option("--at does not go with this route or its parameters")
            .with_fix("give the service's URL alone"));
    }
    let graph =
        if url.route() == Some(Route::Flamegraph) { url.clone() } else { url.join(Route::Flamegraph) };
    Ok(match at {
        At::Peak => graph.with_default("at", "peak"),
        At::Ago(span) => graph.with_default("at", &format!("{}s", span.as_secs_f64())),
    })
}
