//! Every command but `run`, with its flags, exit codes and JSON.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::fields::{self, assert_shape, with};
use crate::support::command::{Process, Run, announced_address, heaplens};
use crate::support::http::{Client, TEXT, listen, respond};
use crate::support::pprof::Profile;
use crate::support::shop::Shop;
use crate::support::{MIB, Scratch, assert_contains, fixture};

const STACKS: &str = "main;load;xmalloc 300\nmain;parse 200\nmain;render 100\n";
const LATER_STACKS: &str = "main;load;xmalloc 900\nmain;parse 150\nmain;render 100\n";

fn column(report: &Value, field: &str) -> Value {
    report["sites"].as_array().unwrap().iter().map(|site| site[field].clone()).collect()
}

/// Each command that shows a profile, on `source`. Their output names its functions.
fn viewers(source: &str, earlier: &str) -> [Command; 4] {
    [
        heaplens(&["top", source, "--json"]),
        heaplens(&["flame", source]),
        heaplens(&["convert", source, "--to", "folded"]),
        heaplens(&["diff", earlier, source, "--json"]),
    ]
}

#[test]
fn help_version_and_completions() {
    let commands =
        ["serve", "flame", "top", "diff", "convert", "leaks", "track", "run", "doctor", "completions"];
    for flag in ["-h", "--help", "help"] {
        let help = heaplens(&[flag]).text();
        commands.iter().for_each(|command| assert_contains(&help, command));
    }
    for command in commands {
        for call in [[command, "-h"], [command, "--help"], ["help", command]] {
            assert_contains(&heaplens(&call).text(), &format!("heaplens {command}"));
        }
        heaplens(&[command, "--no-such-flag"]).exits_with(2);
    }
    for flag in ["-V", "--version"] {
        assert_eq!(heaplens(&[flag]).text(), concat!("heaplens ", env!("CARGO_PKG_VERSION"), "\n"));
    }
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        assert_contains(&heaplens(&["completions", shell]).text(), "sysroot");
    }
    heaplens(&[]).exits_with(2);
}

#[test]
fn flags_that_choose_what_to_show() {
    let (heap, earlier) = (fixture("stored/heap.pb.gz"), fixture("stored/earlier.pb.gz"));
    for index in 0..4 {
        let viewer = || viewers(&heap, &earlier).into_iter().nth(index).unwrap();
        let show = |flags: &[&str]| viewer().args(flags).text();
        let plain = show(&[]);
        assert!(plain.contains("leak_receipt") && plain.contains("load_into_cache"), "{:?}", viewer());
        for flags in [["--focus", "leak_rec.ipt"], ["--ignore", "load_into_c.che"]] {
            let shown = show(&flags);
            assert!(shown.contains("leak_receipt") && !shown.contains("load_into_cache"), "{flags:?}");
        }
        assert!(show(&["--metric", "inuse_space"]) == plain);
        for flags in [
            ["--metric", "inuse_objects"],
            ["--metric", "alloc_space"],
            ["--metric", "alloc_objects"],
            ["--group-by", "span"],
            ["--group-by", "thread"],
        ] {
            assert!(show(&flags) != plain, "{flags:?} changes nothing in {:?}", viewer());
        }
        // A table credits the same functions with or without it.
        assert!(show(&["--all-frames"]) != plain || plain.starts_with('{'));
        for wrong in [["--metric", "none"], ["--focus", "("], ["--group-by", "none"]] {
            viewer().args(wrong).exits_with(2);
        }
    }
}

#[test]
fn flags_that_find_names() {
    let (dump, earlier) = (fixture("stored/series/6.hprof"), fixture("stored/series/1.hprof"));
    let [root, dir, program] =
        ["", "/srv/shop", "/srv/shop/shop"].map(|end| fixture(&format!("stored/root{end}")));
    let commands =
        || viewers(&dump, &earlier).into_iter().chain([heaplens(&["leaks", &fixture("stored/series")])]);
    for flags in [
        &["--binary", &program][..],
        &["--binary", &dir],
        &["--binary", &root, "--binary", &program],
        &["--sysroot", &root],
    ] {
        commands().for_each(|mut command| assert_contains(&command.args(flags).text(), "leak_order"));
    }
    commands().for_each(|mut command| assert!(!command.text().contains("leak_order")));
}

#[test]
fn sources() {
    let scratch = Scratch::new();
    let stacks = scratch.write("stacks", STACKS);
    assert_eq!(heaplens(&["top", "-", "--json"]).stdin(File::open(&stacks).unwrap()).json()["total"], 600);
    for unreadable in [scratch.path("missing"), scratch.write("empty", "")] {
        for mut viewer in viewers(&unreadable, &stacks) {
            viewer.exits_with(1);
        }
    }

    let shop = Shop::start(&[]);
    let routes = ["", "/", "/hprof", "/pprof/heap", "/flamegraph", "/debug/pprof/heap", "/leaks"];
    for source in routes.map(|route| shop.url(route)).iter().chain([&shop.0]) {
        assert_contains(&heaplens(&["top", source]).text(), "load_catalog");
    }
    assert_eq!(
        heaplens(&["top", &shop.url("/flamegraph/cpu?seconds=0.1"), "--json"]).json()["metric"],
        "cpu"
    );
    heaplens(&["top", &shop.url("/flamegraph?since=10m"), "--json"]).json();
    heaplens(&["top", &shop.url("/saved")]).exits_with(1);

    let change =
        heaplens(&["diff", &shop.url(""), "--wait", "100ms", "--json", "--focus", "load_catalog"]).json();
    assert_eq!([&change["before"], &change["change"]], [16 * MIB, 0]);
    heaplens(&["diff", &stacks, "--wait", "100ms"]).exits_with(2);
}

#[test]
fn top() {
    let scratch = Scratch::new();
    let stacks = scratch.write("stacks", STACKS);
    let top = |flags: &[&str]| heaplens(&["top", &stacks, "--json"]).args(flags).json();
    let report = top(&["--skip", "xmalloc|parse"]);
    assert_eq!(column(&report, "function"), json!(["load", "main", "render"]));
    assert_eq!(column(&report, "value"), json!([300, 200, 100]));
    assert_eq!(report["sites"][0]["share"], 0.5);
    assert_eq!([&report["metric"], &report["unit"]], ["inuse_space", "bytes"]);
    let unknown =
        json!({ "margin": "null", "sites": [{ "location": "null", "margin": "null", "objects": "null" }] });
    assert_shape(&report, &unknown);
    for flag in ["-n", "--limit"] {
        assert_eq!(column(&top(&[flag, "2"]), "value"), json!([300, 200]));
    }
    assert_eq!(top(&["--metric", "alloc_objects"])["unit"], "count");
    assert_contains(&heaplens(&["top", &stacks]).text(), "render");

    let heap = fixture("stored/heap.pb.gz");
    assert_shape(&heaplens(&["top", &heap, "--json", "-n", "2"]).json(), &fields::top());
    let by_span = heaplens(&["top", &heap, "--json", "--focus", "leak_receipt", "--group-by", "span"]).json();
    assert_eq!(by_span["sites"][0]["group"], "request > checkout");
}

#[test]
fn lines() {
    let (exit, earlier) = (fixture("stored/exit.pb.gz"), fixture("stored/series/1.hprof"));
    let common = ["--json", "--sysroot", &fixture("stored/root"), "--skip", "leak_order|fill_cache"];
    // `main` calls the two functions from two lines.
    let rows =
        |flags: &[&str]| column(&heaplens(&["top", &exit]).args(common).args(flags).json(), "function");
    assert_eq!((rows(&[]), rows(&["--lines"])), (json!(["main"]), json!(["main", "main"])));
    let change = heaplens(&["diff", &earlier, &exit, "--lines"]).args(common).json();
    // These are of two processes, and still the cache's line is not added to the leak's.
    assert_eq!(column(&change, "before"), json!([16 * MIB]));
}

#[test]
fn diff() {
    let scratch = Scratch::new();
    let (before, after) = (scratch.write("before", STACKS), scratch.write("after", LATER_STACKS));
    let diff = |flags: &[&str]| heaplens(&["diff", &before, &after, "--json"]).args(flags).json();
    let report = diff(&["--skip", "xmalloc"]);
    assert_eq!([&report["before"], &report["after"], &report["change"]], [600, 1150, 550]);
    assert_eq!(column(&report, "function"), json!(["load", "parse"]));
    assert_eq!(column(&report, "change"), json!([600, -50]));
    assert_shape(&report, &json!({ "margin": "null", "within_noise": "null" }));
    for flag in ["-n", "--limit"] {
        assert_eq!(column(&diff(&[flag, "1"]), "change"), json!([600]));
    }
    assert_contains(&heaplens(&["diff", &before, &after]).text(), "parse");
    heaplens(&["diff", &before]).exits_with(2);

    let (earlier, heap) = (fixture("stored/earlier.pb.gz"), fixture("stored/heap.pb.gz"));
    let report =
        heaplens(&["diff", &earlier, &heap, "--json", "--focus", "leak_receipt", "--group-by", "span"])
            .json();
    assert_shape(&report, &fields::diff());
    assert_eq!(report["sites"][0]["group"], "request > checkout");
}

#[test]
fn drawing_and_output() {
    let scratch = Scratch::new();
    let (before, after) = (scratch.write("before", STACKS), scratch.write("after", LATER_STACKS));
    for call in [&["flame", &after][..], &["diff", &before, &after]] {
        let draw = |flags: &[&str]| heaplens(call).args(["-o", "-"]).args(flags).text();
        assert!(draw(&[]).starts_with("<svg") && draw(&["--reverse"]) != draw(&[]));
        assert_contains(&draw(&["--title", "Our heading"]), "Our heading");
    }
    for (call, start) in [
        (&["flame", &after][..], "<svg"),
        (&["diff", &before, &after], "<svg"),
        (&["convert", &after, "--to", "folded"], "main;load"),
        (&["leaks", &before, &after], "<!doctype html>"),
    ] {
        for flag in ["-o", "--output"] {
            heaplens(call).args([flag, &scratch.path("out")]).exits_with(0);
            assert!(scratch.read("out").to_lowercase().starts_with(start), "{call:?}");
            fs::remove_file(scratch.path("out")).unwrap();
        }
        assert!(heaplens(call).args(["-o", "-"]).text().to_lowercase().starts_with(start));
        heaplens(call).args(["-o", &after]).exits_with(2);
    }
}

#[test]
fn convert() {
    let scratch = Scratch::new();
    let stacks = scratch.write("stacks", STACKS);
    let pprof = heaplens(&["convert", &stacks, "--to", "pprof"]).exits_with(0);
    assert_eq!(Profile::parse(&pprof).metrics(), ["inuse_space/bytes"]);
    assert_eq!(heaplens(&["convert", &scratch.write("pprof", pprof), "--to", "folded"]).text(), STACKS);
    heaplens(&["convert", &stacks]).exits_with(2);
}

#[test]
fn leaks() {
    let series = |count: i64, leak: i64| {
        let dir = Scratch::new();
        for index in 0..count {
            let (orders, cache) = (MIB + index * leak, MIB + index.min(2) * 64 * MIB);
            let path =
                dir.write(&format!("{index}.folded"), format!("main;orders {orders}\nmain;cache {cache}\n"));
            // Equal dates, so that rates are per dump however slowly the files are written.
            File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        dir
    };
    let judge = |dir: Scratch, verdict: &str, gate: i32| {
        heaplens(&["leaks", &dir.path(""), "--fail-on-leak"]).exits_with(gate);
        let report = heaplens(&["leaks", &dir.path(""), "--json"]).json();
        assert_shape(&report, &fields::leaks());
        assert_eq!([&report["verdict"], &report["unit"]], [verdict, "dumps"]);
        report
    };
    judge(series(12, 0), "none", 0);
    assert_shape(&judge(series(3, 8 * MIB), "too-early", 1), &json!({ "wait": "number" }));
    let report = judge(series(12, 8 * MIB), "leak", 1);
    let grown =
        json!({ "suspects": [fields::suspect("bytes_per_dump")], "levelled_off": [fields::plateau()] });
    assert_shape(&report, &grown);
    assert_eq!(report["suspects"][0]["stack"], json!(["orders", "main"]));
    assert_eq!(report["suspects"][0]["bytes_per_dump"], (8 * MIB) as f64);
    assert_eq!(report["levelled_off"][0]["function"], "cache");
}

#[test]
fn track() {
    let (shop, scratch) = (Shop::start(&[]), Scratch::new());
    let track = || heaplens(&["track", &shop.url(""), "--for", "100ms"]);
    let result = track().args(["--json", "--min-alloc-size", "1GiB", "--backtrace-every", "2GiB"]).json();
    assert_shape(&result, &with(fields::tracking(), json!({ "sites": "array", "reports": "array" })));
    assert_eq!([&result["min_alloc_size"], &result["backtrace_every"]], [1024 * MIB, 2048 * MIB]);
    assert_eq!(result["active"], false);
    for flag in ["-o", "--output"] {
        track().args([flag, &scratch.path(flag)]).exits_with(0);
        assert!(scratch.read(flag).starts_with("<svg"));
    }
    assert_eq!(heaplens(&["top", &shop.url("/tracking"), "--json"]).json()["metric"], "inuse_space");
}

#[test]
fn doctor() {
    heaplens(&["doctor", env!("CARGO_BIN_EXE_heaplens")]).exits_with(0);
    heaplens(&["doctor", &fixture("stored/root/srv/shop/shop")]).exits_with(1);
}

#[test]
fn the_token_reaches_the_service() {
    let scratch = Scratch::new();
    let token = scratch.write("token", "word\n");
    let shop = Shop::start(&[("HEAPLENS_TOKEN_FILE", &token)]);
    let url = shop.url("");
    for call in [
        &["top", &url][..],
        &["flame", &url],
        &["convert", &url, "--to", "folded"],
        &["diff", &url, &url],
        &["leaks", &url, "-o", "-"],
        &["track", &url, "--for", "10ms"],
        &["doctor", &url],
    ] {
        heaplens(call).exits_with(1);
        heaplens(call).args(["--token-file", &token]).exits_with(0);
        heaplens(call).env("HEAPLENS_TOKEN_FILE", &token).exits_with(0);
    }
}

#[test]
fn serve_and_healthcheck() {
    for (flags, variable) in [
        (&["--listen", "127.0.0.1:0"][..], "off"),
        (&["--demo"], "127.0.0.1:0"),
        (&["--demo", "--leak-rate", "2MiB"], "0"),
    ] {
        let mut serve = heaplens(&["serve"]);
        serve.stderr(Stdio::null());
        let mut process =
            Process::spawn(serve.args(flags).env("HEAPLENS_LISTEN", variable).stdout(Stdio::piped()));
        let server = Client(announced_address(process.0.stdout.take().unwrap()));
        assert_eq!(server.get("/healthz").text(TEXT), "ok\n");
        // Hidden, but every image's health check runs it.
        heaplens(&["healthcheck", &server.0]).exits_with(0);
        heaplens(&["healthcheck"]).env("HEAPLENS_LISTEN", &server.0).exits_with(0);
        heaplens(&["serve", "--listen", &server.0]).exits_with(1);

        Command::new("sh").args(["-c", &format!("kill {}", process.0.id())]).exits_with(0);
        assert_eq!(process.0.wait().unwrap().code(), Some(0));
    }
    heaplens(&["serve", "--listen", "no port"]).exits_with(2);
    heaplens(&["healthcheck", "off"]).exits_with(0);
    let unhealthy = listen(|stream| respond(stream, |_| None));
    heaplens(&["healthcheck", &unhealthy]).exits_with(1);
}
