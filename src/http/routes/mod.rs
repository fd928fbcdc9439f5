//! The table of routes.

#[cfg(profiling)]
mod cpu;
mod go;
mod graph;
mod heap;
mod jeprof;
mod memory;
mod report;
mod saved;
mod status;
#[cfg(profiling)]
mod tracking;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;

use self::Access::{Change, Open, Read, Upload};
use self::Handler::{Quick, Timed, Work};
use super::App;
use super::params::Params;
use super::reply::{Reply, TEXT};
use crate::error::{Error, Result};

const MAX_RECORDING: Duration = Duration::from_secs(300);

pub(super) struct Route {
    pub(super) path: &'static str,
    pub(super) access: Access,
    pub(super) params: &'static [&'static [&'static str]],
    pub(super) handler: Handler,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// GET, without the token.
    Open,
    Read,
    /// POST, with parameters in the query or as a form.
    Change,
    /// GET, or POST with a body.
    Upload,
}

#[derive(Clone, Copy)]
pub(super) enum Handler {
    /// Runs on the HTTP thread, so it must not block.
    Quick(fn(&App, &Call) -> Result<Reply>),
    /// Waits its turn in the queue.
    Work(fn(&App, &Call) -> Result<Reply>),
    /// Lets time pass, and queues its own work.
    Timed(fn(Arc<App>, Call) -> Later),
}

type Later = Pin<Box<dyn Future<Output = Result<Reply>> + Send>>;

pub(super) struct Call {
    pub(super) params: Params,
    pub(super) upload: Option<Vec<u8>>,
}

/// For a route that works only inside the profiled process, and only where there is profiling.
macro_rules! inside {
    ($handler:expr) => {{
        #[cfg(profiling)]
        let handler = $handler;
        #[cfg(not(profiling))]
        let handler = Quick(|_, _| Err(Error::unavailable(crate::capture::local::unsupported().to_string())));
        handler
    }};
}

pub(super) static ROUTES: &[Route] = &[
    route("/", Read, &[&["skip"]], Work(report::page)),
    route("/leaks", Read, &[&["skip"]], Work(report::leaks)),
    route("/memory", Read, &[], Work(memory::memory)),
    route("/metrics", Read, &[], Work(memory::metrics)),
    route("/saved", Read, &[graph::PARAMS, &["name"]], Work(saved::saved)),
    route("/hprof", Read, &[], Work(heap::dump)),
    route("/flamegraph", Read, &[graph::PARAMS, &["since"]], Work(heap::flamegraph)),
    route(
        "/flamegraph/cpu",
        Read,
        &[graph::PARAMS, &["seconds", "frequency"]],
        inside!(Timed(cpu::flamegraph)),
    ),
    route("/status", Read, &[], Work(status::status)),
    route("/healthz", Open, &[], Quick(|_, _| Ok(Reply::new(TEXT, "ok\n")))),
    route("/sampling/start", Change, &[&["interval"]], Work(heap::start_sampling)),
    route("/sampling/stop", Change, &[], Work(heap::stop_sampling)),
    route("/tracking", Read, &[graph::PARAMS], inside!(Work(tracking::show))),
    route(
        "/tracking/start",
        Change,
        &[&["min_alloc_size", "backtrace_every"]],
        inside!(Work(tracking::start)),
    ),
    route("/tracking/stop", Change, &[], inside!(Work(tracking::stop))),
    route("/debug/pprof/heap", Read, &[go::PARAMS], Timed(go::heap)),
    route("/debug/pprof/allocs", Read, &[go::PARAMS], Timed(go::allocs)),
    route("/debug/pprof/profile", Read, &[go::PARAMS, &["frequency"]], inside!(Timed(cpu::pprof))),
    route("/debug/pprof/block", Read, &[go::PARAMS], Quick(go::no_contention)),
    route("/debug/pprof/mutex", Read, &[go::PARAMS], Quick(go::no_contention)),
    route("/debug/pprof/goroutine", Read, &[go::PARAMS], Quick(|_, _| Ok(go::none_of("goroutine")))),
    route("/debug/pprof/threadcreate", Read, &[go::PARAMS], Quick(|_, _| Ok(go::none_of("threadcreate")))),
    route("/pprof/heap", Read, &[], Work(heap::dump)),
    route("/pprof/symbol", Upload, &[], Work(jeprof::symbol)),
    route("/pprof/cmdline", Read, &[], Work(jeprof::cmdline)),
];

const fn route(
    path: &'static str,
    access: Access,
    params: &'static [&'static [&'static str]],
    handler: Handler,
) -> Route {
    Route { path, access, params, handler }
}

impl App {
    /// To be held while a request records.
    fn timed_place(&self) -> Result<SemaphorePermit<'_>> {
        self.timed_requests
            .try_acquire()
            .map_err(|_| Error::busy("too many profiles are being recorded; try again shortly"))
    }

    /// `what` is plural.
    fn check_inside(&self, what: &str) -> Result<()> {
        self.profiler.source().is_this_process().then_some(()).ok_or_else(|| {
            Error::unavailable(format!(
                "{what} cannot be taken from outside a program, as `heaplens run` is; embed the heaplens library for them"
            ))
        })
    }
}
