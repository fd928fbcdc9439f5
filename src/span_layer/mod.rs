//! Tells the allocator which tracing span its thread is in.
#![allow(unsafe_code)]

mod levels;

use std::any::TypeId;

use tracing::level_filters::LevelFilter;
use tracing::span::Id;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, Layered};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use self::levels::Place;

/// Tags sampled and tracked allocations with the path of the current span, such as `request > login`.
///
/// Only span names are used, never field values. `group_by=span` then puts them at the root of a
/// flamegraph.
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
        tag_thread(context.span(id));
    }

    fn on_exit(&self, _id: &Id, context: Context<'_, S>) {
        tag_thread(context.lookup_current());
    }

    fn on_layer(&mut self, _subscriber: &mut S) {
        Place::of::<S>(self).note_added();
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        let is_unwrapped = dispatch.is::<Layered<Self, S>>() || dispatch.is::<Layered<Option<Self>, S>>();
        Place::of::<S>(self).note_in_use(is_unwrapped);
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Place::of::<S>(self).level()
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        let itself = (id == TypeId::of::<Self>()).then_some(std::ptr::from_ref(self).cast());
        itself.or_else(|| Place::of::<S>(self).marker(id))
    }
}

#[cfg(profiling)]
fn tag_thread<'a, S: LookupSpan<'a>>(span: Option<SpanRef<'a, S>>) {
    heaplens_recorder::tags::set_spans(span.iter().flat_map(SpanRef::scope).map(|span| span.name()));
}

#[cfg(not(profiling))]
fn tag_thread<'a, S: LookupSpan<'a>>(_span: Option<SpanRef<'a, S>>) {}
