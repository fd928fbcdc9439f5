//! Structures that hold memory, or lose it. Each function allocates its own items, and so is blamed for them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, LinkedList};
use std::hint::black_box;
use std::mem::forget;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, mpsc};
use std::thread;

/// How many items each structure has.
pub const COUNT: usize = 2_000;
/// A size class of jemalloc's. glibc adds 8 bytes.
pub const SIZE: usize = 1_024;
pub const SHARDS: usize = 16;
/// The small container has so many items, which are as large together as those of any other.
pub const FEW: usize = 8;

type Item<const BYTES: usize = SIZE> = Box<[u8; BYTES]>;
type Table = Mutex<HashMap<usize, Item>>;

static SESSIONS: LazyLock<Table> = LazyLock::new(Table::default);
static MAILER: OnceLock<Box<dyn Service>> = OnceLock::new();
static JOBS: Mutex<LinkedList<Item>> = Mutex::new(LinkedList::new());
static PRICES: Mutex<BTreeMap<usize, Item>> = Mutex::new(BTreeMap::new());
static SHARDED: OnceLock<Vec<Table>> = OnceLock::new();
static PENDING: LazyLock<Table> = LazyLock::new(Table::default);
static BATCH: Mutex<Vec<Item<{ 2 * SIZE }>>> = Mutex::new(Vec::new());
static IMAGES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

thread_local! {
    static BUFFERS: RefCell<Vec<Item>> = const { RefCell::new(Vec::new()) };
}

trait Service: Send + Sync {}

struct Mailer {
    _outbox: Vec<Item>,
}

impl Service for Mailer {}

struct Cart {
    line: OnceLock<Arc<Line>>,
}

struct Line {
    _cart: Arc<Cart>,
    _item: Item,
    /// Blocks of one size that point to each other would be one hop.
    _prices: [u64; 3],
}

/// Runs `build` on a thread of this name, which then blocks for ever with the result on its stack.
pub fn on_blocked_thread<T: 'static>(name: &str, build: fn() -> T) {
    let (done, is_done) = mpsc::channel();
    let hold = move || {
        let held = build();
        done.send(()).unwrap();
        loop {
            thread::park();
            black_box(&held);
        }
    };
    thread::Builder::new().name(name.to_owned()).spawn(hold).unwrap();
    is_done.recv().unwrap();
}

/// Gives the line that allocates the container.
#[inline(never)]
pub fn fill_small_container() -> u32 {
    let (mut images, line) = (Vec::with_capacity(FEW), line!());
    for _ in 0..FEW {
        images.push(vec![1; COUNT / FEW * SIZE]);
    }
    *IMAGES.lock().unwrap() = images;
    line
}

/// Gives the line that grows the table.
#[inline(never)]
pub fn fill_static_map() -> u32 {
    let mut line = 0;
    for key in 0..COUNT {
        let item = Box::new([1; SIZE]);
        (_, line) = (SESSIONS.lock().unwrap().insert(key, item), line!());
    }
    line
}

#[inline(never)]
pub fn fill_thread_local() {
    for _ in 0..COUNT {
        let item = Box::new([1; SIZE]);
        BUFFERS.with_borrow_mut(|buffers| buffers.push(item));
    }
}

#[inline(never)]
pub fn fill_local_variable() -> Vec<Item> {
    (0..COUNT).map(|_| Box::new([1; SIZE])).collect()
}

#[inline(never)]
pub fn fill_trait_object() {
    let _outbox = (0..COUNT).map(|_| Box::new([1; SIZE])).collect();
    black_box(MAILER.get_or_init(|| Box::new(Mailer { _outbox })));
}

#[inline(never)]
pub fn fill_list() {
    JOBS.lock().unwrap().extend((0..COUNT).map(|_| Box::new([1; SIZE])));
}

#[inline(never)]
pub fn fill_tree() {
    PRICES.lock().unwrap().extend((0..COUNT).map(|key| (key, Box::new([1; SIZE]))));
}

#[inline(never)]
pub fn fill_shards() {
    let shards = SHARDED.get_or_init(|| (0..SHARDS).map(|_| Table::default()).collect());
    for key in 0..COUNT {
        let item = Box::new([1; SIZE]);
        shards[key % SHARDS].lock().unwrap().insert(key, item);
    }
}

#[inline(never)]
pub fn lose_in_cycles() {
    for _ in 0..COUNT {
        let cart = Arc::new(Cart { line: OnceLock::new() });
        let line = Arc::new(Line { _cart: Arc::clone(&cart), _item: Box::new([1; SIZE]), _prices: [1; 3] });
        black_box(cart.line.get_or_init(|| line));
    }
}

#[inline(never)]
pub fn lose_by_forgetting() {
    for _ in 0..COUNT {
        forget(black_box(Box::new([1_u8; SIZE])));
    }
}

/// The table's empty buckets still have the pointers.
#[inline(never)]
pub fn lose_from_map() {
    let mut pending = PENDING.lock().unwrap();
    pending.extend((0..COUNT).map(|key| (key, Box::new([1; SIZE]))));
    (0..COUNT).for_each(|key| forget(pending.remove(&key)));
}

/// So has the vector's spare capacity. Items of the same size as the table's would share an entry with those.
#[inline(never)]
pub fn lose_from_vector() {
    let mut batch = BATCH.lock().unwrap();
    batch.extend((0..COUNT / 2).map(|_| Box::new([1; 2 * SIZE])));
    batch.drain(..).for_each(forget);
}
