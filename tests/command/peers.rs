//! Real programs on Debian's jemalloc, checked against jeprof, `go tool pprof` and flamegraph.pl.

use crate::common::{Demo, folded_total};
use crate::desk::{Desk, site};

const PROFILED: &str = "LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=prof:true,prof_final:true,prof_prefix:final";

/// The total of the one dump that the program left, once jeprof has agreed with it.
#[track_caller]
fn agreed_total(desk: &Desk, program: &str, flag: &str, metric: &str) -> i64 {
    let theirs = folded_total(&desk.output(&format!("jeprof --collapsed {flag} {program} final.*.heap")), "");
    let ours = desk.json(&format!("heaplens top final.*.heap --metric {metric}"))["total"].as_i64().unwrap();
    // jeprof rounds once for each stack too, but its own way.
    let stacks: u64 = desk.output("grep -c ^@ final.*.heap").trim().parse().unwrap();
    assert!(ours.abs_diff(theirs) <= stacks, "{metric}: {ours}, and jeprof has {theirs}");
    ours
}

fn with_orders() -> Desk {
    let desk = Desk::with(&[("orders.cc", include_str!("programs/orders.cc"))]);
    desk.output(&format!("c++ -g -O1 orders.cc -o orders; {PROFILED},prof_accum:true ./orders"));
    desk
}

#[test]
#[ignore = "needs redis-server, redis-cli and jeprof"]
fn redis_gives_jeprofs_total() {
    let desk = Desk::new();
    desk.output(&format!(
        "timeout 60 env {PROFILED} redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes >log &
         for _ in $(seq 300); do [ -S socket ] || sleep 0.1; done
         redis-cli -s socket debug populate 50000 key 1000; redis-cli -s socket shutdown; wait"
    ));
    assert!(agreed_total(&desk, "\"$(command -v redis-server)\"", "", "inuse_space") > 30 << 20);
    let top = desk.json("heaplens top final.*.heap")["sites"][0].take();
    assert!(["_sdsnewlen", "sdsnewlen"].contains(&top["function"].as_str().unwrap()), "{top}");
    let report = desk.json("heaplens top final.*.heap --focus debugCommand --skip sds");
    assert_eq!(report["sites"][0]["function"], "createStringObject", "{report:#}");
}

#[test]
#[ignore = "needs Debian's python3 and jeprof"]
fn python_gives_jeprofs_total() {
    let desk = Desk::new();
    let script = "import ctypes; kept = [bytes(5000 + n) for n in range(8000)]; ctypes.CDLL(None).exit(0)";
    desk.output(&format!("{PROFILED} /usr/bin/python3 -c '{script}'"));
    assert!(agreed_total(&desk, "/usr/bin/python3", "", "inuse_space") > 40 << 20);
}

#[test]
#[ignore = "needs g++ and jeprof"]
fn a_cpp_program_gives_jeprofs_totals_and_its_own_names() {
    let desk = with_orders();
    for metric in ["inuse_space", "inuse_objects", "alloc_space", "alloc_objects"] {
        agreed_total(&desk, "orders", &format!("--{metric}"), metric);
    }
    let report = desk.json("heaplens top final.*.heap");
    let (orders, receipts) = (site(&report, "shop::Orders<int>::add"), site(&report, "shop::print_receipt"));
    assert!(orders["bytes"].as_i64().unwrap().abs_diff(64 << 20) < 32 << 20, "{report:#}");
    assert!(receipts["bytes"].as_i64().unwrap().abs_diff(24 << 20) < 1 << 20, "{report:#}");
    assert!(receipts["location"].as_str().unwrap().ends_with("orders.cc:12"), "{report:#}");
}

#[test]
#[ignore = "needs jeprof and curl"]
fn what_jeprof_saves_as_raw_is_read_with_its_names() {
    let (demo, desk) = (Demo::leaking(), Desk::new());
    desk.output(&format!("JEPROF_TMPDIR=. jeprof --raw {}/pprof/heap >raw", demo.url));
    let theirs = desk.output("jeprof --collapsed raw");
    // The sysroot is empty, so no name can come from a binary.
    let ours = desk
        .output("mkdir empty; sed -i '/^# build-id/d' raw; heaplens convert raw --to folded --sysroot empty");
    for part in ["", "leak_receipt"] {
        let (ours, theirs) = (folded_total(&ours, part), folded_total(&theirs, part));
        assert!(ours > 0 && ours.abs_diff(theirs) < 100, "{part}: {ours}, and jeprof has {theirs}");
    }
}

#[test]
#[ignore = "needs g++, libjemalloc2, go and flamegraph.pl"]
fn other_tools_open_what_convert_writes() {
    let desk = with_orders();
    let total = &desk.json("heaplens top final.*.heap")["total"];
    desk.output("heaplens convert final.*.heap --to pprof -o heap.pb.gz; heaplens convert final.*.heap --to folded -o folded");
    let listing = desk.output("rm orders; CGO_ENABLED=0 go tool pprof -top -cum -unit B heap.pb.gz");
    assert!(
        listing.contains(&format!("of {total}B total")) && listing.contains("shop::print_receipt"),
        "{listing}"
    );

    let drawn = desk.run("PATH=$PATH:/usr/share/perl5/Devel/NYTProf; perl -S flamegraph.pl folded").quiet();
    assert!(
        drawn.replace(',', "").contains(&format!("all ({total} samples"))
            && drawn.contains("shop::print_receipt")
    );
}
