//! The layer that adds the values of chosen fields to the path of spans.

use std::fmt;

use tracing::Subscriber;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::levels::enable_nothing;
use super::names::{SpanLayer, tag_thread};
use super::values::Values;

const DEFAULT_MAX_VALUES: usize = 100;

/// As [`SpanLayer`], with the values of chosen fields in the path: `request > route=/login > query`.
/// [`SpanLayer::with_fields`] makes it. Add it in the place of that layer, and not beside it.
pub struct SpanFieldsLayer {
    fields: Vec<Values>,
    max_values: usize,
}

/// What a span keeps: the index of each field that has a value, in order, with its label.
#[derive(Default)]
struct Labels(Vec<(usize, &'static str)>);

struct Collector<'a> {
    layer: &'a SpanFieldsLayer,
    found: Labels,
}

impl SpanLayer {
    /// A layer that also puts the values of these fields in the path, after any span that has them.
    ///
    /// Whoever can read a profile sees those values, so list no field that is secret.
    ///
    /// ```
    /// use tracing_subscriber::prelude::*;
    ///
    /// tracing_subscriber::registry().with(heaplens::SpanLayer::new().with_fields(["route", "tenant"])).init();
    /// ```
    #[must_use]
    pub fn with_fields(self, names: impl IntoIterator<Item = &'static str>) -> SpanFieldsLayer {
        SpanFieldsLayer {
            fields: names.into_iter().map(Values::new).collect(),
            max_values: DEFAULT_MAX_VALUES,
        }
    }
}

impl SpanFieldsLayer {
    /// How many values of each field are told apart: 100 unless this is called. Those that come later all read
    /// `[other]`. Each takes up to 100 bytes until the process ends, and splits every stack that runs under it.
    #[must_use]
    pub fn max_values(self, count: usize) -> Self {
        Self { max_values: count, ..self }
    }

    /// Says whether `record` gave a value for any of the fields.
    fn note_values<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        id: &Id,
        context: &Context<'_, S>,
        record: impl FnOnce(&mut dyn Visit),
    ) -> bool {
        let mut collector = Collector { layer: self, found: Labels::default() };
        record(&mut collector);
        let Some(span) = (!collector.found.0.is_empty()).then(|| context.span(id)).flatten() else {
            return false;
        };
        let mut extensions = span.extensions_mut();
        match extensions.get_mut::<Labels>() {
            Some(labels) => collector.found.0.into_iter().for_each(|(field, label)| labels.set(field, label)),
            None => extensions.insert(collector.found),
        }
        true
    }
}

// A task enters its span at each poll and leaves it before it yields, on whichever thread it then has.
impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanFieldsLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.note_values(id, &context, |visitor| attributes.record(visitor));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        // Most often the thread is in that span, and what it allocates next belongs to the new value.
        if self.note_values(id, &context, |visitor| values.record(visitor)) {
            tag_with_labels(context.lookup_current());
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        tag_with_labels(context.span(id));
    }

    fn on_exit(&self, _id: &Id, context: Context<'_, S>) {
        tag_with_labels(context.lookup_current());
    }

    enable_nothing!(S);
}

fn tag_with_labels<'a, S: LookupSpan<'a>>(span: Option<SpanRef<'a, S>>) {
    tag_thread(span.iter().flat_map(SpanRef::scope).flat_map(|span| {
        let name = span.name();
        let label = move |nth| Some(span.extensions().get::<Labels>()?.0.iter().nth_back(nth)?.1);
        (0..).map_while(label).chain([name])
    }));
}

impl Labels {
    fn set(&mut self, field: usize, label: &'static str) {
        match self.0.binary_search_by_key(&field, |(field, _)| *field) {
            Ok(at) => self.0[at].1 = label,
            Err(at) => self.0.insert(at, (field, label)),
        }
    }
}

impl Collector<'_> {
    fn collect(&mut self, field: &Field, value: fmt::Arguments<'_>) {
        let SpanFieldsLayer { fields, max_values } = self.layer;
        if let Some(index) = fields.iter().position(|values| values.field == field.name()) {
            self.found.set(index, fields[index].label(value, *max_values));
        }
    }
}

impl Visit for Collector<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.collect(field, format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.collect(field, format_args!("{value:?}"));
    }
}

impl fmt::Debug for SpanFieldsLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<&str> = self.fields.iter().map(|values| values.field).collect();
        f.debug_struct("SpanFieldsLayer")
            .field("fields", &fields)
            .field("max_values", &self.max_values)
            .finish()
    }
}
