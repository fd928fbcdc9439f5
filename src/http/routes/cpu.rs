//! CPU profiles.

use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, FutureReply, MAX_RECORDING};
use super::go;
use super::graph::{self, Graph};
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::params::within;
use crate::http::reply::Reply;
use crate::monitor::budget::MIN_WORK;
use crate::profile::{Metric, Profile};

const DEFAULT_SPAN: Duration = Duration::from_secs(10);
const MIN_SPAN: Duration = Duration::from_millis(100);
const DEFAULT_FREQUENCY: u32 = 99;
/// How many times samples are collected before their size is looked at again.
const COLLECTIONS_PER_CHECK: u32 = 5;

pub(super) fn pprof(app: Arc<App>, call: Call) -> FutureReply {
    Box::pin(async move {
        let skip = graph::skip(&call.params)?;
        record(app, call, |_, profile| go::for_scrapers(profile, skip)).await
    })
}

pub(super) fn flamegraph(app: Arc<App>, call: Call) -> FutureReply {
    Box::pin(async move {
        let graph = Graph::asked_by(&call.params)?;
        // A wrong metric is better told before the wait than after.
        Profile::new(Metric::cpu())
            .choose_metric(graph.options.metric.as_deref())
            .map_err(|error| error.about("metric"))?;
        record(app, call, move |app, profile| graph.draw(app, profile)).await
    })
}

async fn record(
    app: Arc<App>,
    call: Call,
    present: impl FnOnce(&App, Profile) -> Result<Reply> + Send + 'static,
) -> Result<Reply> {
    app.monitor.target().cpu()?;
    let span = call.params.duration("seconds", MIN_SPAN..=MAX_RECORDING)?.unwrap_or(DEFAULT_SPAN);
    let frequency = call.params.parsed("frequency", |text| {
        let hertz = text
            .parse()
            .map_err(|_| Error::invalid_option(format!("{text:?} is not a number from 1 to 1000")));
        within(hertz?, 1..=1000, |hertz: u32| hertz.to_string())
    })?;

    let _permit = app.recording_permit()?;
    // Better told before the wait than after. By then others will have given back what they have now.
    app.profiler().budget.check_size("a CPU profile", MIN_WORK)?;
    let mut reservation = app.profiler().budget.count(0);
    let recording = app.monitor.target().cpu()?.start(frequency.unwrap_or(DEFAULT_FREQUENCY))?;
    let keep_collecting = async {
        loop {
            for _ in 0..COLLECTIONS_PER_CHECK {
                tokio::time::sleep(recording.collect()).await;
            }
            // Its lists grow by doubling.
            if let Err(refusal) = reservation.grow_to("going on", (2 * recording.size()).next_power_of_two())
            {
                return refusal;
            }
        }
    };
    let refusal = tokio::time::timeout(span, keep_collecting).await.ok();
    let (mut profile, shared) = (recording.finish(), app.clone());
    if let Some(refusal) = refusal {
        profile.note(format!("This profile ended early: {refusal}."));
    }
    drop(reservation);
    let _held = app.profiler().budget.count(profile.size());
    let finish = move || {
        let mut profile = shared.profiler().fit_to_budget(profile)?;
        shared.profiler().stamp(&mut profile)?;
        shared.profiler().symbolize(&mut profile);
        present(&shared, profile)
    };
    app.work_queue.run_admitted(finish).await
}
