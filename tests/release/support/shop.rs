//! A service that embeds the library: this test binary, started again. Unlike the demo, it grows when told to.

use std::hint::black_box;
use std::io::{self, Write};
use std::ops::Deref;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use tracing_subscriber::layer::SubscriberExt;

use super::command::{Process, announced_address, isolated};
use super::http::Client;
use super::{MIB, wait_until};

/// Set in the child: `plain`, or a dump directory, to have it call every method of `Config`.
const ROLE: &str = "RELEASE_TEST_SHOP";
pub const CONFIG_TOKEN: &str = "from-config";
pub const CONFIG_LIMIT: u64 = 1 << 40;
pub const CACHE_BYTES: i64 = 64 * MIB;
/// Twenty times the sampling interval that the shop is given, so no block is missed.
pub const ORDER_BYTES: i64 = 320 << 10;
const ORDER_GAP: Duration = Duration::from_millis(20);

pub struct Shop {
    process: Process,
    client: Client,
}

impl Shop {
    /// It holds one block from `load_catalog`, in the span `request > lookup` and the thread `worker`.
    pub fn start(variables: &[(&str, &str)]) -> Self {
        let mut command = isolated(env::current_exe().unwrap());
        command.args(["--exact", "support::shop::main", "--nocapture"]).stdout(Stdio::piped());
        // Which of the two jemalloc reads depends on the features.
        let options = if cfg!(feature = "unprefixed") { "MALLOC_CONF" } else { "_RJEM_MALLOC_CONF" };
        command.env(ROLE, "plain").env(options, "lg_prof_sample:14");
        for &(name, value) in variables {
            command.env(if name == "_RJEM_MALLOC_CONF" { options } else { name }, value);
        }
        let mut process = Process::spawn(&mut command);
        let client = Client(announced_address(process.0.stdout.take().unwrap()));
        Self { process, client }
    }

    /// With the settings above, a snapshot every 100 ms, and `dump_dir`, all through `Config`.
    pub fn configured(dump_dir: &str, variables: &[(&str, &str)]) -> Self {
        Self::start(&[&[(ROLE, dump_dir)], variables].concat())
    }

    /// Allocates [`CACHE_BYTES`] in `fill_cache`, and returns once they are live.
    pub fn fill_cache(&self) {
        self.tell("cache");
        let filled = || self.metric("heaplens_allocated_bytes").unwrap() > CACHE_BYTES as u64;
        wait_until("the cache is filled", filled);
    }

    /// From now on `leak_order` leaks steadily, in the span `request > checkout`.
    pub fn start_leaking(&self) {
        self.tell("leak");
    }

    pub fn wait_for_more_snapshots(&self, count: u64) {
        let snapshots = || self.metric("heaplens_history_snapshots").unwrap();
        let wanted = snapshots() + count;
        wait_until("the history has grown", || snapshots() >= wanted);
    }

    fn tell(&self, order: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{order}").unwrap();
    }
}

impl Deref for Shop {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Does nothing in an ordinary run of the tests.
#[test]
fn main() {
    let Ok(role) = env::var(ROLE) else { return };
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(heaplens::SpanLayer))
        .unwrap();
    spawn_worker(|| tracing::info_span!("lookup").in_scope(load_catalog)).join().unwrap();
    let server = match &*role {
        "plain" => heaplens::serve("127.0.0.1:0"),
        dump_dir => heaplens::Config::new()
            .token(CONFIG_TOKEN)
            .snapshot_interval(Duration::from_millis(100))
            .memory_limit(CONFIG_LIMIT)
            .dump_dir(dump_dir)
            .serve("127.0.0.1:0"),
    };
    println!("http://{}", server.unwrap().local_addr());
    for order in io::stdin().lines() {
        spawn_worker(if order.unwrap() == "cache" { fill_cache } else { keep_leaking });
    }
}

fn spawn_worker(work: fn()) -> thread::JoinHandle<()> {
    let builder = thread::Builder::new().name("worker".to_owned());
    builder.spawn(move || tracing::info_span!("request").in_scope(work)).unwrap()
}

/// Goes by the clock, so that the rate holds on a busy machine.
fn keep_leaking() {
    let (_span, start) = (tracing::info_span!("checkout").entered(), Instant::now());
    for orders in 0.. {
        thread::sleep((ORDER_GAP * orders).saturating_sub(start.elapsed()));
        leak_order();
    }
}

// No block is written to, so none takes real memory.
#[inline(never)]
fn load_catalog() {
    mem::forget(black_box(Vec::<u8>::with_capacity(16 * MIB as usize)));
}

#[inline(never)]
fn fill_cache() {
    mem::forget(black_box(Vec::<u8>::with_capacity(CACHE_BYTES as usize)));
}

#[inline(never)]
fn leak_order() {
    mem::forget(black_box(Vec::<u8>::with_capacity(ORDER_BYTES as usize)));
}
