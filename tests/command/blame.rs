//! Who is blamed, what is said when nobody can be, and the options that every view shares.

use crate::common::{Demo, get};
use crate::desk::{Desk, site};

const MAPS: &str = "MAPPED_LIBRARIES:\n00008000-00009000 r-xp 00000000 b3:02 100 /no/sensor\n\
    76c36000-76ca3000 r-xp 00000000 b3:02 101 /no/libjemalloc.so.2\n";

#[test]
fn a_dump_whose_stacks_were_not_walked_says_so_and_asks_for_no_symbols() {
    let dump = |stack: &str| {
        format!("heap_v2/524288\n t*: 10: 41943040 [0: 0]\n@ {stack}\n t*: 10: 41943040 [0: 0]\n{MAPS}")
    };
    let named = format!("--- symbol\n0x76c40010 prof_backtrace_impl\n---\n--- heap\n{}", dump("0x76c40010"));
    for input in [dump(""), dump("0x76c40010"), dump("0x8010"), named] {
        let desk = Desk::with(&[("input", &input)]);
        for line in ["heaplens top input", "heaplens convert input --to pprof | heaplens top -"] {
            let report = desk.json(line);
            let notes = report["notes"].to_string();
            assert!(
                report["total"] == 41_957_115 && notes.matches("could not walk").count() == 1,
                "{report:#}"
            );
            assert!(!notes.contains("debug symbols"), "{report:#}");
        }
    }
}

#[test]
fn a_metric_that_holds_nothing_points_to_one_that_does() {
    let desk = Desk::with(&[("input", "heap_v2/1\n t*: 0: 0 [2: 32]\n@ 0x11 0x21\n t*: 0: 0 [2: 32]\n")]);
    desk.run("heaplens top input").warns("nothing of inuse_space, but it does of the metric alloc_space");
    assert!(!desk.run("heaplens diff input input").ok().stderr.contains("holds nothing"));
}

#[test]
fn every_printed_name_can_be_focused_on() {
    let derived = "<shop::model::_::<impl serde::Deserialize for shop::model::Payload>::deserialize::__Visitor as \
        serde::de::Visitor>::visit_map";
    let names = ["cart::{async_fn#0}", "main.(*Cart).Add", "Grid::operator[]", "app+0x1f", derived];
    let stacks: String = names.iter().zip(1..).map(|(name, bytes)| format!("{name} {bytes}\n")).collect();
    let desk = Desk::with(&[("input", &stacks)]);
    let table = desk.output("heaplens top input");
    assert!(table.contains("  shop::model::Payload::deserialize\n"), "{table}");
    assert_eq!(table.lines().count(), 3 + names.len());
    for row in table.lines().skip(3) {
        let (bytes, name) = (row.split_whitespace().next().unwrap(), row.rsplit("  ").next().unwrap());
        assert_eq!(
            desk.json(&format!("heaplens top input --focus '{name}'"))["total"].to_string(),
            bytes,
            "{name}"
        );
    }
    assert_eq!(desk.json("heaplens top input")["sites"][0]["function"], derived);
}

#[test]
fn skip_works_on_every_view_and_on_the_verdict() {
    let desk = Desk::new();
    for step in 1..=8 {
        desk.write(&format!("heap.{step}"), format!("main;keep;grab;malloc {}\n", step << 24));
    }
    assert_eq!(desk.output("heaplens convert heap.1 --to folded --skip grab"), "main;keep 16777216\n");
    assert!(!desk.output("heaplens flame heap.1 --skip grab").contains("<title>grab"));
    assert_eq!(site(&desk.json("heaplens diff heap.1 heap.2 --skip grab"), "keep")["change"], 1 << 24);
    for (flags, suspect) in [("", "grab"), ("--skip grab", "keep")] {
        assert_eq!(desk.json(&format!("heaplens leaks . {flags}"))["suspects"][0]["function"], suspect);
    }
}

#[test]
fn a_service_skips_and_draws_with_inferno() {
    let (demo, desk) = (Demo::leaking(), Desk::new());
    let folded = get(demo.address, "/flamegraph?format=folded&skip=leak_receipt").text();
    assert!(folded.contains("place_order") && !folded.contains("leak_receipt"), "{folded}");
    let tracked =
        desk.json(&format!("heaplens track {} --for 1s --skip leak_receipt", demo.url))["sites"].to_string();
    assert!(tracked.contains("place_order") && !tracked.contains("leak_receipt"), "{tracked}");
    let scraped = desk.output(&format!("heaplens top '{}/debug/pprof/heap?skip=leak_receipt'", demo.url));
    assert!(scraped.contains("place_order") && !scraped.contains("leak_receipt"), "{scraped}");
    assert!(!get(demo.address, "/?skip=leak_receipt").text().contains("leak_receipt"));

    let by_command = desk.output(&format!("heaplens flame {} --renderer inferno", demo.url));
    for svg in [get(demo.address, "/flamegraph?renderer=inferno").text(), by_command] {
        assert!(svg.contains("jonhoo/inferno") && svg.contains("leak_receipt ("));
    }
    get(demo.address, "/flamegraph?renderer=perl").assert_refusal(400, "choose heaplens or inferno");
}
