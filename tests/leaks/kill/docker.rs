//! Real OOM kills, on whichever version of cgroups Docker has.

use std::process::Command;

use tempfile::TempDir;

use super::victim::{self, Victim};
use super::{assert_blames, assert_sockets_count, examine, files, next_page};
use crate::common::{Container, output_of, own_process};
use crate::{MIB, functions};

/// A container, and its dump directory.
struct Pod {
    container: Container,
    dir: TempDir,
}

impl Pod {
    fn new(name: &str, child: &Command) -> Self {
        Self {
            container: Container::with_libraries_of(name, child.get_program()),
            dir: TempDir::new().unwrap(),
        }
    }

    fn command(&self, child: &Command, limit_mib: usize, options: &[&str]) -> Command {
        let volume = format!("--volume={}:/dumps", self.dir.path().display());
        let usual = ["--network=none", &volume, "--env=HEAPLENS_DUMP_DIR=/dumps"];
        self.container.command(child, (limit_mib * MIB) as u64, &[&usual, options].concat())
    }

    fn start(&self, child: &Command, limit_mib: usize, cache_mib: usize) -> Victim {
        Victim::start(&mut self.command(child, limit_mib, &[]), cache_mib)
    }

    /// Gives the rate that the victim had reached.
    fn kill_by(&self, mut victim: Victim, order: &str, rate: usize) -> String {
        victim.tell(order, rate);
        let (status, last_words) = victim.await_death();
        assert_eq!(status.code(), Some(137));
        last_words.unwrap_or_default()
    }
}

#[test]
#[ignore = "needs Docker"]
fn with_no_descriptors_left() {
    let Some(child) = own_process(|| victim::run()) else { return };
    let pod = Pod::new("kill-descriptors", &child);
    // The largest site is not the one that grows.
    let mut victim = pod.start(&child, 200, 110);
    victim.ask("descriptors", 0);
    pod.kill_by(victim, "leak", 15);
    assert_blames(pod.dir.path(), "keep_request");
}

#[test]
#[ignore = "needs Docker"]
fn by_memory_in_sockets() {
    let Some(child) = own_process(|| victim::run()) else { return };
    let pod = Pod::new("kill-sockets", &child);
    let mut victim = pod.start(&child, 220, 20);
    assert_sockets_count(&mut victim, "sockets");
    pod.kill_by(victim, "leak_sockets", 20);
    assert_blames(pod.dir.path(), "[kernel memory]");
    assert!(next_page(pod.dir.path()).contains("[kernel memory]"));
}

/// A virtual machine gives free pages back to its host, and is slow to get them again. These are left for the victim.
fn warm_pages(mebibytes: usize) {
    let mut pages = memmap2::MmapMut::map_anon(mebibytes * MIB).unwrap();
    let _ = pages.advise(memmap2::Advice::HugePage);
    pages.fill(1);
}

/// `KILLS` and `KILL_LIMIT_MIB` turn it into a measurement.
#[test]
#[ignore = "needs Docker"]
fn by_a_fast_leak_from_idle() {
    let Some(mut child) = own_process(|| victim::run()) else { return };
    // On a busy machine, small pages cannot be faulted in that fast.
    child.env("_RJEM_MALLOC_CONF", "thp:always");
    let setting = |name, usual: usize| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (kills, limit) = (setting("KILLS", 1), setting("KILL_LIMIT_MIB", 768));
    let mut misses = 0;
    for rate in [500, 1024].into_iter().flat_map(|rate| std::iter::repeat_n(rate, kills)) {
        let pod = Pod::new("kill-fast", &child);
        let victim = pod.start(&child, limit, 16);
        // So the leak begins anywhere between two looks at the limit.
        std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(1_000..2_000)));
        warm_pages(limit);
        let reached = pod.kill_by(victim, "leak", rate);
        let profiles = files(pod.dir.path(), "pct-").len();
        let report =
            if profiles > 0 { examine(pod.dir.path()) } else { serde_json::json!({ "suspects": [] }) };
        misses += usize::from(functions(&report["suspects"]).first() != Some(&"keep_request"));
        println!("{rate} MiB/s asked for, {reached} reached: {profiles} profiles; {}", report["summary"]);
    }
    assert_eq!(misses, 0, "of {}", 2 * kills);
}

#[test]
#[ignore = "needs Docker"]
fn of_a_program_under_run_without_a_port() {
    let build = TempDir::new().unwrap();
    let (source, program) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run/programs/leak.c"), build.path().join("leak"));
    output_of(Command::new("cc").args([source, "-g", "-DTOUCH", "-o"]).arg(&program));
    let mut child = Command::new(env!("CARGO_BIN_EXE_heaplens"));
    child.args(["run", "--listen", "off", "--"]).arg(&program).env("HEAPLENS_SNAPSHOT_INTERVAL", "100ms");
    let pod = Pod::new("kill-run", &child);
    let volume = format!("--volume={0}:{0}:ro", program.display());
    assert_eq!(pod.command(&child, 400, &[&volume]).output().unwrap().status.code(), Some(137));
    assert_blames(pod.dir.path(), "remember_request");
    let record = std::fs::read(&files(pod.dir.path(), "-verdict-")[0]).unwrap();
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    assert!(record["verdict"]["report"]["history"][0].is_object(), "no history was kept: {record}");
}
