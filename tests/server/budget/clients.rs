//! Every route, asked for the most that it gives.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::thread;

use super::host::Host;
use crate::common::{Answer, get, post, request};

pub const READS: [&str; 32] = [
    "/flamegraph",
    "/flamegraph?all_frames&reverse&group_by=thread&metric=alloc_space",
    "/flamegraph?format=folded&all_frames",
    "/flamegraph?format=pprof&all_frames",
    "/flamegraph?since=10m",
    "/flamegraph?at=peak",
    "/flamegraph?at=10m",
    "/timeline",
    if cfg!(feature = "inferno") { "/flamegraph?renderer=inferno&all_frames" } else { "/flamegraph" },
    "/",
    "/leaks",
    "/leaks?holders",
    "/holders",
    "/holders?format=json",
    "/holders?format=folded&all_frames",
    "/holders?format=pprof&all_frames",
    "/hprof",
    "/pprof/heap",
    "/pprof/cmdline",
    "/debug/pprof/heap",
    "/debug/pprof/allocs?seconds=0.1",
    "/debug/pprof/profile?seconds=0.1&frequency=1000",
    "/flamegraph/cpu?seconds=0.1&frequency=1000",
    "/debug/pprof/block",
    "/tracking",
    "/tracking?format=json",
    "/tracking?format=folded",
    "/saved",
    "/memory",
    "/metrics",
    "/status",
    "/healthz",
];

/// `count` addresses from all over the host's code, as jeprof sends them.
pub fn addresses(host: &Host, count: u64) -> Vec<u8> {
    let step = (host.code.end - host.code.start) / count;
    let words: Vec<String> =
        (0..count).map(|nth| format!("{:#018x}", host.code.start + nth * step)).collect();
    words.join("+").into_bytes()
}

pub fn symbols(address: SocketAddr, body: &[u8]) -> Answer {
    request(address, "POST", "/pprof/symbol", &[], body)
}

/// A refusal must say why, and what to do. Says whether it was answered.
#[track_caller]
pub fn check(path: &str, answer: Answer) -> bool {
    let text = String::from_utf8_lossy(&answer.body);
    let is_explained = match answer.status {
        200 => true,
        503 => [
            "can be spared",
            "is left under",
            "too many",
            "yet to take",
            "nearing its limit",
            "did not end within",
        ]
        .iter()
        .any(|why| text.contains(why)),
        409 => ["can be spared", "nothing has been tracked", "already on", "interval is off"]
            .iter()
            .any(|why| text.contains(why)),
        _ => false,
    };
    assert!(
        is_explained && (answer.status != 503 || text.contains("; ")),
        "{path}: {} {text}",
        answer.status
    );
    answer.status == 200
}

/// From the densest down, until one fits.
pub fn start_tracking(address: SocketAddr) {
    ["1", "8KiB", "64KiB"].iter().any(|size| {
        let path = format!("/tracking/start?min_alloc_size={size}&backtrace_every=1");
        check(&path, post(address, &path))
    });
}

/// One request after another. Gives those that were refused.
pub fn ask_for_everything(host: &Host) -> Vec<String> {
    let mut paths: Vec<String> = READS.map(str::to_owned).into();
    let saved = get(host.address, "/saved");
    if saved.status == 200
        && let Some(name) =
            saved.json()["profiles"].as_array().unwrap().last().and_then(|it| it["name"].as_str())
    {
        paths.extend(
            ["", "&format=pprof&all_frames=true"].map(|options| format!("/saved?name={name}{options}")),
        );
    }
    paths.retain(|path| !check(path, get(host.address, path)));
    for count in [1_000, 200_000] {
        let path = format!("{count} symbols");
        paths.extend((!check(&path, symbols(host.address, &addresses(host, count)))).then_some(path));
    }
    paths
}

/// More clients than are served at once: some wait for as long as they may, and some never read their answer.
pub fn ask_all_at_once(host: &Host) {
    let (address, upload) = (host.address, addresses(host, 200_000));
    let cookie = format!("Cookie: {}", "a".repeat(30_000));
    let begin = |path: &str| {
        let mut socket = TcpStream::connect(address).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\n{cookie}\r\n\r\n").unwrap();
        socket
    };
    let waiting = ["/debug/pprof/allocs?seconds=300", "/debug/pprof/profile?seconds=300&frequency=1000"];
    let _silent: Vec<TcpStream> =
        waiting.repeat(7).into_iter().chain(READS[..4].repeat(2)).map(begin).collect();
    thread::scope(|scope| {
        // Each of many requests for holders could be a scan of its own, and those behind them would wait for minutes.
        let times = |path: &str| if path.contains("holders") { 1 } else { 5 };
        for path in (0..5).flat_map(|round| READS.into_iter().filter(move |path| round < times(path))) {
            let cookie = &cookie;
            scope.spawn(move || check(path, request(address, "GET", path, &[cookie], b"")));
        }
        for _ in 0..5 {
            scope.spawn(|| check("symbols", symbols(address, &upload)));
        }
    });
}

pub fn switch_everything(address: SocketAddr) {
    for path in ["/tracking/stop", "/sampling/stop", "/sampling/start"] {
        post(address, path).ok();
    }
}
