//! What the server and the command agree on: the list of routes, and their JSON.
//!
//! Fields may be added, and are never renamed or removed. The command must still read an older service's
//! answer, so a new field needs `#[serde(default)]`.
//!
//! Five answers are types of the steps that make them: `LeakReport`, `HolderReport`, `Timeline` and `Breakdown`
//! in `analysis`, and `Listing` in `monitor/tracking`.

use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::target::{Sampling, TrackingOptions};

macro_rules! routes {
    ($($name:ident = $path:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Route {
            $($name,)*
        }

        impl Route {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];

            pub(crate) fn path(self) -> &'static str {
                match self {
                    $(Self::$name => $path,)*
                }
            }
        }
    };
}

routes! {
    Page = "/",
    Leaks = "/leaks",
    Holders = "/holders",
    Timeline = "/timeline",
    Memory = "/memory",
    Metrics = "/metrics",
    Saved = "/saved",
    Dump = "/hprof",
    Flamegraph = "/flamegraph",
    CpuFlamegraph = "/flamegraph/cpu",
    Status = "/status",
    Health = "/healthz",
    StartSampling = "/sampling/start",
    StopSampling = "/sampling/stop",
    Tracking = "/tracking",
    StartTracking = "/tracking/start",
    StopTracking = "/tracking/stop",
    GoHeap = "/debug/pprof/heap",
    GoAllocs = "/debug/pprof/allocs",
    GoCpu = "/debug/pprof/profile",
    GoBlock = "/debug/pprof/block",
    GoMutex = "/debug/pprof/mutex",
    GoGoroutine = "/debug/pprof/goroutine",
    GoThreadCreate = "/debug/pprof/threadcreate",
    JeprofHeap = "/pprof/heap",
    JeprofSymbol = "/pprof/symbol",
    JeprofCommandLine = "/pprof/cmdline",
}

/// `/status`. Only the version and the findings are needed to take an answer for one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    #[serde(default)]
    pub(crate) ok: bool,
    pub(crate) version: String,
    pub(crate) sampling: Option<Sampling>,
    pub(crate) sampler: Option<String>,
    pub(crate) unwinder: Option<String>,
    #[serde(default)]
    pub(crate) tracking: bool,
    #[serde(default)]
    pub(crate) cpu_profiles: usize,
    #[serde(default)]
    pub(crate) dwarf_loads: u64,
    pub(crate) findings: Vec<Finding>,
    /// Newest first.
    #[serde(default)]
    pub(crate) recent_errors: Vec<RecentError>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RecentError {
    pub(crate) seconds_ago: u64,
    pub(crate) message: String,
}

/// `/tracking/start` and `/tracking/stop`, and the start of `/tracking`.
#[derive(Serialize, Deserialize)]
pub(crate) struct TrackingState {
    pub(crate) active: bool,
    #[serde(flatten)]
    pub(crate) options: Option<TrackingOptions>,
    /// Only for the request that began tracking with a lease, and for its renewals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lease_id: Option<String>,
}

/// `/saved`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedList {
    /// Newest first.
    pub(crate) profiles: Vec<SavedEntry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedEntry {
    pub(crate) name: String,
    /// Unix time.
    pub(crate) time: u64,
    pub(crate) percent: u8,
    #[serde(rename = "this_life")]
    pub(crate) is_from_this_process: bool,
}
