//! `heaplens top`.

use crate::desk::{Desk, named_dump, site};

const STACKS: &str = "\
shop::main;shop::load;serde_json::parse;alloc::vec::Vec<T>::push;__rust_alloc 600
shop::main;shop::retry;shop::load;malloc 100
shop::main;shop::login;shop::grab;xmalloc;malloc 200
shop::main;shop::render;shop::grab;xmalloc;malloc 100
";

#[test]
fn memory_is_credited_to_own_code_and_the_rows_add_up() {
    let desk = Desk::with(&[("input", STACKS)]);
    assert_eq!(
        desk.run("heaplens top input").quiet(),
        "inuse_space: 1000 B\n\nBYTES  SHARE  FUNCTION\n700 B  70.0%  shop::load\n300 B  30.0%  shop::grab\n"
    );
    let table = desk.run("heaplens top input --skip grab -n 1").quiet();
    assert!(table.ends_with("700 B  70.0%  shop::load\n300 B  30.0%  [2 more; raise --limit]\n"), "{table}");
    assert_eq!(site(&desk.json("heaplens top input --skip grab"), "login")["bytes"], 200);
}

#[test]
fn focus_and_ignore_choose_whole_stacks() {
    let desk = Desk::with(&[("input", STACKS)]);
    assert_eq!(desk.json("heaplens top input --focus load --ignore retry")["total"], 600);
    desk.run("heaplens top input --focus absent").warns("No stack is left");
}

#[test]
fn the_margin_follows_the_number_of_samples() {
    let desk = Desk::with(&[("input", &named_dump(&[("small", 100, 6_400), ("huge", 2, 128 << 20)]))]);
    let report = desk.json("heaplens top input");
    // 100 samples of 512 KiB each: 50 MiB, give or take 1.96 times the root of 100.
    let (small, huge) = (site(&report, "small"), site(&report, "huge"));
    assert!(small["bytes"] == 52_432_000 && small["objects"] == 819_250, "{small}");
    assert!(small["margin"].as_i64().unwrap().abs_diff(196 * 524_288 / 10) < 1_000, "{small}");
    assert!(huge["bytes"] == 128 << 20 && huge["margin"] == 0, "{huge}");
    assert!(desk.output("heaplens top input").contains(" 50.0 MiB  ± 9.8 MiB  28.1%  819,250  small"));

    let by_objects = desk.json("heaplens top input --metric inuse_objects");
    assert!(by_objects["total"] == 819_252 && by_objects["sites"][0]["function"] == "small");
    assert_eq!(desk.json("heaplens convert input --to pprof | heaplens top -"), report);
}

#[test]
fn a_dump_is_split_by_thread() {
    let dump = "heap_v2/1\n t*: 3: 30 [0: 0]\n t1: 1: 10 [0: 0] pool: 1\n\
        @ 0x11\n t*: 3: 30 [0: 0]\n t1: 1: 10 [0: 0]\n t2: 2: 20 [0: 0]\n";
    let report = Desk::with(&[("input", dump)]).json("heaplens top input --group-by thread");
    assert!(report["sites"][1]["group"] == "pool: 1" && report["sites"][1]["bytes"] == 10, "{report}");
}
