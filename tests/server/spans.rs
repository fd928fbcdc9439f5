//! Memory is credited to the tracing span that allocated it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::field::Field;
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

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
        tracing_subscriber::registry().with(heaplens::SpanLayer::new()).with(KeepEvents).init();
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
fn past_the_cap_span_paths_share_one_tag() {
    fn visit(depth: u32) {
        for span in [info_span!("a"), info_span!("b")].into_iter().filter(|_| depth > 0) {
            span.in_scope(|| visit(depth - 1));
        }
    }
    in_own_process(&[], || {
        tracing_subscriber::registry().with(heaplens::SpanLayer::new()).init();
        visit(13);
        info_span!("late").in_scope(shared_leak);
        assert_eq!(folded_total(&folded("group_by=span&focus=shared_leak"), "[other spans]") / BLOCK, 1);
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
        tracing_subscriber::registry().with(PanicOnce(AtomicBool::new(false))).with(KeepEvents).init();
        post(server(), "/tracking/start?backtrace_every=8MiB").ok();
        wait_for("a report after the one that panics", || {
            shared_leak();
            EVENTS.lock().unwrap().pop()
        });
        let findings = get(server(), "/status").json()["findings"].to_string();
        assert!(findings.contains("tracking's reports has panicked: the logger broke."), "{findings}");
    });
}
