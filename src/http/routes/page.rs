//! The report page, and the verdict behind it.

use std::time::SystemTime;

use super::{Call, graph, saved};
use crate::analysis::leaks::{GrowingSite, LeakReport};
use crate::calendar::Utc;
use crate::error::{Error, ErrorKind, Result};
use crate::finding::Finding;
use crate::http::App;
use crate::http::reply::Reply;
use crate::profile::{Pattern, View, ViewOptions};
use crate::render::flamegraph::{self, Style};
use crate::render::report::{self, Link, Live, Page, missing_part};
use crate::target::Scope;

pub(super) fn leaks(app: &App, call: &Call) -> Result<Reply> {
    let (skip, with_holders) = (graph::skip(&call.params)?, call.params.flag("holders")?);
    Reply::json(&verdict(app, skip.as_ref(), with_holders)?)
}

fn verdict(app: &App, skip: Option<&Pattern>, with_holders: bool) -> Result<LeakReport> {
    let mut report = app.jobs.history()?.leaks(skip)?;
    if with_holders {
        report.add_holders(|| {
            let holders = app.monitor.holders()?;
            Ok(move |site: &GrowingSite| holders.of_suspect(&site.function, site.location.as_deref(), skip))
        });
    }
    Ok(report)
}

/// Not indented, since it is mostly numbers.
pub(super) fn timeline(app: &App, call: &Call) -> Result<Reply> {
    let timeline = app.profiler().timeline(app.jobs.history().ok(), graph::skip(&call.params)?.as_ref())?;
    let json = serde_json::to_vec(&timeline).map_err(|cause| Error::io("write JSON", &cause.into()))?;
    Ok(Reply::new("application/json", json))
}

/// Whatever cannot be had is left out. The page is where people go to learn why.
pub(super) fn page(app: &App, call: &Call) -> Result<Reply> {
    let options = ViewOptions { skip: graph::skip(&call.params)?, ..ViewOptions::default() };
    let with_holders = call.params.flag("holders")?;
    // First, before drawing has used any.
    let memory = app.profiler().memory_in_detail();
    let leaks = verdict(app, options.skip.as_ref(), with_holders);
    let timeline = app.profiler().timeline(app.jobs.history().ok(), options.skip.as_ref());
    let timeline = timeline.map(|timeline| timeline.ending_with(leaks.as_ref().ok()));
    let svg = (app.profiler().heap(Scope::Live))
        .and_then(|heap| View::new(&app.profiler().fit_to_budget(heap)?, &options))
        .map(|view| {
            flamegraph::render(&view, &Style { budget: app.profiler().budget(), ..Style::default() })
        });
    let mut warnings: Vec<Finding> = app.findings().into_iter().filter(Finding::is_worth_a_warning).collect();
    let is_explained = !warnings.is_empty();
    // No finding tells of a lack of memory.
    let is_news = |error: &&Error| !is_explained || error.kind() == ErrorKind::Busy;
    warnings
        .extend(memory.as_ref().err().filter(is_news).map(|error| missing_part("memory breakdown", error)));
    warnings.extend(svg.as_ref().err().filter(is_news).map(|error| missing_part("flamegraph", error)));
    warnings.extend(timeline.as_ref().err().filter(is_news).map(|error| missing_part("timeline", error)));
    let earlier = saved::earlier_process(app);
    let is_inside = app.monitor.target().cpu().is_ok();
    let html = report::render(&Page {
        subject: &subject(app),
        time: Utc::of(SystemTime::now()),
        leaks: leaks.as_ref(),
        timeline: timeline.as_ref().ok(),
        memory: memory.as_ref().ok(),
        flamegraph: svg.as_deref().ok(),
        warnings,
        downloads: vec![
            Link::download("pprof", "flamegraph?format=pprof&all_frames=true", "heap.pb.gz"),
            Link::download("Flamegraph (SVG)", "flamegraph", "heap.svg"),
            Link::download("Folded stacks", "flamegraph?format=folded", "heap.folded"),
            Link::download("Dump for jeprof", "hprof", "heap.hprof"),
        ],
        live: Some(Live {
            routes: routes(is_inside),
            can_track: is_inside,
            skip: options.skip.as_ref().map(|skip| skip.as_str().to_owned()),
            saved: saved::for_page(app),
            earlier,
        }),
    });
    Ok(Reply::new("text/html; charset=utf-8", html))
}

fn routes(is_inside: bool) -> Vec<Link> {
    let anywhere = [
        "flamegraph",
        "flamegraph?since=10m",
        "flamegraph?at=peak",
        "leaks",
        "memory",
        "metrics",
        "status",
        "debug/pprof/heap",
    ];
    let inside = ["holders", "flamegraph?metric=alloc_space", "flamegraph/cpu?seconds=10"]
        .into_iter()
        .filter(|_| is_inside);
    anywhere.into_iter().chain(inside).map(|route| Link::open(&format!("/{route}"), route)).collect()
}

/// The program and its host, which in Kubernetes is the pod. Arguments are left out, since they may be secret.
fn subject(app: &App) -> String {
    let path = std::fs::read_link(app.monitor.target().proc_dir().join("exe")).unwrap_or_default();
    let program = path.file_name().map_or("a process".into(), |name| name.to_string_lossy());
    let program = program.trim_end_matches(" (deleted)");
    match std::fs::read_to_string("/proc/sys/kernel/hostname") {
        Ok(host) => format!("{program} on {}", host.trim()),
        Err(_) => program.to_owned(),
    }
}
