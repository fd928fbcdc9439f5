//! `heaplens leaks` on saved dumps.

use std::fs::{self, File};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use heaplens::Config;
use tempfile::TempDir;

use crate::common::{get, in_own_process, output_of, post};
use crate::{MIB, functions, heaplens, serve, size};

/// Sampled exactly. A block at 0x1000 holds `mebibytes`, and one at 0x2000 always holds 500.
fn dump(mebibytes: usize) -> String {
    let (bytes, steady) = (mebibytes * MIB, 500 * MIB);
    let stacks = format!("@ 0x1001\n  t*: 1: {bytes} [0: 0]\n@ 0x2001\n  t*: 1: {steady} [0: 0]\n");
    format!("heap_v2/1\n  t*: 2: {} [0: 0]\n{stacks}\nMAPPED_LIBRARIES:\n", bytes + steady)
}

/// Under jemalloc's names, with dates that are `gap` seconds apart.
fn write_series(dir: &Path, pid: u32, gap: u64, sizes: impl IntoIterator<Item = usize>) -> Vec<PathBuf> {
    let write = |(serial, mebibytes)| {
        let path = dir.join(format!("jeprof.{pid}.{serial}.i{serial}.heap"));
        fs::write(&path, dump(mebibytes)).unwrap();
        let date = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + gap * serial);
        File::options().write(true).open(&path).unwrap().set_modified(date).unwrap();
        path
    };
    (0_u64..).zip(sizes).map(write).collect()
}

fn leaking_series(gap: u64) -> (TempDir, Vec<PathBuf>) {
    let dir = tempfile::tempdir().unwrap();
    let paths = write_series(dir.path(), 7, gap, (1..=12).map(|nth| 6 * nth));
    (dir, paths)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn the_rate_is_per_second_if_the_dates_tell_and_otherwise_per_dump() {
    let dated = heaplens(&["leaks", text(leaking_series(60).0.path()), "--json"]).json();
    assert_eq!((functions(&dated["suspects"]), &dated["observed"]), (vec!["0x1000"], &660.0.into()));
    assert!((size(&dated["suspects"][0]["bytes_per_second"]) - 0.1).abs() < 1e-6);

    let (_dir, mut paths) = leaking_series(0);
    paths.sort_by(|a, b| b.cmp(a));
    let copied =
        heaplens(&[vec!["leaks", "--json"], paths.iter().map(|path| text(path)).collect()].concat()).json();
    assert_eq!(copied["summary"], "0x1000 is leaking 6.0 MiB/dump ± 0%. Judged from 12 dumps.");
    assert!(copied["suspects"][0]["bytes_per_second"].is_null());
}

#[test]
fn strays_a_cut_dump_and_another_process_are_left_out_aloud() {
    let (dir, _) = leaking_series(0);
    write_series(dir.path(), 8, 0, [900, 1, 900]);
    fs::write(dir.path().join("jeprof.7.12.i12.heap"), &dump(78)[..50]).unwrap();
    fs::write(dir.path().join("README"), "Taken during the incident.\n").unwrap();
    let outcome = heaplens(&["leaks", text(dir.path())]);
    assert!(
        outcome.stdout.starts_with("0x1000 is leaking 6.0 MiB/dump ± 0%.\nJudged from 12 dumps."),
        "{}",
        outcome.stdout
    );
    for words in ["skipped", "README", "i12.heap is cut off", "2 different processes", "next: heaplens diff"]
    {
        assert!(outcome.stderr.contains(words), "{words}: {}", outcome.stderr);
    }
}

#[test]
fn a_time_in_each_name_leaves_one_process_and_other_maps_make_two() {
    let dir = tempfile::tempdir().unwrap();
    let write = |serial: usize, mebibytes: usize, libc: &str| {
        let maps = format!(
            "1000-3000 r-xp 00000000 08:01 7 /no/app\n{libc}000-{libc}fff r-xp 00000000 08:01 8 /no/libc.so.6\n"
        );
        let name = format!("{}-heap.1.{serial}.i{serial}.heap", 1_700_000_000 + 60 * serial);
        fs::write(dir.path().join(name), dump(mebibytes) + &maps).unwrap();
    };
    (1..=6).for_each(|serial| write(serial, 32 * serial, "7f"));
    let report = heaplens(&["leaks", text(dir.path()), "--json"]).json();
    assert!(report["verdict"] == "leak" && !report["notes"].to_string().contains("processes"), "{report}");
    (7..=8).for_each(|serial| write(serial, 1, "7e"));
    let report = heaplens(&["leaks", text(dir.path()), "--json"]).json();
    assert!(report["verdict"] == "leak" && report["notes"].to_string().contains("Only the 6"), "{report}");
}

#[test]
fn the_gate_passes_only_on_evidence_of_no_leak() {
    let gate = |sizes: &[usize]| {
        let dir = tempfile::tempdir().unwrap();
        write_series(dir.path(), 7, 60, sizes.iter().copied());
        let outcome = heaplens(&["leaks", text(dir.path()), "--fail-on-leak"]);
        (outcome.code, outcome.stdout)
    };
    assert_eq!(gate(&[10, 20, 30, 40, 50]).0, 1);
    assert_eq!(gate(&[10, 20, 30]), (1, "Too early to tell from 3 dumps: take 2 more.\n".to_owned()));
    let (code, stdout) = gate(&[10, 90, 90, 90, 90]);
    assert!(code == 0 && stdout.contains("levelled off") && stdout.contains("+80.0 MiB"), "{stdout}");
}

#[test]
fn wrong_calls_name_their_cause_and_spare_every_dump() {
    let (dir, paths) = leaking_series(0);
    let (series, empty) = (text(dir.path()), tempfile::tempdir().unwrap());
    heaplens(&["leaks", text(empty.path())]).assert_failure(1, "no whole heap dump");
    heaplens(&["leaks", series, text(&empty.path().join("absent.heap"))]).assert_failure(1, "absent.heap");
    heaplens(&["leaks", series, "http://127.0.0.1:9334"]).assert_failure(2, "only URLs, or only files");
    heaplens(&["leaks", series, "--json", "-o", "-"]).assert_failure(2, "both go to standard output");
    heaplens(&["leaks", series, "-o", text(&paths[0])]).assert_failure(2, "also an input");
    assert_eq!(fs::read_to_string(&paths[0]).unwrap(), dump(6));

    let page = dir.path().join("report.html");
    for _ in 0..2 {
        assert_eq!(heaplens(&["leaks", series, "-o", text(&page)]).code, 0);
    }
    assert!(fs::read_to_string(page).unwrap().contains("0x1000 is leaking"));
}

#[inline(never)]
fn remember(log: &mut Vec<Vec<u8>>) {
    for _ in 0..4_096 {
        log.push(vec![1; 4_096]);
    }
}

#[inline(never)]
fn fill_cache() -> Vec<u8> {
    vec![1; 128 * MIB]
}

#[test]
fn five_real_dumps_under_any_names_give_the_line() {
    in_own_process(&[], || {
        let (address, dir) = (serve(Config::new()), tempfile::tempdir().unwrap());
        // Finer than the default, so that luck has no part in the outcome.
        post(address, "/sampling/start?interval=32KiB").ok();
        let (mut log, mut cache) = (Vec::new(), None);
        for name in ["monday", "tuesday", "wednesday", "thursday", "friday"] {
            remember(&mut log);
            fs::write(dir.path().join(name), get(address, "/hprof").ok().body).unwrap();
            black_box(cache.get_or_insert_with(fill_cache));
        }
        let report = heaplens(&["leaks", text(dir.path()), "--json"]).json();
        assert_eq!(
            (functions(&report["suspects"]), functions(&report["levelled_off"])),
            (vec!["remember"], vec!["fill_cache"])
        );
        assert!(report["suspects"][0]["location"].as_str().unwrap().contains("leaks/dumps.rs:"), "{report}");
    });
}

#[test]
#[ignore = "needs libjemalloc2 and python3"]
fn the_interval_dumps_of_another_program_on_debians_jemalloc_show_its_leak() {
    let dir = tempfile::tempdir().unwrap();
    let options = format!("prof:true,lg_prof_interval:24,prof_prefix:{}/py", text(dir.path()));
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", "kept = [b'x' * size for size in [65000] * 4000]"]);
    output_of(python.env("LD_PRELOAD", "libjemalloc.so.2").env("MALLOC_CONF", options));
    let report = heaplens(&["leaks", text(dir.path()), "--json"]).json();
    assert!(report["verdict"] == "leak" && size(&report["suspects"][0]["growth"]) > 100.0, "{report}");
}

#[test]
fn processes_are_told_apart_by_their_identities_even_at_the_same_addresses() {
    let (demo, dir) = (crate::common::Demo::leaking(), tempfile::tempdir().unwrap());
    let path = |name: &str| dir.path().join(name).to_str().unwrap().to_owned();
    let fetch = |route| crate::common::get(demo.address, route).ok().body;
    for (nth, route) in ["/hprof", "/debug/pprof/heap", "/flamegraph?format=pprof"].into_iter().enumerate() {
        std::fs::write(path(&format!("own{nth}")), fetch(route)).unwrap();
    }
    assert_eq!(heaplens(&["convert", &path("own0"), "--to", "pprof", "-o", &path("own3")]).code, 0);
    let notes = || heaplens(&["leaks", &path(""), "--json"]).json()["notes"].to_string();
    assert!(!notes().contains("different processes"), "{}", notes());

    // As after a restart without address randomization.
    let dump = String::from_utf8(fetch("/hprof")).unwrap();
    let line = dump.lines().find(|line| line.starts_with("# process ")).unwrap();
    std::fs::write(path("other"), dump.replace(line, &format!("# process {} 1 0", demo.process.id())))
        .unwrap();
    assert!(notes().contains("2 different processes") && notes().contains("Only the 4 "), "{}", notes());

    // As from an older heaplens. It must not join the two, although it matches both.
    std::fs::write(path("older"), dump.replace(&format!("{line}\n"), "")).unwrap();
    assert!(notes().contains("3 different processes") && notes().contains("Only the 4 "), "{}", notes());
}

#[inline(never)]
fn keep_a_block() -> Vec<u8> {
    vec![1; 16 << 20]
}

#[test]
fn a_leak_is_found_in_dumps_and_scraped_profiles_taken_in_turn() {
    crate::common::in_own_process(&[], || {
        let (address, dir) = (crate::serve(heaplens::Config::new()), tempfile::tempdir().unwrap());
        let mut kept = Vec::new();
        for (nth, route) in ["/hprof", "/debug/pprof/heap"].repeat(4).into_iter().enumerate() {
            kept.push(keep_a_block());
            std::fs::write(dir.path().join(format!("h{nth}")), crate::common::get(address, route).ok().body)
                .unwrap();
        }
        let report = heaplens(&["leaks", dir.path().to_str().unwrap(), "--json"]).json();
        assert_eq!(crate::functions(&report["suspects"]), ["keep_a_block"], "{report}");
    });
}
