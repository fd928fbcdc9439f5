//! The helper through which every task is spawned.

use tracing::Instrument;

// Large helpers are not inlined; this one stands for them.
#[inline(never)]
pub fn spawn_named(name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(work.instrument(tracing::info_span!(parent: None, "task", name)));
}
