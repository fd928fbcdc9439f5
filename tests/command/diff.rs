//! `heaplens diff`.

use crate::common::{Demo, post};
use crate::desk::{Desk, frames_of, named_dump, site};

#[test]
fn growth_and_release_are_drawn_apart() {
    let desk = Desk::with(&[
        ("before", "p;a 10\np;b 10\nq;gone 40\nq;same 5\n"),
        ("after", "p;a 30\np;b 30\nq;same 5\n"),
    ]);
    let table = "inuse_space: from 65 B to 65 B, 0 B\n\n\
        CHANGE  BEFORE  AFTER  FUNCTION\n \
        -40 B    40 B    0 B  gone\n \
        +20 B    10 B   30 B  a\n \
        +20 B    10 B   30 B  b\n";
    assert_eq!(desk.output("heaplens diff before after -o diff.svg"), table);
    assert_eq!(
        frames_of(&desk.read("diff.svg")),
        ["a +20 B", "b +20 B", "gone -40 B", "grew +40 B", "p +40 B", "q -40 B", "released -40 B"]
    );
    let piped = desk.run("heaplens diff before after -o -").ok();
    assert_eq!((piped.stdout, &*piped.stderr), (desk.read("diff.svg"), table));
}

#[test]
fn a_change_that_sampling_could_explain_is_marked() {
    let desk = Desk::with(&[
        ("before", &named_dump(&[("steady", 100, 6_400), ("leak", 100, 6_400)])),
        ("after", &named_dump(&[("leak", 140, 8_960), ("steady", 120, 7_680), ("one_block", 1, 16 << 20)])),
    ]);
    let report = desk.json("heaplens diff before after");
    let noise = ["steady", "leak", "one_block"].map(|name| site(&report, name)["within_noise"].as_bool());
    assert_eq!(noise, [Some(true), Some(false), Some(false)]);
    let table = desk.output("heaplens diff before after");
    assert!(table.contains("noise  steady") && table.matches("noise").count() == 1, "{table}");
}

#[test]
fn counts_of_all_allocations_tell_a_slow_leak_from_turnover() {
    let dump = |live: u64, ever: u64, library: &str| {
        let counts = format!("[{ever}: {}]", ever * 64);
        named_dump(&[("grow", live, live * 64)]).replace("[0: 0]", &counts)
            + library
            + " r-xp 0 0:0 8 /no/lib.so\n"
    };
    let desk = Desk::with(&[
        ("before", &dump(2_000, 2_000, "7000-8000")),
        ("leaked", &dump(2_025, 2_025, "7000-8000")),
        ("churned", &dump(2_025, 9_000, "7000-8000")),
        ("restarted", &dump(2_025, 2_025, "8000-9000")),
    ]);
    let verdict = |after: &str| {
        let report = desk.json(&format!("heaplens diff before {after}"));
        (report["margin"].as_i64().unwrap() >> 20, report["within_noise"] == true)
    };
    // 1.96 times 512 KiB times the root of 25, or of 4,025.
    assert_eq!(["leaked", "churned", "restarted"].map(verdict), [(4, false), (62, true), (62, true)]);
}

#[test]
fn a_profile_equals_its_own_conversions() {
    let desk = Desk::with(&[("input", "start_thread;shop::load;malloc 7\nshop::load 2\n")]);
    for format in ["folded", "pprof"] {
        let text =
            desk.output(&format!("heaplens convert input --to {format} | heaplens diff - input -o diff.svg"));
        assert!(text.ends_with("No function's total changed.\n"), "{text}");
        assert_eq!(frames_of(&desk.read("diff.svg")), ["grew +0 B"]);
    }
}

#[test]
fn profiles_in_the_wrong_order_are_warned_of() {
    let at = |time: u32| format!("{}# time {time}.000\n", named_dump(&[("load", 1, 64)]));
    let desk = Desk::with(&[("early", &at(1_000)), ("late", &at(1_090))]);
    desk.run("heaplens diff late early").warns("taken 1 min 30 s after the second");
    assert!(!desk.run("heaplens diff early late").ok().stderr.contains("warning"));
}

#[test]
fn the_gate_fails_on_growth_that_is_above_its_limit_and_beyond_noise() {
    let dump = |samples: u64| named_dump(&[("cache", samples, samples * 64)]);
    let desk = Desk::with(&[
        ("small", "a 1000\nb 50\n"),
        ("large", "a 2024\nb 50\n"),
        ("before", &dump(100)),
        ("noisy", &dump(120)),
        ("grown", &dump(200)),
    ]);
    let failed = desk.run("heaplens diff small large --fail-above 1023 --json -o diff.svg");
    assert!(failed.code == Some(1) && failed.stderr.contains("grew by 1.0 KiB, which is more than 1023 B"));
    assert!(failed.stdout.contains("\"change\": 1024") && desk.read("diff.svg").contains("grew"));
    for passing in [
        "small large --fail-above 1Ki",
        "large small --fail-above 0",
        "small large --fail-above 0 --ignore a",
    ] {
        assert!(
            !desk.run(&format!("heaplens diff {passing}")).ok().stderr.contains("fail-above"),
            "{passing}"
        );
    }
    // 10 MiB ± 14.5 MiB, and 50 MiB ± 17 MiB.
    desk.run("heaplens diff before noisy --fail-above 1Mi").warns("could hide in noise of ± 14.5 MiB");
    assert_eq!(desk.run("heaplens diff before grown --fail-above 10Mi").code, Some(1));
    desk.run("heaplens diff before grown --fail-above 60Mi").ok();
    desk.run("heaplens diff small large --fail-above much").assert_refusal(2, "is not a size");
}

#[test]
fn the_gate_does_not_pass_what_it_cannot_see() {
    let whole = named_dump(&[("cache", 100, 6_400), ("leak", 100, 6_400)]);
    let desk = Desk::with(&[("whole", &whole), ("cut", &whole[..whole.rfind("@ 0x").unwrap() + 4])]);
    let run = desk.run("heaplens diff whole cut --fail-above 10Mi");
    assert!(run.code == Some(1) && run.stderr.contains("the later profile lacks stacks"), "{}", run.stderr);

    let demo = Demo::start(&[], &[]);
    desk.output(&format!("heaplens convert {} --to pprof -o earlier", demo.url));
    post(demo.address, "/sampling/start?interval=64KiB").ok();
    let run = desk.run(&format!("heaplens diff earlier {} --fail-above 1Gi", demo.url));
    assert!(run.code == Some(1) && run.stderr.contains("sampling was switched in between"), "{}", run.stderr);
}
