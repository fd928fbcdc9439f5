//! What `run.py` soaks: a service with a steady heap, whose threads, stacks and spans never repeat.

use std::collections::VecDeque;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use tracing::info_span;
use tracing_subscriber::prelude::*;

heaplens::allocator!();

const LIVE_JOBS: usize = 256;
const BLOCKS_PER_JOB: usize = 256;
const PAUSE: Duration = Duration::from_millis(4);

type Blocks = Vec<Vec<u8>>;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::registry().with(heaplens::SpanLayer::new().with_fields(["job", "digit"])).init();
    println!("http://{}", heaplens::serve("127.0.0.1:0")?.local_addr());
    let mut live = VecDeque::with_capacity(LIVE_JOBS);
    for job in 1_u64.. {
        let worker = thread::Builder::new().name(format!("job-{job}")).spawn(move || run(job))?;
        live.truncate(LIVE_JOBS - 1);
        live.push_front(worker.join().expect("a job does not panic"));
        thread::sleep(PAUSE);
    }
    Ok(())
}

/// The field `job` runs into the bound on values. The digits stay within it, and make a new path each time.
fn run(job: u64) -> Blocks {
    let _job = info_span!("job", job).entered();
    let _digits = [0, 1, 2, 3].map(|place| info_span!("part", digit = job >> (6 * place) & 63).entered());
    descend(job)
}

/// The stack spells the number in binary.
#[inline(never)]
fn descend(bits: u64) -> Blocks {
    black_box(match bits {
        0 => (0..BLOCKS_PER_JOB).map(|_| vec![1; 1024]).collect(),
        _ if bits & 1 == 0 => descend(bits >> 1),
        _ => descend_on_one(bits >> 1),
    })
}

#[inline(never)]
fn descend_on_one(bits: u64) -> Blocks {
    black_box(descend(bits))
}
