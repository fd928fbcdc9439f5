//! What a killed process leaves in the dump directory, and what is made of it.
#![allow(clippy::redundant_closure, reason = "`own_process` finds the test by its closure's name")]

mod cgroup2;
mod docker;
mod victim;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::victim::Victim;
use crate::common::{Demo, get, own_process, wait_for};
use crate::{functions, heaplens, size};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/stored/dumps");

/// Those with `part` in their names, oldest first.
fn files(dir: &Path, part: &str) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.file_name().unwrap().to_str().unwrap().contains(part));
    paths.sort();
    paths
}

fn examine(dir: &Path) -> Value {
    heaplens(&["leaks", dir.to_str().unwrap(), "--json"]).json()
}

#[track_caller]
fn assert_blames(dir: &Path, suspect: &str) -> Value {
    let report = examine(dir);
    let first = functions(&report["suspects"]).first().copied();
    assert!(report["verdict"] == "leak" && first == Some(suspect), "{report}\n{:?}", files(dir, ""));
    report
}

/// The section on the earlier process, from the page of a new one.
fn next_page(dir: &Path) -> String {
    let demo =
        Demo::start(&[], &[("HEAPLENS_DUMP_DIR", dir.to_str().unwrap()), ("HEAPLENS_MEMORY_LIMIT", "64g")]);
    let page = get(demo.address, "/").text();
    page.split_once(r#"<section id="earlier""#).unwrap().1.split_once("</section>").unwrap().0.to_owned()
}

/// 90 MiB in sockets, beside a heap that does not grow.
#[track_caller]
fn assert_sockets_count(victim: &mut Victim, order: &str) {
    let before = victim.memory();
    victim.ask(order, 90);
    let after = victim.memory();
    for pointer in ["/used", "/cgroup/parts/kernel"] {
        let rise = size(after.pointer(pointer).unwrap()) - size(before.pointer(pointer).unwrap());
        assert!((85.0..112.0).contains(&rise), "{pointer} rose by {rise} MiB: {after:#}");
    }
}

#[test]
fn the_verdict_outlives_a_kill_far_from_any_mark_and_being_saved_again_by_an_editor() {
    let Some(mut child) = own_process(|| victim::run()) else { return };
    let dir = tempfile::tempdir().unwrap();
    child.env("HEAPLENS_DUMP_DIR", dir.path()).env("HEAPLENS_MEMORY_LIMIT", "64GiB");
    let mut victim = Victim::start(child.env("HEAPLENS_SNAPSHOT_INTERVAL", "100ms"), 0);
    victim.tell("leak", 10);
    let record = wait_for("a saved verdict", || files(dir.path(), "-verdict-").pop());
    drop(victim);

    let report = assert_blames(dir.path(), "keep_request");
    assert!(
        report["history"].as_array().unwrap().len() >= 5 && report["seconds_to_limit"].is_null(),
        "{report}"
    );
    let section = next_page(dir.path());
    assert!(section.contains("keep_request") && section.contains("its last verdict"), "{section}");

    let saved: Value = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
    fs::write(&record, format!("\u{feff}{saved:#}").replace('\n', "\r\n")).unwrap();
    assert_eq!(examine(dir.path())["suspects"], report["suspects"]);
    fs::write(&record, &saved.to_string()[..200]).unwrap();
    heaplens(&["leaks", dir.path().to_str().unwrap()]).assert_failure(1, "the saved verdict is cut off");
    assert!(next_page(dir.path()).contains("the saved verdict is cut off"));
}

#[test]
fn profiles_are_saved_with_names_when_no_descriptor_is_left() {
    let Some(mut child) = own_process(|| victim::run()) else { return };
    // With jemalloc's own unwinder, the heap is read through a file too.
    for unwinder in ["heaplens", "jemalloc"] {
        let dir = tempfile::tempdir().unwrap();
        child.env("HEAPLENS_DUMP_DIR", dir.path()).env("HEAPLENS_MEMORY_LIMIT", "200MiB");
        child.env("HEAPLENS_SNAPSHOT_INTERVAL", "1s");
        let mut victim = Victim::start(child.env("HEAPLENS_UNWINDER", unwinder), 0);
        victim.ask("descriptors", 0);
        victim.ask("cache", 195);
        let has_names = |path: &PathBuf| {
            let mut bytes = Vec::new();
            let _ = fs::File::open(path)
                .map(|file| std::io::copy(&mut flate2::read::GzDecoder::new(file), &mut bytes));
            String::from_utf8_lossy(&bytes).contains("fill_cache")
        };
        wait_for("a profile with names", || files(dir.path(), "-95pct-").pop().filter(has_names));
        wait_for("the record", || files(dir.path(), "-verdict-").pop());
    }
}

#[test]
fn a_directory_of_the_first_release_says_what_grew_between_its_profiles() {
    let report = assert_blames(RELEASED.as_ref(), "leak_receipt");
    assert!(
        (65.0..80.0).contains(&size(&report["suspects"][0]["growth"])) && report["wait"].is_null(),
        "{report}"
    );
    let text = heaplens(&["leaks", RELEASED, "--fail-on-leak"]);
    let start =
        "The process saved its last profile at 2026-12-25 16:29:04 UTC, at 90% of the 400.0 MiB limit.\n";
    assert!(
        text.code == 1 && text.stdout.starts_with(start) && !text.stdout.contains(" more"),
        "{}",
        text.stdout
    );

    let dir = tempfile::tempdir().unwrap();
    let copy = |from: &PathBuf| fs::copy(from, dir.path().join(from.file_name().unwrap())).unwrap();
    let profiles = files(RELEASED.as_ref(), "pct");
    copy(&profiles[2]);
    let alone = examine(dir.path());
    assert!(
        alone["verdict"] == "too-early" && alone["summary"].to_string().contains("leak_receipt"),
        "{alone}"
    );

    // A damaged file costs only itself, and an older process is not mixed in.
    copy(&profiles[0]);
    fs::write(dir.path().join("heaplens-20261225T162843Z-verdict-a7cf3ea0.json"), "{}").unwrap();
    fs::write(dir.path().join("heaplens-20260101T000000Z-95pct-00000001.pb.gz"), "").unwrap();
    assert!(assert_blames(dir.path(), "leak_receipt")["notes"].to_string().contains("*-00000001.*"));
    assert!(next_page(dir.path()).contains("leak_receipt"));
}
