//! The flags that name a fleet.

use std::path::PathBuf;
use std::time::Duration;

use super::asking::Fleet;
use super::kubectl::Proxy;
use super::pods::PodSelector;
use super::replica::Replica;
use crate::cli::input::client::Client;
use crate::cli::input::loader::{SourceArgs, url_of};
use crate::cli::input::url::Url;
use crate::cli::output::terminal;
use crate::error::{Error, Result};
use crate::units::parse_duration;

/// A replica that hangs then still leaves an answer within ten seconds.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
#[command(next_help_heading = "Many replicas")]
pub(crate) struct FleetArgs {
    /// Ask the pods that match a label selector, such as shop/app=cart, through kubectl's current context
    #[arg(long, value_name = "NAMESPACE/SELECTOR", value_parser = PodSelector::parse, conflicts_with = "sources")]
    pods: Option<PodSelector>,
    /// How long each replica has to answer [default: 8s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
}

impl FleetArgs {
    /// Whether the command is about replicas, and not about files or one service.
    pub(crate) fn is_meant(&self, sources: &[PathBuf]) -> Result<bool> {
        let is_meant = self.pods.is_some() || sources.len() > 1 && !urls(sources)?.is_empty();
        if !is_meant && self.timeout.is_some() {
            return Err(Error::invalid_option("--timeout is for many replicas")
                .with_fix("leave it out, or give several URLs or --pods"));
        }
        Ok(is_meant)
    }

    pub(crate) fn find(&self, sources: &[PathBuf], access: &SourceArgs) -> Result<Fleet> {
        if let Some(flag) = access.words().next() {
            return Err(Error::invalid_option(format!(
                "{flag} is for dumps, and replicas give their own names"
            ))
            .with_fix("leave it out"));
        }
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if let Some(selector) = &self.pods {
            let pods = selector.list()?;
            let proxy = Proxy::start(&selector.paths_pattern())?;
            let replicas = pods.iter().map(|pod| selector.replica(pod, proxy.address())).collect();
            // The API server would take the service's token for the user's own, and passes none on.
            return Ok(Fleet { replicas, client: Client::anonymous(), timeout, _proxy: Some(proxy) });
        }
        let mut distinct: Vec<Url> = Vec::new();
        for source in sources {
            let url = url_of(source)?.ok_or_else(|| {
                Error::invalid_option(format!(
                    "{} is no URL, and a service has its own history",
                    source.display()
                ))
                .with_fix("give only URLs, or only files")
            })?;
            if distinct.iter().any(|known| known.join_path("") == url.join_path("")) {
                terminal::warn(&format!("{} is given twice, and counts once", url.join_path("")));
            } else {
                distinct.push(url);
            }
        }
        let replicas = distinct.into_iter().map(Replica::at).collect();
        Ok(Fleet { replicas, client: access.token.client()?, timeout, _proxy: None })
    }
}

fn urls(sources: &[PathBuf]) -> Result<Vec<Url>> {
    sources.iter().filter_map(|source| url_of(source).transpose()).collect()
}

fn parse_timeout(text: &str) -> Result<Duration> {
    Some(parse_duration(text)?).filter(|timeout| !timeout.is_zero()).ok_or_else(|| {
        Error::invalid_option("no replica can answer in no time").with_fix("write it like 30s")
    })
}
