//! Memory is credited to the tracing span that allocated it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use heaplens::SpanLayer;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::with_default;
use tracing::{Dispatch, Instrument, debug_span, info_span};
use tracing_subscriber::layer::{Context, Identity};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

use crate::common::{folded_total, get, in_own_process, post, wait_for};
use crate::pprof::Profile;
use crate::{folded, server};

/// So large that every one is sampled.
const BLOCK: i64 = 16 << 20;

static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct KeepEvents;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for KeepEvents {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event
            .record(&mut |field: &Field, value: &dyn std::fmt::Debug| text += &format!("{field}={value:?} "));
        EVENTS.lock().unwrap().push(text);
    }
}

#[inline(never)]
fn shared_leak() {
    std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(BLOCK as usize)));
}

async fn leak_between_awaits(times: usize) {
    for _ in 0..times {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        // Leaving an inner span must restore the outer one.
        info_span!("inner").in_scope(|| {});
        shared_leak();
        tokio::task::yield_now().await;
    }
}

#[test]
fn two_tasks_that_leak_through_one_function_are_told_apart() {
    in_own_process(&[], || {
        registry().with(SpanLayer::new()).with(KeepEvents).init();
        post(server(), "/tracking/start?backtrace_every=256MiB").ok();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(3)
            .thread_name("pool")
            .enable_time()
            .build();
        runtime.unwrap().block_on(async {
            let request = info_span!("request", user = "secret");
            let spans = [
                (info_span!(parent: &request, "upload"), 30),
                (info_span!("search"), 10),
                (tracing::Span::none(), 5),
            ];
            for task in spans.map(|(span, times)| tokio::spawn(leak_between_awaits(times).instrument(span))) {
                task.await.unwrap();
            }
        });

        let tracked = get(server(), "/tracking?format=folded&group_by=span&focus=shared_leak").text();
        for stacks in [folded("group_by=span&focus=shared_leak"), tracked] {
            let roots = ["[span request];[span upload];", "[span search];", "[no span];"];
            assert_eq!(roots.map(|root| folded_total(&stacks, root) / BLOCK), [30, 10, 5], "{stacks}");
            assert!(!stacks.contains("secret"));
        }
        assert_eq!(folded_total(&folded("focus=upload"), "") / BLOCK, 30);
        assert_eq!(folded_total(&folded("group_by=thread"), "[thread pool];") / BLOCK, 45);
        let profile = Profile::fetch("/debug/pprof/heap");
        assert!(
            profile
                .under("shared_leak")
                .any(|sample| profile.label(sample, "span") == Some("request > upload"))
        );
        let event = wait_for("the report", || EVENTS.lock().unwrap().pop());
        assert!(event.contains("shared_leak") && event.contains("request > upload"), "{event}");
    });
}

#[test]
fn a_late_span_is_named_however_many_came_before() {
    fn visit(depth: u32) {
        for span in [info_span!("a"), info_span!("b")].into_iter().filter(|_| depth > 0) {
            span.in_scope(|| visit(depth - 1));
        }
    }
    in_own_process(&[], || {
        registry().with(SpanLayer::new()).init();
        visit(13);
        info_span!("late").in_scope(shared_leak);
        assert_eq!(folded_total(&folded("group_by=span&focus=shared_leak"), "[span late]") / BLOCK, 1);
    });
}

#[test]
fn a_panic_in_a_background_job_shows_in_the_status_and_the_job_goes_on() {
    struct PanicOnce(AtomicBool);
    impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for PanicOnce {
        fn on_event(&self, _: &tracing::Event<'_>, _: Context<'_, S>) {
            assert!(self.0.swap(true, Ordering::Relaxed), "the logger broke");
        }
    }
    in_own_process(&[], || {
        registry().with(PanicOnce(AtomicBool::new(false))).with(KeepEvents).init();
        post(server(), "/tracking/start?backtrace_every=8MiB").ok();
        wait_for("a report after the one that panics", || {
            shared_leak();
            EVENTS.lock().unwrap().pop()
        });
        let findings = get(server(), "/status").json()["findings"].to_string();
        assert!(findings.contains("tracking's reports has panicked: the logger broke."), "{findings}");
    });
}

/// The process's level, the interest in a callsite of each of two levels, and the events that layers get.
fn logging_under(subscriber: impl Into<Dispatch>) -> (LevelFilter, String, Vec<String>) {
    let dispatch = subscriber.into();
    tracing::dispatcher::with_default(&dispatch, || {
        tracing::info!("info");
        tracing::debug!("debug");
        let callsites = [
            tracing::callsite!(name: "", kind: tracing::metadata::Kind::EVENT, level: tracing::Level::INFO, fields:),
            tracing::callsite!(name: "", kind: tracing::metadata::Kind::EVENT, level: tracing::Level::TRACE, fields:),
        ];
        let interest =
            callsites.map(|callsite| dispatch.register_callsite(tracing::Callsite::metadata(callsite)));
        (LevelFilter::current(), format!("{interest:?}"), std::mem::take(&mut *EVENTS.lock().unwrap()))
    })
}

/// Adds the layers in this order.
macro_rules! logging {
    ($($layer:expr),*) => { logging_under(registry()$(.with($layer))*) };
}

type AnyLayer<S> = Box<dyn tracing_subscriber::Layer<S> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Unfiltered,
    WithOwnFilter,
    GlobalFilter,
    Absent,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Unfiltered, Self::WithOwnFilter, Self::GlobalFilter, Self::Absent];

    fn layer<S: tracing::Subscriber + for<'a> registry::LookupSpan<'a>>(self) -> AnyLayer<S> {
        match self {
            Self::Unfiltered => KeepEvents.boxed(),
            Self::WithOwnFilter => KeepEvents.with_filter(LevelFilter::INFO).boxed(),
            Self::GlobalFilter => Box::new(LevelFilter::INFO),
            Self::Absent => Box::new(None::<Identity>),
        }
    }
}

/// `$ours` is evaluated for each subscriber.
macro_rules! assert_logging_is_as_without {
    ($ours:expr) => {
        assert_eq!(logging!($ours), logging!());
        for a in Kind::ALL {
            let without = logging!(a.layer());
            assert_eq!(logging!($ours, a.layer()), without, "{a:?}");
            assert_eq!(logging!(a.layer(), $ours), without, "{a:?}");
            assert_eq!(logging!(Some($ours), a.layer()), without, "{a:?}");
            assert_eq!(logging!(a.layer(), Some($ours)), without, "{a:?}");
            for b in Kind::ALL {
                let without = logging!(a.layer(), b.layer());
                assert_eq!(logging!($ours, a.layer(), b.layer()), without, "{a:?} {b:?}");
                assert_eq!(logging!(a.layer(), $ours, b.layer()), without, "{a:?} {b:?}");
                assert_eq!(logging!(a.layer(), b.layer(), $ours), without, "{a:?} {b:?}");
            }
        }
    };
}

#[test]
fn the_layers_leave_levels_and_interest_as_they_are_without_them() {
    in_own_process(&[], || {
        assert_logging_is_as_without!(SpanLayer::new());
        assert_logging_is_as_without!(SpanLayer::new().with_fields(["route"]));
    });
}

#[test]
fn inside_another_layer_it_costs_the_application_no_event() {
    in_own_process(&[], || {
        let ours = SpanLayer::new();
        for (a, b, c) in (0..64).map(|n| (Kind::ALL[n / 16], Kind::ALL[n / 4 % 4], Kind::ALL[n % 4])) {
            let keeps = |with: (_, _, Vec<String>), without: (_, _, Vec<String>), how| {
                assert!(with.2.len() >= without.2.len(), "{how}, {a:?} {b:?} {c:?}: {with:?} {without:?}");
            };
            let plain = || logging!(a.layer(), b.layer(), c.layer());
            let listed = || logging!(vec![a.layer()], b.layer(), c.layer());
            keeps(logging!(ours, a.layer(), b.layer(), c.layer()), plain(), "first");
            keeps(logging!(ours.boxed(), a.layer(), b.layer(), c.layer()), plain(), "boxed");
            keeps(logging!(vec![ours.boxed(), a.layer()], b.layer(), c.layer()), listed(), "first in a list");
            keeps(logging!(a.layer(), vec![b.layer(), ours.boxed()], c.layer()), plain(), "in a later list");
            keeps(logging!(a.layer().and_then(ours), b.layer(), c.layer()), plain(), "joined");
        }
    });
}

#[test]
fn spans_that_the_application_enables_are_seen_beside_its_filter() {
    in_own_process(&[], || {
        let filtered = Kind::WithOwnFilter;
        let leak = || info_span!("shown").in_scope(|| debug_span!("hidden").in_scope(shared_leak));
        with_default(registry().with(filtered.layer()).with(SpanLayer::new()), leak);
        with_default(registry().with(SpanLayer::new()).with(filtered.layer()), leak);
        with_default(registry().with(SpanLayer::new()).with(LevelFilter::INFO), leak);
        with_default(registry().with(SpanLayer::new()), leak);
        let stacks = folded("group_by=span&focus=shared_leak");
        let blocks = ["[span shown];", "[span hidden];"].map(|span| folded_total(&stacks, span) / BLOCK);
        assert_eq!(blocks, [4, 1], "{stacks}");
    });
}
