//! On a real cgroup v2. tests/qemu/cgroup2.sh runs these in a guest, whose cgroups are theirs to make.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::victim::{self, Victim};
use super::{assert_blames, assert_sockets_count, files};
use crate::common::{output_of, own_process, wait_for};
use crate::{MIB, size};

/// A cgroup with limits, as a pod has, and one below it for the processes.
struct Pod {
    path: PathBuf,
    dir: TempDir,
}

impl Pod {
    fn new(name: &str, limits: &[(&str, usize)]) -> Self {
        assert!(std::env::var_os("IS_QEMU_GUEST").is_some(), "run this with tests/qemu/cgroup2.sh");
        let path = PathBuf::from("/sys/fs/cgroup").join(name);
        fs::create_dir_all(path.join("app")).unwrap();
        fs::write(path.join("cgroup.subtree_control"), "+memory").unwrap();
        for (file, mebibytes) in limits {
            fs::write(path.join(file), (mebibytes * MIB).to_string()).unwrap();
        }
        Self { path, dir: TempDir::new().unwrap() }
    }

    /// A shell inside, which runs `script`.
    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("echo $$ >$0/app/cgroup.procs && {script}")]).arg(&self.path);
        shell
    }

    fn start(&self, child: &Command) -> Victim {
        let mut shell = self.shell(r#"exec "$@""#);
        shell.arg(child.get_program()).args(child.get_args());
        shell.envs(child.get_envs().map(|(name, value)| (name, value.unwrap())));
        Victim::start(
            shell.env("HEAPLENS_DUMP_DIR", self.dir.path()).env("HEAPLENS_SNAPSHOT_INTERVAL", "500ms"),
            0,
        )
    }

    /// The number after `key` in one of the kernel's files. A file of one number has the key "".
    fn number(&self, file: &str, key: &str) -> f64 {
        let text = fs::read_to_string(self.path.join(file)).unwrap();
        text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap()
    }

    /// Emulation is too slow to race a leak, so the victim stays just above two marks until each has its profile.
    fn climb(&self, victim: &mut Victim, order: &str, limit_mib: usize) {
        // memory.current also has the freed parts of huge pages, which the kernel takes back before it kills.
        let used = || self.number("memory.stat", "anon") + self.number("memory.stat", "kernel");
        // The second step is the victim's in full, however much of `used` is heaplens' work on the first profile.
        let steps = [(0, 72, &["pct-"][..]), (limit_mib / 10, 82, &["-80pct-", "-90pct-", "-95pct-"])];
        for (at_least, percent, names) in steps {
            victim.ask(order, at_least);
            wait_for(&format!("a profile at {percent}%"), || {
                // Usage falls again when heaplens has finished a piece of work.
                while used() < (limit_mib * MIB / 100 * percent + MIB) as f64 {
                    victim.ask(order, 2);
                }
                names.iter().find_map(|name| files(self.dir.path(), name).pop())
            });
            println!("{} bytes used, and {} charged", used(), self.number("memory.current", ""));
        }
    }

    fn kill_by(&self, mut victim: Victim, order: &str, rate: usize) {
        victim.tell(order, rate);
        assert_eq!(victim.await_death().0.signal(), Some(libc::SIGKILL));
        assert_eq!(self.number("memory.events", "oom_kill"), 1.0);
    }
}

#[test]
#[ignore = "needs cgroup v2: run tests/qemu/cgroup2.sh"]
fn the_breakdown_adds_up_and_agrees_with_the_kernel() {
    let Some(child) = own_process(|| victim::run()) else { return };
    let pod = Pod::new("breakdown", &[("memory.max", 400)]);
    let mut victim = pod.start(&child);
    victim.ask("cache", 40);
    output_of(&mut pod.shell("dd if=/dev/zero of=/tmp/ballast bs=1M count=24"));
    // It holds its buffer while it waits for a reader.
    let mut other = pod
        .shell("exec dd if=/dev/zero bs=32M count=1")
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(other.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    assert_sockets_count(&mut victim, "tcp");
    victim.ask("sockets", 30);

    let memory = victim.memory();
    let (cgroup, stat) = (&memory["cgroup"], |key| pod.number("memory.stat", key) / MIB as f64);
    let part = |name: &str| size(&cgroup["parts"][name]);
    let sum =
        |parts: &Value| parts.as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap()).sum::<u64>();
    assert_eq!(
        [sum(&cgroup["parts"]), sum(&memory["parts"])],
        [&cgroup["usage"], &memory["rss"]].map(|it| it.as_u64().unwrap())
    );
    assert_eq!((cgroup["version"].as_u64(), size(&memory["limit"])), (Some(2), 400.0));
    let pinned = stat("kernel") - stat("slab_reclaimable") + stat("sock");
    for (name, ours, kernels) in [
        ("usage", size(&cgroup["usage"]), pod.number("memory.current", "") / MIB as f64),
        ("used", size(&memory["used"]), stat("anon") + stat("shmem") + pinned),
        ("anonymous", part("this_process") + part("other_processes"), stat("anon")),
        ("other_processes", part("other_processes"), 32.0),
        ("tmpfs", part("tmpfs"), 24.0),
        ("page_cache", part("page_cache"), stat("file") - stat("shmem")),
        ("kernel", part("kernel"), stat("kernel") + stat("sock")),
    ] {
        println!("{name}: {ours:.1} MiB, against {kernels:.1}");
        assert!((ours - kernels).abs() < 4.0, "{memory:#}");
    }
    assert!(stat("sock") > 85.0 && stat("kernel") > 30.0 && size(&memory["allocated"]) >= 40.0, "{memory:#}");
    other.kill().and_then(|()| other.wait()).unwrap();
}

#[test]
#[ignore = "needs cgroup v2: run tests/qemu/cgroup2.sh"]
fn a_kill_at_memory_max_leaves_profiles_and_a_verdict() {
    let Some(child) = own_process(|| victim::run()) else { return };
    let pod = Pod::new("max", &[("memory.max", 160)]);
    let mut victim = pod.start(&child);
    victim.ask("descriptors", 0);
    pod.climb(&mut victim, "keep", 160);
    pod.kill_by(victim, "leak", 20);
    let report = assert_blames(pod.dir.path(), "keep_request");
    println!("{}\n{}\n{:?}", report["notes"][0], report["summary"], files(pod.dir.path(), ""));
    let record: Value =
        serde_json::from_slice(&fs::read(&files(pod.dir.path(), "-verdict-")[0]).unwrap()).unwrap();
    assert!(record["verdict"]["report"]["history"][0].is_object(), "{record}");
}

#[test]
#[ignore = "needs cgroup v2: run tests/qemu/cgroup2.sh"]
fn a_kill_by_memory_in_sockets_is_put_down_to_the_kernel() {
    let Some(child) = own_process(|| victim::run()) else { return };
    let pod = Pod::new("sockets", &[("memory.max", 180)]);
    let mut victim = pod.start(&child);
    assert_sockets_count(&mut victim, "sockets");
    pod.climb(&mut victim, "sockets", 180);
    pod.kill_by(victim, "leak_sockets", 20);
    println!("{}", assert_blames(pod.dir.path(), "[kernel memory]")["summary"]);
}

#[test]
#[ignore = "needs cgroup v2: run tests/qemu/cgroup2.sh"]
fn memory_high_is_the_limit_and_profiles_are_saved_before_it_stalls_the_process() {
    let Some(child) = own_process(|| victim::run()) else { return };
    let pod = Pod::new("high", &[("memory.max", 400), ("app/memory.high", 120)]);
    let mut victim = pod.start(&child);
    assert_eq!(size(&victim.memory()["limit"]), 120.0);
    pod.climb(&mut victim, "keep", 120);
    victim.tell("leak", 20);
    wait_for("the kernel to throttle", || (pod.number("memory.events", "high") > 0.0).then_some(()));
    // As a liveness probe would.
    drop(victim);
    let report = assert_blames(pod.dir.path(), "keep_request");
    println!("{}", report["notes"][0]);
    assert_eq!((size(&report["limit"]), pod.number("memory.events", "oom_kill")), (120.0, 0.0));
}
