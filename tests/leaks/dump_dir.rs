//! Profiles are saved as a process nears its limit. kill/ has the real OOM kills.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use heaplens::Config;

use crate::common::{Demo, folded_total, get, in_own_process, output_of, own_process, wait_for};
use crate::{MIB, heaplens, serve};

const LIMIT: usize = 400 * MIB;
static LOG: Log = Log(Mutex::new(Vec::new()));

struct Log(Mutex<Vec<String>>);

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn serve_with_log(dir: &Path) -> SocketAddr {
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    serve(Config::new().dump_dir(dir).memory_limit(LIMIT as u64))
}

fn logged(count: usize) -> Vec<String> {
    wait_for("the log", || Some(LOG.0.lock().unwrap().clone()).filter(|lines| lines.len() >= count))
}

/// Until RSS is at `percent` of the limit.
#[inline(never)]
fn hoard(address: SocketAddr, percent: usize) -> Vec<u8> {
    let rss = get(address, "/memory").json()["rss"].as_u64().unwrap() as usize;
    vec![1; LIMIT / 100 * percent - rss]
}

fn files(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        dir.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    // The record is rewritten with each verdict, by way of a draft.
    names.retain(|name| !name.ends_with(".json") && !name.ends_with(".draft"));
    names.sort();
    names
}

/// Leaves a profile of the demo in `dir`, and kills it.
pub fn crash_demo(dir: &Path) {
    let variables = [("HEAPLENS_DUMP_DIR", dir.to_str().unwrap()), ("HEAPLENS_MEMORY_LIMIT", "260Mi")];
    let _demo = Demo::start(&["--leak-rate", "100MiB"], &variables);
    wait_for("the last mark", || files(dir).iter().any(|name| name.contains("-95pct-")).then_some(()));
}

#[test]
fn each_mark_is_saved_and_logged() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        let dumps = dir.path().join("not/there/yet");
        let address = serve_with_log(&dumps);
        let mut held = vec![hoard(address, 66)];
        get(address, "/flamegraph").ok();
        assert_eq!(files(&dumps), [""; 0]);

        for (nth, percent) in [73, 83, 92, 97].into_iter().enumerate() {
            held.push(hoard(address, percent));
            assert!(
                logged(nth + 1)[nth].contains("the top site is leaks::dump_dir::hoard"),
                "{:?}",
                logged(0)
            );
        }
        let names = files(&dumps);
        assert_eq!(
            names.iter().map(|name| name.split('-').nth(2).unwrap()).collect::<Vec<_>>(),
            ["70pct", "80pct", "90pct", "95pct"]
        );
        assert_eq!(logged(4).len(), 4);
        let folded =
            heaplens(&["convert", dumps.join(&names[3]).to_str().unwrap(), "--to", "folded", "--all-frames"])
                .stdout;
        assert!(folded_total(&folded, "dump_dir::hoard") > 300 * MIB as i64, "{folded}");
        assert!(!folded.contains("prof_backtrace"), "{folded}");
    });
}

#[test]
fn a_profile_that_is_first_saved_at_the_last_mark_has_lines() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        // The job begins only now, so no lower mark has looked anything up.
        let _held = hoard(serve(Config::new()), 95);
        serve_with_log(dir.path());
        assert!(logged(1)[0].contains("leaks/dump_dir.rs:"), "{:?}", logged(1));
        let [name] = &files(dir.path())[..] else { panic!("{:?}", files(dir.path())) };
        let top = heaplens(&["top", dir.path().join(name).to_str().unwrap()]).stdout;
        assert!(name.contains("-95pct-") && top.contains("leaks/dump_dir.rs:"), "{name}: {top}");
    });
}

#[test]
fn a_taken_port_costs_only_the_routes() {
    in_own_process(&[], || {
        let (dir, taken) = (tempfile::tempdir().unwrap(), serve(Config::new()));
        log::set_logger(&LOG).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        Config::new().dump_dir(dir.path()).memory_limit(LIMIT as u64).serve(taken).unwrap_err();
        let _held = hoard(taken, 85);
        assert!(logged(1)[0].contains("dump_dir::hoard"), "{:?}", logged(1));
        assert!(!files(dir.path()).is_empty());
    });
}

#[test]
fn the_next_process_lists_and_opens_the_evidence_and_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("notes.txt"), "private").unwrap();
    crash_demo(dir.path());
    let demo = Demo::start(
        &[],
        &[("HEAPLENS_DUMP_DIR", dir.path().to_str().unwrap()), ("HEAPLENS_MEMORY_LIMIT", "1g")],
    );
    let newest = &get(demo.address, "/saved").json()["profiles"][0];
    assert!(newest["percent"] == 95 && newest["this_life"] == false, "{newest}");

    let route = format!("/saved?name={}", newest["name"].as_str().unwrap());
    assert!(get(demo.address, "/").text().contains(&route[1..]));
    assert!(
        folded_total(&get(demo.address, &format!("{route}&format=folded")).text(), "leak_receipt")
            > 80 * MIB as i64
    );
    assert!(heaplens(&["top", &format!("{}{route}", demo.url)]).stdout.contains("leak_receipt"));
    get(demo.address, "/saved?name=notes.txt").assert_refusal(400, "no saved profile is named");
}

#[test]
fn the_self_check_says_beforehand_why_nothing_would_be_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let demo = Demo::start(&[], &[("HEAPLENS_DUMP_DIR", file.path().to_str().unwrap())]);
    for route in ["/status", "/"] {
        assert!(get(demo.address, route).text().contains("Profiles are not saved near the limit"), "{route}");
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_costs_only_the_profile() {
    let child = own_process(|| {
        let dir = tempfile::tempdir().unwrap();
        output_of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64k", "tmpfs"]).arg(dir.path()));
        let address = serve_with_log(dir.path());
        assert!(!get(address, "/status").text().contains("not saved"));
        std::fs::write(dir.path().join("ballast"), vec![0; MIB]).unwrap_err();

        let _held = hoard(address, 85);
        assert!(
            logged(1)[0].contains("dump_dir::hoard") && logged(1)[0].contains("No space left"),
            "{:?}",
            logged(1)
        );
        assert!(get(address, "/status").text().contains("No space left"));
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
        output_of(Command::new("umount").arg(dir.path()));
    });
    if let Some(child) = child {
        let variables = child.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let mut unshare = Command::new("unshare");
        unshare.arg("--mount").arg(child.get_program()).args(child.get_args()).envs(variables);
        assert!(output_of(&mut unshare).contains("1 passed"));
    }
}
