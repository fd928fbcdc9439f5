//! Chains of small objects, which threads keep rewriting and replacing. A scan that forked would pay for each page twice.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

const SHARDS: usize = 64;
const LINKS: usize = 32;

struct Link {
    next: Option<Box<Link>>,
    values: [u64; 63],
}

static CHAINS: [Mutex<Vec<Option<Box<Link>>>>; SHARDS] = [const { Mutex::new(Vec::new()) }; SHARDS];
static REWRITES: AtomicU64 = AtomicU64::new(0);

#[inline(never)]
fn chain() -> Option<Box<Link>> {
    (0..LINKS).fold(None, |next, _| Some(Box::new(Link { next, values: [1; 63] })))
}

pub fn grow(bytes: u64) {
    for _ in 0..bytes as usize / (LINKS * size_of::<Link>()) {
        CHAINS[fastrand::usize(..SHARDS)].lock().unwrap().push(chain());
    }
}

/// Each shard must have a chain by now. The threads leave the heap as large as it is.
pub fn start(threads: u64) {
    for _ in 0..threads {
        thread::spawn(|| {
            // On a busy machine, they would leave an unoptimized scan too little time.
            #[allow(unsafe_code)]
            // SAFETY: the call only lowers this thread's priority.
            unsafe {
                libc::nice(10)
            };
            loop {
                rewrite(&mut CHAINS[fastrand::usize(..SHARDS)].lock().unwrap());
                REWRITES.fetch_add(1, Ordering::Relaxed);
            }
        });
    }
}

/// How many chains have been replaced.
pub fn count() -> u64 {
    REWRITES.load(Ordering::Relaxed)
}

/// Replaces one chain, and turns another round, which writes to each of its links.
fn rewrite(chains: &mut [Option<Box<Link>>]) {
    let [replaced, turned] = [(); 2].map(|()| fastrand::usize(..chains.len()));
    chains[replaced] = chain();
    let mut rest = chains[turned].take();
    while let Some(mut link) = rest {
        link.values[0] += 1;
        rest = std::mem::replace(&mut link.next, chains[turned].take());
        chains[turned] = Some(link);
    }
}
