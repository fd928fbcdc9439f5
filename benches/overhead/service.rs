//! The JSON service: instructions a request, and throughput under wrk.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::common::{get, output_of, post};
use crate::{OFF, Subject, instructions};

const ROUNDS: usize = 3;

struct Service {
    process: Child,
    address: SocketAddr,
    profiler: Option<SocketAddr>,
}

/// The compiler inlines differently in each program, by a few percent, so each is compared with itself, and
/// then with plain jemalloc.
pub fn compare_instructions(stock: &Subject, ours: &Subject) {
    let count = |subject: &Subject, is_tracking: bool| {
        let [few, many] = [12_000, 32_000].map(|requests| {
            let service = Service::start(subject.counting());
            if let Some(profiler) = service.profiler.filter(|_| subject.options != OFF) {
                assert_eq!(get(profiler, "/status").json()["unwinder"], "heaplens");
                if is_tracking {
                    post(profiler, "/tracking/start").ok();
                }
            }
            service.order(requests);
            instructions(&service.quit())
        });
        (many - few) / 20_000.0
    };
    let plain = count(&stock.with(OFF), false);
    for (name, subject, tracking) in [("stock", stock, &[false][..]), ("heaplens", ours, &[false, true])] {
        let base = if name == "stock" { plain } else { count(&subject.with(OFF), false) };
        println!("Instructions a request, {name}, profiling off: {base:.0}");
        for &is_tracking in tracking {
            let (state, count) =
                (if is_tracking { "tracking" } else { "sampling" }, count(subject, is_tracking));
            println!(
                "Instructions a request, {name}, {state}: {count:.0} ({:+.2}%; {:+.2}% on plain jemalloc)",
                100.0 * (count / base - 1.0),
                100.0 * (count / plain - 1.0)
            );
        }
    }
}

/// Each run lasts one scrape interval. The second run with profiling off shows the noise.
pub fn compare_throughput(stock: &Subject, ours: &Subject) {
    let off = &ours.with(OFF);
    let cases: [(&str, &Subject, &[&str]); 6] = [
        ("profiling off", off, &[]),
        ("stock, sampling", stock, &[]),
        ("heap scraped", ours, &["/debug/pprof/allocs"]),
        ("heap and CPU scraped", ours, &["/debug/pprof/allocs", "/debug/pprof/profile?seconds=14"]),
        ("heap scraped, tracking", ours, &["/tracking/start", "/debug/pprof/allocs"]),
        ("profiling off, again", off, &[]),
    ];
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| cases.map(|(_, subject, paths)| throughput(subject, paths))).collect();
    let median = |case: usize, figure: usize| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[case][figure]).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    for (case, (name, ..)) in cases.iter().enumerate() {
        let (rate, own_share) = (median(case, 0), median(case, 1));
        let change = 100.0 * (rate / median(0, 0) - 1.0);
        println!(
            "Requests a second, {name}: {rate:.0} ({change:+.1}%); heaplens' threads use {own_share:.2}% of a core"
        );
    }
}

fn throughput(subject: &Subject, paths: &[&str]) -> [f64; 2] {
    let service = Service::start(subject.command());
    let wrk = |span: &str| {
        output_of(Command::new("wrk").args([
            "-t1",
            "-c16",
            "-d",
            span,
            &format!("http://{}/order", service.address),
        ]))
    };
    wrk("1s");
    service.profiler.filter(|_| !paths.is_empty()).map(|profiler| get(profiler, "/debug/pprof/allocs").ok());
    let before = service.profiler_seconds();
    let report = std::thread::scope(|scope| {
        for (path, profiler) in paths.iter().zip(std::iter::repeat(service.profiler)) {
            scope.spawn(move || {
                (if path.starts_with("/tracking") { post } else { get })(profiler.unwrap(), path).ok()
            });
        }
        wrk("15s")
    });
    let own_share = 100.0 * (service.profiler_seconds() - before) / 15.0;
    service.quit();
    [
        report.lines().find_map(|line| line.strip_prefix("Requests/sec:")).unwrap().trim().parse().unwrap(),
        own_share,
    ]
}

impl Service {
    fn start(mut command: Command) -> Self {
        let mut process = command.arg("serve").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let mut addresses = line.split_whitespace().map(|address| address.parse().unwrap());
        Self { process, address: addresses.next().unwrap(), profiler: addresses.next() }
    }

    /// One request at a time on one connection, so that the count repeats.
    fn order(&self, requests: usize) {
        let (mut socket, mut answer) = (TcpStream::connect(self.address).unwrap(), [0; 4096]);
        for _ in 0..requests {
            socket.write_all(b"GET /order HTTP/1.1\r\nHost: shop\r\nAccept: */*\r\n\r\n").unwrap();
            let length = socket.read(&mut answer).unwrap();
            assert!(answer.starts_with(b"HTTP/1.1 200") && answer[..length].ends_with(b"}"));
        }
    }

    fn profiler_seconds(&self) -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().flatten();
        let seconds = threads.filter_map(|thread| {
            let read = |name: &str| std::fs::read_to_string(thread.path().join(name)).ok();
            let nanoseconds: f64 = read("schedstat")?.split(' ').next()?.parse().ok()?;
            read("comm")?.starts_with("heaplens").then_some(nanoseconds / 1e9)
        });
        seconds.fold(0.0, |sum, seconds| sum + seconds)
    }

    /// Gives what the process wrote to standard error.
    fn quit(self) -> Vec<u8> {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.write_all(b"GET /quit HTTP/1.1\r\n\r\n").unwrap();
        self.process.wait_with_output().unwrap().stderr
    }
}
