//! Tells the allocator which tracing span its thread is in.

use tracing::Subscriber;
use tracing::span::Id;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

/// Tags sampled and tracked allocations with the path of the current span, such as `request > login`.
///
/// Only span names are used, never field values. `group_by=span` then puts them at the root of a
/// flamegraph.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(heaplens::SpanLayer::new()).init();
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct SpanLayer;

impl SpanLayer {
    /// The layer, to add to the application's subscriber.
    pub fn new() -> Self {
        Self
    }
}

// A task enters its span at each poll and leaves it before it yields, on whichever thread it then has.
impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        tag_thread(context.span(id));
    }

    fn on_exit(&self, _id: &Id, context: Context<'_, S>) {
        tag_thread(context.lookup_current());
    }
}

#[cfg(profiling)]
fn tag_thread<'a, S: LookupSpan<'a>>(span: Option<SpanRef<'a, S>>) {
    heaplens_recorder::tags::set_spans(span.iter().flat_map(SpanRef::scope).map(|span| span.name()));
}

#[cfg(not(profiling))]
fn tag_thread<'a, S: LookupSpan<'a>>(_span: Option<SpanRef<'a, S>>) {}
