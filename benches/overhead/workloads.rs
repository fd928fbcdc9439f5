//! The work that runs on both allocators.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::get;
use serde_json::json;

/// With the runtime's and jemalloc's own, a sample has about 36 frames.
const LOOP_DEPTH: usize = 26;
const CACHED_ORDERS: u64 = 10_000;
/// One request in this many makes a buffer that tracking at 64 KiB records.
const EXPORT_EVERY: u64 = 50;

/// False if the arguments name no workload. `on_serve` gives a second address to print.
pub fn run(on_serve: impl FnOnce() -> String) -> bool {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["loop", size, count] => {
            allocate_in_a_loop(LOOP_DEPTH, size.parse().unwrap(), count.parse().unwrap())
        }
        ["pairs", gibibytes, threads, count] => {
            allocate_unsampled(gibibytes.parse().unwrap(), threads.parse().unwrap(), count.parse().unwrap())
        }
        ["serve"] => serve(&on_serve()),
        _ => return false,
    }
    true
}

/// Prints the nanoseconds that an allocation and its free take.
#[inline(never)]
fn allocate_in_a_loop(depth: usize, size: usize, count: u32) {
    if depth > 0 {
        allocate_in_a_loop(depth - 1, size, count);
        black_box(depth);
        return;
    }
    let started = Instant::now();
    for _ in 0..count {
        black_box(Vec::<u8>::with_capacity(black_box(size)));
    }
    println!("{}", started.elapsed().as_nanos() as f64 / f64::from(count));
}

/// `count` allocations and their frees, at many addresses, beside a heap that was sampled as usual. Samples are
/// kept out of them, or the cheaper ones would hide the cost of the fast path.
fn allocate_unsampled(gibibytes: usize, threads: usize, count: usize) {
    const BATCH: usize = 2000;
    let heap: Vec<Vec<u8>> = (0..gibibytes << 14).map(|_| Vec::with_capacity(64 << 10)).collect();
    #[allow(unsafe_code)]
    // SAFETY: `prof.reset` takes a `size_t`.
    unsafe { tikv_jemalloc_ctl::raw::write(b"prof.reset\0", 50_usize) }.unwrap();
    // A process's first allocations are each looked at for witnesses, which is paid once.
    (0..1 << 17).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(64))));
    let all_have_started = std::sync::Barrier::new(threads);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let mut held: Vec<Vec<u8>> = (0..BATCH).map(|_| Vec::with_capacity(64)).collect();
                all_have_started.wait();
                replace_blocks(&mut held, count / threads / BATCH);
            });
        }
    });
    black_box(heap).leak();
}

/// Only the instructions in here are counted.
#[inline(never)]
fn replace_blocks(held: &mut [Vec<u8>], rounds: usize) {
    for _ in 0..rounds {
        held.iter_mut().for_each(|block| *block = black_box(Vec::with_capacity(black_box(64))));
    }
}

#[derive(Default)]
struct Shop {
    requests: u64,
    cache: BTreeMap<u64, String>,
}

/// A JSON service on one thread, with a cache.
fn serve(profiler: &str) {
    let app = axum::Router::new()
        .route("/order", get(order))
        .route("/quit", get(|| async { std::process::exit(0) as &str }))
        .with_state(Arc::default());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        println!("{} {profiler}", listener.local_addr().unwrap());
        axum::serve(listener, app).await.unwrap();
    });
}

async fn order(State(shop): State<Arc<Mutex<Shop>>>, headers: HeaderMap) -> String {
    let mut shop = shop.lock().unwrap();
    shop.requests += 1;
    let id = shop.requests;
    let headers: HashMap<_, _> =
        headers.iter().map(|(name, value)| (name.to_string(), format!("{value:?}"))).collect();
    let line =
        |line: u64| json!({ "sku": format!("sku-{}", (id + line) % 977), "count": line, "tags": ["a", "b"] });
    let body =
        json!({ "id": id, "client": headers, "lines": (0..8).map(line).collect::<Vec<_>>() }).to_string();
    if id.is_multiple_of(EXPORT_EVERY) {
        black_box(body.repeat(200));
    }
    shop.cache.insert(id % CACHED_ORDERS, body.clone());
    body
}
