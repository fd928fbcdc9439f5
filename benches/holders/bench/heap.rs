//! Heaps of small blocks, and what a scan should say of each.
//!
//! A block is 8 bytes short of a size class of jemalloc's, so that it takes as much room with glibc's header.
#![allow(clippy::vec_box, reason = "each session is a block of its own")]

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::block_size;

const SESSIONS_PER_GIB: f64 = 5e6;
const NODES_PER_GIB: f64 = (1 << 24) as f64;
const NAME_BYTES: usize = 24;
const DATA_BYTES: usize = 88;

static MAP: Mutex<Option<HashMap<u64, Box<Session>>>> = Mutex::new(None);
static TREE: Mutex<BTreeMap<u64, Box<Session>>> = Mutex::new(BTreeMap::new());
static LIST: Mutex<Option<Box<Node>>> = Mutex::new(None);
static SESSIONS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub enum Shape {
    Map,
    Shuffled,
    List,
    Tree,
    Cycles,
}

#[derive(Debug)]
pub struct Expected {
    /// The static that holds it, or `None` for lost cycles.
    pub root: Option<&'static str>,
    pub objects: u64,
    pub bytes: u64,
}

struct Session {
    name: String,
    data: Vec<u8>,
    visits: u64,
}

struct Node {
    next: Option<Box<Node>>,
    values: [u64; 6],
}

struct Peer {
    other: OnceCell<Rc<Peer>>,
    _values: [u64; 4],
}

impl Shape {
    pub const ALL: [Self; 5] = [Self::Map, Self::Shuffled, Self::List, Self::Tree, Self::Cycles];

    pub fn name(self) -> &'static str {
        ["map", "shuffled", "list", "btree", "cycles"][self as usize]
    }
}

pub fn build(shape: Shape, gib: f64) -> Vec<Expected> {
    let random = &mut fastrand::Rng::with_seed(0);
    match shape {
        Shape::Map => vec![map(sessions(gib))],
        Shape::Shuffled => vec![map(shuffled(sessions(gib), random))],
        Shape::List => vec![list(gib, random)],
        Shape::Tree => vec![tree(sessions(gib))],
        Shape::Cycles => vec![map(sessions(gib / 2.0)), cycles(gib / 2.0)],
    }
}

/// It changes no pointer, so what is expected stays true.
pub fn write_somewhere(random: &mut fastrand::Rng) {
    let key = key(random.u64(..=SESSIONS.load(Ordering::Relaxed)));
    let (mut map, mut tree) = (MAP.lock().unwrap(), TREE.lock().unwrap());
    if let Some(session) = map.as_mut().and_then(|map| map.get_mut(&key)).or(tree.get_mut(&key)) {
        session.visits += 1;
    }
    if let Some(head) = LIST.lock().unwrap().as_mut() {
        head.values[0] += 1;
    }
}

/// Scatters the keys, so that a tree's order is not that of the allocations.
fn key(index: u64) -> u64 {
    index.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn sessions(gib: f64) -> Vec<Box<Session>> {
    let count = (gib * SESSIONS_PER_GIB) as u64;
    SESSIONS.store(count, Ordering::Relaxed);
    let session =
        |_| Box::new(Session { name: "n".repeat(NAME_BYTES), data: vec![1; DATA_BYTES], visits: 0 });
    (0..count).map(session).collect()
}

/// What replacing names and data at random comes to in the end: no block lies near its owner.
fn shuffled(mut sessions: Vec<Box<Session>>, random: &mut fastrand::Rng) -> Vec<Box<Session>> {
    for index in 1..sessions.len() {
        let (earlier, [session, ..]) = sessions.split_at_mut(index) else { unreachable!() };
        std::mem::swap(&mut session.name, &mut earlier[random.usize(..index)].name);
        std::mem::swap(&mut session.data, &mut earlier[random.usize(..index)].data);
    }
    sessions
}

fn map(sessions: Vec<Box<Session>>) -> Expected {
    let mut expected = of_sessions("::MAP", &sessions);
    let mut map = HashMap::with_capacity(sessions.len());
    map.extend((0..).map(key).zip(sessions));
    // A table is filled to seven eighths, and has a control byte for each bucket.
    expected.bytes += block_size(map.capacity() / 7 * 8 * (size_of::<(u64, Box<Session>)>() + 1));
    *MAP.lock().unwrap() = Some(map);
    expected
}

fn tree(sessions: Vec<Box<Session>>) -> Expected {
    let mut expected = of_sessions("::TREE", &sessions);
    // Built from all its entries at once, it has full nodes: 11 entries in a leaf, and 12 children in the others.
    let nodes = sessions.len() as u64 / 11;
    expected.objects += nodes;
    expected.bytes += nodes * (11 * block_size(192) + block_size(288)) / 12;
    *TREE.lock().unwrap() = (0..).map(key).zip(sessions).collect();
    expected
}

fn of_sessions(root: &'static str, sessions: &[Box<Session>]) -> Expected {
    let (count, sizes) = (sessions.len() as u64, [size_of::<Session>(), NAME_BYTES, DATA_BYTES]);
    Expected {
        root: Some(root),
        objects: 3 * count,
        bytes: count * sizes.map(block_size).iter().sum::<u64>(),
    }
}

fn list(gib: f64, random: &mut fastrand::Rng) -> Expected {
    let objects = (gib * NODES_PER_GIB) as u64;
    let mut nodes: Vec<_> = (0..objects).map(|_| Box::new(Node { next: None, values: [1; 6] })).collect();
    random.shuffle(&mut nodes);
    *LIST.lock().unwrap() = nodes.into_iter().fold(None, |next, mut node| {
        node.next = next;
        Some(node)
    });
    Expected { root: Some("::LIST"), objects, bytes: objects * block_size(size_of::<Node>()) }
}

fn cycles(gib: f64) -> Expected {
    let objects = (gib * NODES_PER_GIB) as u64;
    (0..objects / 2).for_each(|_| lose_cycle());
    // An `Rc` has two counts before its value.
    Expected { root: None, objects, bytes: objects * block_size(size_of::<([usize; 2], Peer)>()) }
}

#[inline(never)]
fn lose_cycle() {
    let first = Rc::new(Peer { other: OnceCell::new(), _values: [1; 4] });
    let second = Rc::new(Peer { other: first.clone().into(), _values: [1; 4] });
    black_box(first.other.get_or_init(|| second));
}
