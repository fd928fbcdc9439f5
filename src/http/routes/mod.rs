//! How each route is served.

mod call;
mod cpu;
mod go;
mod graph;
mod heap;
mod holders;
mod jeprof;
mod memory;
mod metrics;
mod page;
mod saved;
mod status;
mod tracking;

use self::Access::{Change, Open, Read, Upload};
use self::call::Handler::{Inline, Status, Timed, Work};
pub(super) use self::call::{Call, Handler};
use super::reply::{Reply, TEXT};
use super::wire::Route;

pub(super) struct Endpoint {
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

pub(super) fn endpoint(route: Route) -> Endpoint {
    let (access, params, handler): (_, &[&[&str]], _) = match route {
        Route::Page => (Read, &[&["skip", "holders"]], Work(page::page)),
        Route::Leaks => (Read, &[&["skip", "holders"]], Work(page::leaks)),
        Route::Holders => (Read, &[graph::PARAMS, holders::PAST_PARAMS], Work(holders::holders)),
        Route::Timeline => (Read, &[&["skip"]], Work(page::timeline)),
        Route::Memory => (Read, &[], Status(memory::memory)),
        Route::Metrics => (Read, &[], Status(metrics::metrics)),
        Route::Saved => (Read, &[graph::PARAMS, &["name"]], Work(saved::saved)),
        Route::Dump | Route::JeprofHeap => (Read, &[], Work(heap::dump)),
        Route::Flamegraph => (Read, &[graph::PARAMS, &["since", "at"]], Work(heap::flamegraph)),
        Route::CpuFlamegraph => (Read, &[graph::PARAMS, &["seconds", "frequency"]], Timed(cpu::flamegraph)),
        Route::Status => (Read, &[], Status(status::status)),
        Route::Health => (Open, &[], Inline(|_, _| Ok(Reply::new(TEXT, "ok\n")))),
        Route::StartSampling => (Change, &[&["interval"]], Work(heap::start_sampling)),
        Route::StopSampling => (Change, &[], Work(heap::stop_sampling)),
        Route::Tracking => (Read, &[graph::PARAMS], Work(tracking::show)),
        Route::StartTracking => (Change, &[tracking::START_PARAMS], Work(tracking::start)),
        Route::StopTracking => (Change, &[], Work(tracking::stop)),
        Route::GoHeap => (Read, &[go::PARAMS], Timed(go::heap)),
        Route::GoAllocs => (Read, &[go::PARAMS], Timed(go::allocs)),
        Route::GoCpu => (Read, &[go::PARAMS, &["frequency"]], Timed(cpu::pprof)),
        Route::GoBlock | Route::GoMutex => (Read, &[go::PARAMS], Inline(go::no_contention)),
        Route::GoGoroutine => (Read, &[go::PARAMS], Inline(|_, _| Ok(go::none_of("goroutine")))),
        Route::GoThreadCreate => (Read, &[go::PARAMS], Inline(|_, _| Ok(go::none_of("threadcreate")))),
        Route::JeprofSymbol => (Upload, &[], Work(jeprof::symbol)),
        Route::JeprofCommandLine => (Read, &[], Work(jeprof::cmdline)),
    };
    Endpoint { access, params, handler }
}
