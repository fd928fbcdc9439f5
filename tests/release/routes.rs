//! Every route, with its methods, parameters, content types, status codes and metrics.

use std::sync::mpsc;
use std::thread;

use serde_json::json;

use crate::fields::{self, CGROUP_PARTS, RSS_PARTS, assert_shape, with};
use crate::support::command::{Run, heaplens};
use crate::support::http::{Client, HTML, PROMETHEUS, SVG, TEXT};
use crate::support::shop::{CACHE_BYTES, Shop};
use crate::support::{Scratch, assert_contains, wait_until};

const HEAP_METRICS: [&str; 4] =
    ["alloc_objects/count", "alloc_space/bytes", "inuse_objects/count", "inuse_space/bytes"];

/// The parameters that all flamegraph routes share. `route` ends in `?` or `&`, and its profile has `function`,
/// called in the span `request` on `thread`.
pub fn assert_graph_parameters(server: &Client, route: &str, function: &str, thread: &str) {
    let get = |query: &str| server.get(&format!("{route}{query}"));
    let folded = |query: &str| get(&format!("format=folded&{query}")).text(TEXT);
    let stack = |query: &str| folded(&format!("focus={function}&{query}")).lines().next().unwrap().to_owned();
    let root = |query: &str| stack(query).split(';').next().unwrap().to_owned();

    assert!(get("").text(SVG).starts_with("<svg"));
    assert_contains(&get("format=svg&title=Our+heading").text(SVG), "Our heading");
    assert!(get("format=pprof").pprof().strings.iter().any(|name| name.contains(function)));
    assert_eq!(get("format=pprof&metric=inuse_objects").pprof().default_metric(), "inuse_objects");
    assert!(folded(&format!("focus={function}")).lines().all(|line| line.contains(function)));
    assert!(!folded(&format!("ignore={function}")).contains(function));
    assert_contains(&root("group_by=span"), "request");
    assert_contains(&root("group_by=thread"), thread);
    assert_ne!(root("reverse=true"), root(""));
    for on in ["reverse", "reverse=1", "reverse=yes", "reverse=on"] {
        assert_eq!(root(on), root("reverse=true"));
    }
    for off in ["reverse=false", "reverse=0", "reverse=no", "reverse=off", "reverse=", "_=1", "timeout=32s"] {
        assert_eq!(root(off), root(""));
    }
    get("all_frames=true").text(SVG);
    for wrong in ["format=none", "metric=none", "focus=(", "group_by=none", "reverse=maybe", "unknown=1"] {
        get(wrong).expect(400, TEXT);
    }
}

#[test]
fn flamegraphs() {
    let shop = Shop::start(&[]);
    assert_contains(&shop.get("/").text(HTML), "load_catalog");
    assert_graph_parameters(&shop, "/flamegraph?", "load_catalog", "worker");
    let folded =
        |query: &str| shop.get(&format!("/flamegraph?format=folded&focus=load_catalog&{query}")).text(TEXT);
    assert!(folded("all_frames=true").matches(';').count() > folded("").matches(';').count());
    for (metric, value) in
        [("inuse_space", 16 << 20), ("alloc_space", 16 << 20), ("inuse_objects", 1), ("alloc_objects", 1)]
    {
        assert!(folded(&format!("metric={metric}")).ends_with(&format!(" {value}\n")), "{metric}");
    }

    wait_until("the history has begun", || shop.metric("heaplens_history_snapshots") > Some(0));
    shop.fill_cache();
    let growth = shop.get("/flamegraph?since=10m&format=folded").text(TEXT);
    assert!(growth.contains("fill_cache") && !growth.contains("load_catalog"), "{growth}");
    shop.get("/flamegraph?since=1h30m").text(SVG);
}

#[test]
fn cpu_profiles() {
    let shop = Shop::start(&[]);
    let view = "focus=a&ignore=b&group_by=thread&reverse=true&all_frames=true&title=Busy";
    assert_contains(&shop.get(&format!("/flamegraph/cpu?seconds=0.1&metric=cpu&{view}")).text(SVG), "Busy");
    shop.get("/flamegraph/cpu?seconds=0.1&frequency=1&format=folded").text(TEXT);
    let graph = shop.get("/flamegraph/cpu?seconds=0.1&frequency=1000&format=pprof&metric=samples").pprof();
    assert_eq!((graph.default_metric(), graph.period), ("samples", 1_000_000));

    let profile = shop.get("/debug/pprof/profile?seconds=0.1&frequency=100&gc=1&debug=0").pprof();
    assert_eq!(profile.metrics(), ["samples/count", "cpu/nanoseconds"]);
    assert_eq!(profile.period, 10_000_000);
    assert!((100_000_000..10_000_000_000).contains(&profile.duration_nanos));
    shop.get("/flamegraph/cpu?seconds=never").expect(400, TEXT);
    shop.get("/debug/pprof/profile?frequency=0").expect(400, TEXT);
}

#[test]
fn gos_routes() {
    let shop = Shop::start(&[]);
    for (route, default) in [("heap", "inuse_space"), ("allocs", "alloc_space")] {
        let profile = shop.get(&format!("/debug/pprof/{route}?gc=1&debug=0")).pprof();
        assert_eq!(profile.metrics(), HEAP_METRICS);
        assert_eq!(profile.default_metric(), default);
        assert!(profile.labels().contains_key(&("thread", "worker")));
        assert!(profile.labels().contains_key(&("span", "request > lookup")));

        let delta = shop.get(&format!("/debug/pprof/{route}?seconds=0.1")).pprof();
        assert!(delta.duration_nanos > 0 && !delta.labels().contains_key(&("span", "request > lookup")));
    }
    for (route, metrics) in [
        ("block", &["contentions/count", "delay/nanoseconds"][..]),
        ("mutex", &["contentions/count", "delay/nanoseconds"]),
        ("goroutine", &["goroutine/count"]),
        ("threadcreate", &["threadcreate/count"]),
    ] {
        assert_eq!(
            shop.get(&format!("/debug/pprof/{route}?seconds=1&gc=1&debug=0")).pprof().metrics(),
            metrics
        );
    }
}

#[test]
fn jeprofs_routes() {
    let shop = Shop::start(&[]);
    for route in ["/hprof", "/pprof/heap"] {
        let dump = shop.get(route).text(TEXT);
        assert!(dump.starts_with("heap_v2/16384\n"));
        for line in ["\nMAPPED_LIBRARIES:\n", "\n# time ", "\n# build-id "] {
            assert_contains(&dump, line);
        }
    }
    assert_eq!(shop.get("/pprof/cmdline").text(TEXT), std::env::current_exe().unwrap().to_str().unwrap());
    assert_eq!(shop.get("/pprof/symbol").text(TEXT), "num_symbols: 1\n");

    let dump = shop.get("/pprof/heap").text(TEXT);
    let addresses: Vec<_> = dump.split_whitespace().filter(|word| word.starts_with("0x")).collect();
    let names = shop.post("/pprof/symbol", &addresses.join("+")).text(TEXT);
    assert!(names.lines().all(|line| line.starts_with("0x") && line.contains('\t')), "{names}");
    assert_contains(&names, "load_catalog");
    shop.post("/pprof/symbol", "words").expect(400, TEXT);
}

#[test]
fn sampling() {
    let shop = Shop::start(&[]);
    let stopped = shop.post("/sampling/stop", "").json();
    assert_shape(&stopped, &fields::sampling());
    assert_eq!(stopped["active"], false);
    assert_contains(&shop.get("/flamegraph?format=folded").text(TEXT), "load_catalog");

    for (query, form, interval) in
        [("", "", 16 << 10), ("?interval=1GiB", "", 1 << 30), ("", "interval=60KiB", 64 << 10)]
    {
        let started = shop.post(&format!("/sampling/start{query}"), form).json();
        assert_eq!((&started["active"], &started["interval"]), (&json!(true), &json!(interval)));
    }
    shop.post("/sampling/start?interval=none", "").expect(400, TEXT);
}

#[test]
fn tracking() {
    let shop = Shop::start(&[]);
    assert_eq!(shop.get("/tracking?format=json").json()["active"], false);
    shop.get("/tracking").expect(409, TEXT);
    for (query, form, sizes) in [
        ("", "", [64 << 10, 1 << 30]),
        ("", "min_alloc_size=1.5m&backtrace_every=2Mi", [3 << 19, 2 << 20]),
        ("?min_alloc_size=8MiB&backtrace_every=32MiB", "", [8 << 20, 32 << 20]),
    ] {
        shop.post("/tracking/stop", "").json();
        let started = shop.post(&format!("/tracking/start{query}"), form).json();
        assert_eq!([&started["min_alloc_size"], &started["backtrace_every"]], sizes);
        assert_eq!(started["active"], true);
    }
    shop.post("/tracking/start", "").expect(409, TEXT);
    assert_eq!(shop.get("/status").json()["tracking"], true);
    shop.fill_cache();

    // Tracking that is already on is read, and left on.
    let listed = heaplens(&["track", &shop.url(""), "--for", "0.1s", "--json"]).json();
    assert_eq!(listed["active"], true);
    assert_eq!(shop.post("/tracking/stop", "").json()["active"], false);
    let result = shop.get("/tracking?format=json").json();
    assert_shape(&result, &fields::tracking());
    assert_shape(&listed, &fields::tracking());
    assert_eq!([&result["bytes"], &result["objects"]], [CACHE_BYTES, 1]);
    assert_eq!([&result["sites"][0]["span"], &result["sites"][0]["thread"]], ["request", "worker"]);

    assert_graph_parameters(&shop, "/tracking?", "fill_cache", "worker");
    let by_age = shop.get("/tracking?group_by=age&format=folded").text(TEXT);
    assert_ne!(by_age, shop.get("/tracking?format=folded").text(TEXT));
    assert!(shop.get("/tracking?format=pprof").pprof().labels().keys().any(|(key, _)| *key == "age"));
}

#[test]
fn leaks() {
    let shop = Shop::start(&[("HEAPLENS_SNAPSHOT_INTERVAL", "100ms"), ("HEAPLENS_MEMORY_LIMIT", "64GiB")]);
    shop.wait_for_more_snapshots(2);
    shop.fill_cache();
    shop.start_leaking();
    shop.wait_for_more_snapshots(25);

    let grown = json!({
        "wait": "null", "limit": "integer", "seconds_to_limit": "number", "history": [{ "used": "integer" }],
        "suspects": [with(fields::suspect("bytes_per_second"), json!({ "location": "string" }))],
        "levelled_off": [fields::plateau()],
    });
    for report in [shop.get("/leaks").json(), heaplens(&["leaks", &shop.url(""), "--json"]).json()] {
        assert_shape(&report, &fields::leaks());
        assert_shape(&report, &grown);
        assert_eq!([&report["verdict"], &report["unit"]], ["leak", "seconds"]);
        assert_eq!(report["suspects"][0]["span"], "request > checkout");
        assert_contains(&report["suspects"][0]["function"].to_string(), "leak_order");
        assert_contains(&report["levelled_off"][0]["function"].to_string(), "fill_cache");
    }
}

#[test]
fn memory_and_metrics() {
    let shop = Shop::start(&[("HEAPLENS_MEMORY_LIMIT", "64GiB")]);
    let memory = shop.get("/memory").json();
    assert_shape(&memory, &fields::memory());
    // A part that is added must not leave the released ones short.
    let parts = RSS_PARTS.iter().map(|&part| memory["parts"][part].as_u64().unwrap());
    assert_eq!(memory["rss"], parts.sum::<u64>());

    let sizes = ["used", "limit", "rss", "allocated", "untouched", "swapped", "history"];
    let mut series: Vec<String> = sizes.map(|size| format!("{size}_bytes")).into();
    series.push("history_snapshots".to_owned());
    series.extend(RSS_PARTS.map(|part| format!("rss_part_bytes{{part=\"{part}\"}}")));
    // A build sandbox may have no cgroup to read.
    if !memory["cgroup"].is_null() {
        assert_shape(&memory["cgroup"], &fields::cgroup());
        series.push("cgroup_usage_bytes".to_owned());
        series.extend(CGROUP_PARTS.map(|part| format!("cgroup_part_bytes{{part=\"{part}\"}}")));
    }
    let metrics = shop.get("/metrics").text(PROMETHEUS);
    for series in series {
        assert_contains(&metrics, &format!("# TYPE heaplens_{} gauge\n", series.split('{').next().unwrap()));
        assert_contains(&metrics, &format!("\nheaplens_{series} "));
    }
}

#[test]
fn status() {
    let shop = Shop::start(&[("HEAPLENS_UNWINDER", "neither")]);
    shop.get("/status?unknown=1").expect(400, TEXT);
    let status = shop.get("/status").json();
    assert_shape(&status, &fields::status());
    assert_eq!(status["ok"], true);
    assert_eq!(status["findings"][0]["severity"], "warning");

    let unprofiled = Shop::start(&[("_RJEM_MALLOC_CONF", "prof:false")]);
    let status = unprofiled.get("/status").json();
    assert_eq!(status["ok"], false);
    assert_eq!(status["findings"][0]["severity"], "error");
    unprofiled.get("/flamegraph").expect(409, TEXT);
    heaplens(&["doctor", &unprofiled.url("")]).exits_with(1);
}

#[test]
fn methods() {
    let dumps = Scratch::new();
    let shop = Shop::start(&[("HEAPLENS_DUMP_DIR", &dumps.path(""))]);
    for route in ["/sampling/stop", "/sampling/start", "/tracking/start", "/tracking/stop"] {
        assert_eq!(shop.get(route).expect(405, TEXT).header("Allow"), Some("POST"));
        for foreign in ["Sec-Fetch-Site: cross-site", "Origin: http://shop.invalid"] {
            shop.send("POST", route, &[foreign], "").expect(403, TEXT);
        }
        shop.send("POST", route, &[&format!("Origin: {}", shop.url(""))], "").json();
    }
    let readable = "/ /leaks /memory /metrics /saved /hprof /flamegraph /flamegraph/cpu?seconds=0.1 /status /status/ \
        /healthz /healthz?any=thing /tracking /debug/pprof/heap /debug/pprof/allocs /debug/pprof/profile?seconds=0.1 \
        /debug/pprof/block /debug/pprof/mutex /debug/pprof/goroutine /debug/pprof/threadcreate /pprof/heap \
        /pprof/cmdline /pprof/symbol";
    for route in readable.split(' ') {
        let head = shop.send("HEAD", route, &[], "");
        assert_eq!((head.status, head.body.len()), (200, 0), "{route}");
        assert_eq!(head.header("Cache-Control"), Some("no-store"));
        shop.send("DELETE", route, &[], "").expect(405, TEXT);
    }
}

#[test]
fn refusals() {
    let shop = Shop::start(&[]);
    // `go tool pprof` shows the message only with this header.
    assert_eq!(shop.get("/nowhere").expect(404, TEXT).header("X-Go-Pprof"), Some("1"));
    shop.get("/saved").expect(409, TEXT);
    shop.send("POST", "/pprof/symbol", &["Content-Length: 1000000000"], "").expect(413, TEXT);
    assert_eq!(shop.send("GET", "/healthz", &[&format!("Cookie: {}", "a".repeat(1 << 20))], "").status, 431);

    // Those that are admitted record until the shop is killed, so the first answer is a refusal.
    let (answers, first) = mpsc::channel();
    for _ in 0..17 {
        let (client, answers) = (Client::clone(&shop), answers.clone());
        thread::spawn(move || answers.send(client.get("/debug/pprof/heap?seconds=300")).is_ok());
    }
    let busy = first.recv().unwrap().expect(503, TEXT);
    assert!(busy.header("Retry-After").unwrap().parse::<u32>().is_ok());
}

#[test]
fn a_body_that_never_arrives_times_out() {
    Shop::start(&[]).send("POST", "/pprof/symbol", &["Content-Length: 10"], "").expect(408, TEXT);
}
