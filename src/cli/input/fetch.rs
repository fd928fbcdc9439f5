//! Finds the service behind a URL, and gets a profile from it with its names.

use hashbrown::HashMap;

use super::client::Client;
use super::formats;
use super::formats::{Parsed, ReadOptions, jeprof_raw};
use super::url::Url;
use crate::error::{Error, ErrorKind, Result};
use crate::format::pprof;
use crate::http::wire::Route;
use crate::profile::{Profile, ViewOptions};

/// Keeps each request under 64 KiB.
const ADDRESSES_PER_REQUEST: usize = 3_000;

/// Calls `ask`, which must change nothing. If that fails because the service is mounted at a path that
/// ends like a route, it is called again. Gives the reading of `url` to go on with, and the answer.
pub(crate) fn locate<T>(client: &Client, url: &Url, ask: impl Fn(&Url) -> Result<T>) -> Result<(Url, T)> {
    let error = match ask(url) {
        Ok(answer) => return Ok((url.clone(), answer)),
        Err(error) if error.kind() == ErrorKind::Io || url.route().is_none() => return Err(error),
        Err(error) => error,
    };
    match url.readings().find(|reading| is_heaplens(client, reading)) {
        Some(reading) if reading != *url => ask(&reading).map(|answer| (reading, answer)),
        _ => Err(error),
    }
}

/// The application may have a `/healthz` of its own, or answer every path. But only heaplens refuses an
/// unknown one in Go's way and with a content policy.
fn is_heaplens(client: &Client, url: &Url) -> bool {
    let signs = ["x-go-pprof", "content-security-policy"];
    (client.open(&url.join_path("/heaplens-probe")))
        .is_ok_and(|response| signs.iter().all(|&name| response.headers.contains_key(name)))
}

pub(crate) fn fetch(client: &Client, url: &Url, options: &ReadOptions) -> Result<Parsed> {
    // The outer error is the service's own, and the inner says that no profile is at this path.
    let attempt = |url: &Url| -> Result<Result<Parsed>> {
        let response = client.open(url)?;
        if response.status == 404 {
            return Ok(response.successful().and_then(|response| formats::read(response.body, options)));
        }
        Ok(formats::read(response.successful()?.body, options).map_err(|error| error.about(url)))
    };
    let (likely, other) = match url.route() {
        Some(Route::Flamegraph | Route::CpuFlamegraph | Route::Holders | Route::Tracking | Route::Saved) => {
            return attempt(&as_pprof(url.clone()))?;
        }
        Some(
            Route::Leaks | Route::Timeline | Route::Memory | Route::Metrics | Route::Status | Route::Health,
        ) => {
            return attempt(&whole_heap(url))?;
        }
        Some(_) => return attempt(url)?,
        None if url.names_a_file() => (url.clone(), whole_heap(url)),
        None => (whole_heap(url), url.clone()),
    };
    attempt(&likely)?.or_else(|error| attempt(&other).ok().and_then(Result::ok).ok_or(error))
}

/// The one URL at which the service has what `url` means, with its names.
pub(crate) fn named_profile(url: &Url) -> Url {
    match url.route() {
        Some(Route::Flamegraph | Route::CpuFlamegraph | Route::Holders | Route::Tracking | Route::Saved) => {
            as_pprof(url.clone())
        }
        Some(Route::GoHeap | Route::GoAllocs | Route::GoCpu) => url.clone(),
        _ => whole_heap(url),
    }
}

/// Reads the answer from there. Another server's text could pass for folded stacks.
pub(crate) fn read_profile(answer: &[u8], view: &ViewOptions) -> Result<Profile> {
    if std::str::from_utf8(answer).is_ok() {
        return Err(Error::invalid_data("it answers with text, where heaplens gives a profile")
            .with_fix("check the port and the path"));
    }
    let options = ReadOptions { metric: view.metric.clone(), ..ReadOptions::default() };
    formats::read(answer, &options).map(|parsed| parsed.profile)
}

/// With names and every stack, where `/debug/pprof/heap` is tidied and capped for scrapers.
fn whole_heap(url: &Url) -> Url {
    as_pprof(url.join(Route::Flamegraph))
}

fn as_pprof(url: Url) -> Url {
    url.with_default("format", "pprof").with_default("all_frames", "true")
}

/// Asks the service that gave a dump for its names. One that cannot say leaves them to local files.
pub(crate) fn borrow_names(client: &Client, url: &Url, dump: &mut Profile) {
    let symbol_page = match url.route() {
        Some(Route::Dump) => url.join(Route::JeprofSymbol),
        Some(Route::JeprofHeap | Route::GoHeap) => url.sibling("symbol"),
        _ => return,
    };
    // Only heaplens dates its dumps, and its profile also has files and lines.
    if dump.time.is_some()
        && let Ok(named) = client.get(&whole_heap(url)).and_then(|bytes| pprof::read(&bytes))
    {
        copy_names(&named, dump);
    }
    let unnamed = dump.locations.iter().filter(|location| location.frames.is_empty());
    let addresses: Vec<String> = unnamed.map(|location| format!("{:#x}", location.address)).collect();
    for batch in addresses.chunks(ADDRESSES_PER_REQUEST) {
        let page = client.post(&symbol_page, batch.join("+").as_bytes());
        if page.and_then(|page| jeprof_raw::apply_symbol_page(&page, dump)).is_err() {
            break;
        }
    }
}

/// By file and offset, because a load balancer may have sent the second request to another process.
fn copy_names(from: &Profile, to: &mut Profile) {
    let key = |profile: &Profile, index: usize| {
        let location = &profile.locations[index];
        let mapping = profile.mapping_of(location)?;
        let module =
            mapping.build_id.clone().unwrap_or_else(|| format!("{:x} {}", mapping.start, mapping.path));
        Some((module, mapping.file_offset(location.address)))
    };
    let names: HashMap<_, _> = (0..from.locations.len())
        .filter_map(|index| Some((key(from, index)?, &from.locations[index].frames)))
        .collect();
    for index in 0..to.locations.len() {
        if let Some(&frames) = key(to, index).and_then(|key| names.get(&key)) {
            to.locations[index].frames = frames.clone();
        }
    }
}
