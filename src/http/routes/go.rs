//! The heap routes as Go serves them, for `go tool pprof` and continuous profilers.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::call::{Call, FutureReply, MAX_RECORDING};
use super::graph;
use crate::analysis::scrapes::{Baseline, Limits};
use crate::error::{Error, Result};
use crate::format::pprof;
use crate::http::App;
use crate::http::reply::Reply;
use crate::profile::{Metric, Pattern, Period, Profile, View, ViewOptions};
use crate::sync::lock;
use crate::target::Scope;

/// `gc` and `debug` mean nothing here, but Go's clients send them.
pub(super) const PARAMS: &[&str] = &["seconds", "skip", "gc", "debug"];

pub(super) fn heap(app: Arc<App>, call: Call) -> FutureReply {
    Box::pin(serve_heap(app, call, "inuse_space"))
}

pub(super) fn allocs(app: Arc<App>, call: Call) -> FutureReply {
    Box::pin(serve_heap(app, call, "alloc_space"))
}

async fn serve_heap(app: Arc<App>, call: Call, metric: &'static str) -> Result<Reply> {
    let seconds = call.params.duration("seconds", Duration::ZERO..=MAX_RECORDING)?;
    let (profiler, skip) = (app.profiler().clone(), graph::skip(&call.params)?);
    let Some(span) = seconds.filter(|span| !span.is_zero()) else {
        let shared = app.clone();
        let work = move || scrape(&shared, with_default_metric(profiler.heap(Scope::Whole)?, metric)?, skip);
        return app.work_queue.run(work).await;
    };

    let _permit = app.recording_permit()?;
    let first = profiler.clone();
    let begin = move || {
        let identity = first.identity()?;
        Ok((identity, Baseline::new(&with_default_metric(first.unnamed_heap(Scope::Whole)?, metric)?)))
    };
    let (identity, before) = app.work_queue.run(begin).await?;
    let _held = profiler.budget.count(before.size());
    tokio::time::sleep(span).await;
    let end = move || {
        let after = with_default_metric(profiler.unnamed_heap(Scope::Whole)?, metric)?;
        if profiler.identity()? != identity {
            return Err(Error::unavailable("the samples were cleared meanwhile, so there is no delta")
                .with_fix("ask again"));
        }
        let mut change = before.change_to(after);
        profiler.symbolize(&mut change);
        for_scrapers(change, skip)
    };
    app.work_queue.run_admitted(end).await
}

fn scrape(app: &App, heap: Profile, skip: Option<Pattern>) -> Result<Reply> {
    // Scrapers subtract only what was ever allocated.
    if heap.metrics != Metric::whole_heap() {
        return for_scrapers(heap, skip);
    }
    let limits = Limits { samples: pprof::SCRAPER_MAX_SAMPLES, bytes: pprof::SCRAPER_MAX_BYTES };
    lock(&app.scrapes).answer(heap, skip, Instant::now(), limits, pprof::write_and_measure).map(Reply::pprof)
}

fn with_default_metric(mut profile: Profile, metric: &str) -> Result<Profile> {
    if profile.metric_index(metric).is_none() {
        return Err(Error::unavailable(
            "only live memory is known of this process, not all that it ever allocated",
        )
        .with_fix("use /debug/pprof/heap"));
    }
    profile.default_metric = Some(metric.to_owned());
    Ok(profile)
}

pub(super) fn for_scrapers(profile: Profile, skip: Option<Pattern>) -> Result<Reply> {
    let view = View::consuming(profile, &ViewOptions { skip, ..ViewOptions::default() })?;
    Ok(Reply::pprof(pprof::write_for_scrapers(&view.profile)))
}

pub(super) fn no_contention(_app: &App, _call: &Call) -> Result<Reply> {
    Ok(empty(&[Metric::new("contentions", "count"), Metric::new("delay", "nanoseconds")]))
}

pub(super) fn none_of(name: &str) -> Reply {
    empty(&[Metric::new(name, "count")])
}

/// Scrapers ask for what only Go has, and would log any error at each scrape.
fn empty(metrics: &[Metric]) -> Reply {
    let mut profile = Profile::new(metrics.to_vec());
    profile.period = metrics.first().map(|metric| Period { metric: metric.clone(), value: 1 });
    profile.time = Some(SystemTime::now());
    profile.note("Only Go programs have this profile, so it is always empty.");
    Reply::pprof(pprof::write(&profile))
}
