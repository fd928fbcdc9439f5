//! Starting and stopping, and the environment.

use std::net::{TcpListener, TcpStream};

use heaplens::{Config, ErrorKind};

use crate::common::{get, in_own_process, request, wait_for};
use crate::server;

fn own_threads() -> usize {
    let names = std::fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| task.path().join("comm"));
    names.filter(|name| std::fs::read_to_string(name).is_ok_and(|name| name.starts_with("heaplens"))).count()
}

#[test]
fn a_dropped_handle_serves_on_and_a_shutdown_leaves_nothing() {
    in_own_process(&[], || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let server = runtime.block_on(async { heaplens::serve("127.0.0.1:0") }).unwrap();
        let address = server.local_addr();
        // The application's runtime is not running.
        get(address, "/flamegraph").ok();
        assert!(own_threads() >= 2);
        runtime.block_on(async { server.shutdown() });
        assert!(TcpStream::connect(address).is_err());
        wait_for("the threads to end", || (own_threads() == 0).then_some(()));

        drop(heaplens::serve(address).unwrap());
        get(address, "/healthz").ok();
    });
}

#[test]
fn two_servers_share_one_monitor_which_ends_with_the_last() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        let start = || Config::new().dump_dir(dir.path()).serve("127.0.0.1:0").unwrap();
        let (first, second) = (start(), start());
        // Each server has three threads. The history and the dump directory have one each.
        wait_for("the threads to name themselves", || (own_threads() >= 8).then_some(()));
        get(second.local_addr(), "/flamegraph").ok();
        assert_eq!(own_threads(), 8);
        first.shutdown();
        get(second.local_addr(), "/leaks").ok();
        second.shutdown();
        wait_for("the threads to end", || (own_threads() == 0).then_some(()));
    });
}

#[test]
fn a_taken_port_is_an_error_with_a_fix() {
    in_own_process(&[], || {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let error = heaplens::serve(taken.local_addr().unwrap()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Io
                && error.to_string().contains("choose another with HEAPLENS_LISTEN")
        );
        assert_eq!(get(server(), "/status").json()["recent_errors"][0]["message"], error.to_string());
    });
}

#[test]
fn the_environment_overrides_the_code() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "from-file\n").unwrap();
    let variables = [
        ("HEAPLENS_LISTEN", "127.0.0.1:0"),
        ("HEAPLENS_TOKEN_FILE", file.path().to_str().unwrap()),
        ("HEAPLENS_DUMP_DIR", ""),
    ];
    in_own_process(&variables, || {
        let address = Config::new().token("from-code").serve("not an address").unwrap().local_addr();
        let status = |header| request(address, "GET", "/status", &[header], b"").status;
        assert_eq!(
            ["Authorization: Bearer from-file", "Authorization: Bearer from-code"].map(status),
            [200, 401]
        );
    });
}

#[test]
fn off_serves_nothing_and_stops_sampling() {
    in_own_process(&[("HEAPLENS_LISTEN", "off")], || {
        assert_eq!(server().port(), 0);
        assert_eq!(own_threads(), 0);
        assert!(heaplens::snapshot().unwrap_err().to_string().contains("Sampling is off"));
    });
}

#[test]
fn a_variable_that_cannot_be_used_is_named() {
    for (name, value) in [
        ("HEAPLENS_LISTEN", "127.0.0.1:99999"),
        ("HEAPLENS_TOKEN_FILE", "/dev/null"),
        ("HEAPLENS_SNAPSHOT_INTERVAL", "often"),
        ("HEAPLENS_MEMORY_LIMIT", "512"),
    ] {
        in_own_process(&[(name, value), ("WRONG", name)], || {
            let error = heaplens::serve("127.0.0.1:0").unwrap_err();
            assert!(error.to_string().starts_with(&std::env::var("WRONG").unwrap()), "{error}");
            assert_eq!(error.kind(), ErrorKind::InvalidOption);
        });
    }
}

#[test]
fn profiling_that_is_off_is_explained_everywhere() {
    in_own_process(&[("_RJEM_MALLOC_CONF", "prof:false")], || {
        for path in ["/hprof", "/flamegraph", "/debug/pprof/heap"] {
            get(server(), path).assert_refusal(409, "Take prof:false out of _RJEM_MALLOC_CONF");
        }
        let status = get(server(), "/status").json();
        assert!(status["ok"] == false && status["findings"][0]["severity"] == "error");
        assert_eq!(heaplens::snapshot().unwrap_err().kind(), ErrorKind::Unavailable);
        get(server(), "/").ok();
    });
}

#[test]
fn the_wrong_jemalloc_variable_is_pointed_out() {
    in_own_process(&[("MALLOC_CONF", "lg_prof_sample:12")], || {
        assert!(get(server(), "/status").text().contains("Put those options in _RJEM_MALLOC_CONF"));
    });
}

#[test]
fn near_the_limit_neither_dwarf_nor_dense_sampling_is_allowed() {
    in_own_process(&[("HEAPLENS_MEMORY_LIMIT", "8MiB")], || {
        let _held = crate::blocks(1, 32 << 20);
        let svg = get(server(), "/flamegraph").text();
        assert!(svg.contains("support::blocks") && svg.contains("symbol table, without lines"));
        assert_eq!(get(server(), "/status").json()["dwarf_loads"], 0);
        crate::common::post(server(), "/sampling/start?interval=4KiB")
            .assert_refusal(409, "a larger interval");
    });
}

#[test]
#[allow(unsafe_code)]
fn a_server_in_a_forked_child_keeps_a_history_of_its_own() {
    in_own_process(&[("HEAPLENS_SNAPSHOT_INTERVAL", "0.1")], || {
        crate::common::wait_for_snapshots(server(), 1);
        let mut status = 0;
        // SAFETY: the child touches nothing of its parent's but heaplens, and leaves at once.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let outcome = std::panic::catch_unwind(|| {
                    let own = heaplens::serve("127.0.0.1:0").unwrap().local_addr();
                    crate::common::wait_for_snapshots(
                        own,
                        crate::common::gauge(own, "heaplens_history_snapshots") + 2,
                    );
                    get(own, "/flamegraph").ok();
                });
                libc::_exit(outcome.is_err().into());
            }
            assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
        }
    });
}
