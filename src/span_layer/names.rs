//! The layer that uses only the names of spans.

use tracing::Subscriber;
use tracing::span::Id;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::levels::enable_nothing;

/// Tags sampled and tracked allocations with the path of the current span, such as `request > login`.
///
/// Only span names are used, never field values: for those, see [`with_fields`](Self::with_fields).
/// `group_by=span` then puts them at the root of a flamegraph.
///
/// It enables nothing: it sees the spans that the subscriber's other layers and filters let through, and all
/// of them if it is alone. To see more, give it a filter of its own with [`Layer::with_filter`].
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
        tag_with_names(context.span(id));
    }

    fn on_exit(&self, _id: &Id, context: Context<'_, S>) {
        tag_with_names(context.lookup_current());
    }

    enable_nothing!(S);
}

fn tag_with_names<'a, S: LookupSpan<'a>>(span: Option<SpanRef<'a, S>>) {
    tag_thread(span.iter().flat_map(SpanRef::scope).map(|span| span.name()));
}

/// `names` begins with the innermost.
#[cfg(profiling)]
pub(super) fn tag_thread(names: impl Iterator<Item = &'static str>) {
    heaplens_recorder::tags::set_spans(names);
}

#[cfg(not(profiling))]
pub(super) fn tag_thread(_names: impl Iterator<Item = &'static str>) {}
