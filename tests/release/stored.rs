//! What the release stored opens whole. `stored/README.md` says what each file is.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::fields::{self, assert_shape};
use crate::routes::assert_graph_parameters;
use crate::support::command::{Run, heaplens};
use crate::support::http::{HTML, TEXT};
use crate::support::pprof::Profile;
use crate::support::shop::Shop;
use crate::support::{MIB, Scratch, assert_contains, file_names, fixture};

pub const SHOPS_BUILD_ID: &str = "f4e0f2c18370e3db81c25769136cfc925074f02f";
const TOTALS: &str = include_str!("stored/totals.txt");
// The release's own words, by which later versions must know these notes.
const UNNAMED_SHARE: &str = "% of the total has a frame with no name";
const NO_NAMES: &str = "No names from shop: ";

fn stored(name: &str) -> String {
    fixture(&format!("stored/{name}"))
}

fn open(command: &str, name: &str) -> Command {
    heaplens(&[command, &stored(name)])
}

fn files() -> BTreeSet<&'static str> {
    TOTALS.lines().filter_map(|line| line.split(' ').next()).collect()
}

fn as_pprof(name: &str) -> Profile {
    Profile::parse(&open("convert", name).args(["--to", "pprof", "--all-frames"]).exits_with(0))
}

fn notes(report: &Value) -> Vec<&str> {
    report["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap()).collect()
}

#[test]
fn totals_are_those_that_the_release_gave() {
    for line in TOTALS.lines() {
        let [name, metric, total, ref focused @ ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let top = |flags: &[&str]| {
            open("top", name).args(["--json", "--sysroot", &stored("root")]).args(flags).json()
        };
        let whole = if focused.is_empty() { top(&["--metric", metric]) } else { top(&[]) };
        assert_eq!(whole["metric"], metric, "{line}");
        assert_eq!(whole["total"].to_string(), total, "{line}");
        if let [focused] = focused {
            assert_eq!(top(&["--focus", "leak_|render_page"])["total"].to_string(), *focused, "{line}");
        }
    }
}

#[test]
fn every_file_is_drawn() {
    for name in files() {
        assert!(open("flame", name).text().starts_with("<svg"), "{name}");
    }
}

#[test]
fn pprof_keeps_its_labels_notes_times_and_build_ids() {
    for name in files().into_iter().filter(|name| name.ends_with(".pb.gz")) {
        let (old, new) = (Profile::open(&stored(name)), as_pprof(name));
        assert_eq!(new.metrics(), old.metrics(), "{name}");
        assert_eq!(new.labels(), old.labels(), "{name}");
        assert_eq!(new.build_ids(), old.build_ids(), "{name}");
        let times = |profile: &Profile| (profile.time_nanos, profile.duration_nanos, profile.period);
        assert_eq!(times(&new), times(&old), "{name}");

        // The share without names is worked out anew for each view.
        let report = open("top", name).arg("--json").json();
        for note in old.notes().into_iter().filter(|note| !note.contains(UNNAMED_SHARE)) {
            assert!(new.notes().contains(&note) && notes(&report).contains(&note), "{name} lost {note:?}");
        }
    }
}

#[test]
fn labels_group_the_stacks() {
    for name in ["heap.pb.gz", "allocs.pb.gz", "delta.pb.gz", "tracking.pb.gz"] {
        for (label, group) in [("span", "request > checkout"), ("thread", "shop")] {
            let report =
                open("top", name).args(["--json", "--focus", "leak_receipt", "--group-by", label]).json();
            assert_eq!(report["sites"][0]["group"], group, "{name}");
            assert!(report["sites"][0]["location"].as_str().unwrap().ends_with("checkout.rs:26"), "{name}");
        }
    }
    let by_thread = open("top", "series/1.hprof").args(["--json", "--group-by", "thread"]).json();
    assert_eq!(by_thread["sites"][0]["group"], "t0");
}

#[test]
fn changes_and_exact_records_have_no_margin() {
    for name in ["delta.pb.gz", "since.pb.gz", "tracking.pb.gz"] {
        assert_eq!(open("top", name).arg("--json").json()["margin"], Value::Null, "{name}");
    }
}

#[test]
fn folded_stacks_come_back_line_for_line() {
    let lines = |text: String| text.lines().map(str::to_owned).collect::<BTreeSet<_>>();
    for name in ["exit.folded", "spans.folded", "since.folded"] {
        let written = open("convert", name).args(["--to", "folded", "--all-frames"]).text();
        assert_eq!(lines(written), lines(fs::read_to_string(stored(name)).unwrap()), "{name}");
    }
}

#[test]
fn a_dumps_trailer_gives_its_time_and_build_ids() {
    let profile = as_pprof("series/6.hprof");
    assert_eq!((profile.time_nanos + 500_000) / 1_000_000, 1_798_216_507_738);
    assert!(profile.build_ids().contains(SHOPS_BUILD_ID));
    assert_eq!(profile.build_ids().len(), 4);

    let report = open("top", "series/6.hprof").args(["--json", "--sysroot", &stored("root")]).json();
    assert_eq!(report["sites"][0]["function"], "leak_order");
    assert_eq!(report["sites"][0]["location"], "/srv/shop/shop.c:9");

    // The same code under another build ID is another build.
    let mut program = fs::read(stored("root/srv/shop/shop")).unwrap();
    let start = u128::from_str_radix(&SHOPS_BUILD_ID[..32], 16).unwrap().to_be_bytes();
    let at = program.windows(start.len()).position(|bytes| bytes == start).unwrap();
    program[at] ^= 1;
    open("top", "series/6.hprof").args(["--binary", &Scratch::new().write("shop", program)]).exits_with(1);
}

#[test]
fn dumps_are_judged_in_the_order_of_their_trailers() {
    let dir = Scratch::new();
    for (index, name) in file_names(stored("series")).iter().rev().enumerate() {
        dir.write(&format!("{index}.hprof"), fs::read(stored(&format!("series/{name}"))).unwrap());
    }
    let report = heaplens(&["leaks", &dir.path(""), "--json", "--sysroot", &stored("root")]).json();
    assert_eq!([&report["verdict"], &report["unit"]], ["leak", "seconds"]);
    assert_shape(&report, &json!({ "suspects": [fields::suspect("bytes_per_second")] }));
    assert_eq!(report["suspects"][0]["function"], "leak_order");
    assert_eq!(report["suspects"][0]["series"], json!([1, 2, 3, 4, 5, 6].map(|orders| orders * 16 * MIB)));
}

#[test]
fn notes_on_missing_names_go_once_the_names_are_found() {
    let old = Profile::open(&stored("unnamed.pb.gz"));
    assert!(
        matches!(old.notes()[..], [first, second] if first.starts_with(NO_NAMES) && second.contains(UNNAMED_SHARE))
    );
    let about_shop = |flags: &[&str]| {
        let report = open("top", "unnamed.pb.gz").arg("--json").args(flags).json();
        notes(&report).iter().filter(|note| note.contains("shop")).count()
    };
    // A note that is not recognized would be given twice, or stay when it is no longer true.
    assert_eq!(about_shop(&[]), 2);
    assert_eq!(about_shop(&["--binary", &stored("root/srv/shop/shop")]), 0);
}

#[test]
fn what_was_converted_from_a_cut_off_file_is_left_out_of_a_verdict() {
    let judge = |name: &str| {
        let report = open("leaks", "series").args([&stored(name), "--json"]).json();
        report["history"].as_array().unwrap().len()
    };
    for name in ["cut/stacks.pb.gz", "cut/counts.pb.gz", "cut/gzip.pb.gz", "cut/folded.pb.gz"] {
        assert_eq!(judge(name), 6, "{name}");
        open("leaks", name).exits_with(1);
    }
    // These have all their stacks.
    assert_eq!(judge("unnamed.pb.gz"), 7);
    open("leaks", "cut/maps.pb.gz").exits_with(0);
}

#[test]
fn a_dump_directory_is_served_and_judged() {
    let (dir, names) = (Scratch::new(), file_names(stored("dumps")));
    for name in &names {
        dir.write(name, fs::read(stored(&format!("dumps/{name}"))).unwrap());
    }
    // Newest first: the time, the mark, and the live bytes.
    let expected = [
        (1_798_216_144, 90, 311_595_606),
        (1_798_216_129, 80, 279_723_746),
        (1_798_216_123, 70, 235_193_243),
    ];

    // No mark is near this limit, so the shop adds no file of its own.
    let shop = Shop::start(&[("HEAPLENS_DUMP_DIR", &dir.path("")), ("HEAPLENS_MEMORY_LIMIT", "1024GiB")]);
    let (list, page) = (shop.get("/saved").json(), shop.get("/").text(HTML));
    let verdict = heaplens(&["leaks", &dir.path(""), "--json"]).json();
    assert_shape(&list, &fields::saved());
    for (index, (name, (time, percent, total))) in names.iter().rev().zip(expected).enumerate() {
        let listed = &list["profiles"][index];
        assert_eq!(
            json!([listed["name"], listed["time"], listed["percent"], listed["this_life"]]),
            json!([name, time, percent, false])
        );
        assert_contains(&page, name);
        let served = heaplens(&["top", &shop.url(&format!("/saved?name={name}")), "--json"]).json();
        assert_eq!(served["total"], total);
        assert_contains(
            &notes(&served).concat(),
            &format!("Memory was at {percent}% of the 400.0 MiB limit"),
        );
        assert_eq!(verdict["history"][2 - index]["heap"], total);
    }
    assert_graph_parameters(&shop, &format!("/saved?name={}&", names[0]), "leak_receipt", "shop");

    shop.get("/saved?name=other").expect(400, TEXT);
    dir.write(&names[0], "damaged");
    shop.get(&format!("/saved?name={}", names[0])).expect(500, TEXT);
}
