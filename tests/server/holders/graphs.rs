//! In random graphs, no reachable block is called unreachable, even while the pointers to it keep moving.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::thread;

use fastrand::Rng;

use crate::common::{folded_total, get_without_timeout, output_of, own_process};
use crate::server;

const GRAPHS: usize = 20;
/// With so many, one graph alone is large enough to be listed if the scan loses it.
const NODES: usize = 100;
const MOVERS: usize = 3;
const SEED: &str = "HOLDER_SEED";

struct Node {
    edges: Mutex<Vec<Arc<Node>>>,
    data: Vec<u8>,
}

/// Each has the one pointer that keeps a graph reachable.
#[derive(Default)]
struct Shelves {
    vector: Vec<Arc<Node>>,
    queue: VecDeque<Arc<Node>>,
    table: HashMap<u64, Arc<Node>>,
    tree: BTreeMap<u64, Arc<Node>>,
}

static KEPT: LazyLock<Mutex<Shelves>> = LazyLock::new(Mutex::default);
/// The movers take from these, and put back.
static SHELVES: LazyLock<Mutex<Shelves>> = LazyLock::new(Mutex::default);
static MOVES: AtomicUsize = AtomicUsize::new(0);

impl Shelves {
    fn put(&mut self, graph: Arc<Node>, dice: &mut Rng) {
        match dice.u8(..4) {
            0 => self.vector.push(graph),
            1 => self.queue.push_back(graph),
            2 => assert!(self.table.insert(dice.u64(..), graph).is_none()),
            _ => assert!(self.tree.insert(dice.u64(..), graph).is_none()),
        }
    }

    fn take(&mut self, dice: &mut Rng) -> Option<Arc<Node>> {
        match dice.u8(..4) {
            0 => self.vector.pop(),
            1 => self.queue.pop_front(),
            2 => self.table.keys().next().copied().and_then(|key| self.table.remove(&key)),
            _ => self.tree.pop_first().map(|(_, graph)| graph),
        }
    }
}

/// All its nodes can be reached from the first. It is deep or shallow, and has no cycles or many.
fn graph(dice: &mut Rng) -> Vec<Arc<Node>> {
    let node = |_| Arc::new(Node { edges: Mutex::default(), data: vec![1; dice.usize(1..2_000)] });
    let nodes: Vec<Arc<Node>> = (0..NODES).map(node).collect();
    let link = |from: usize, to: usize| nodes[from].edges.lock().unwrap().push(Arc::clone(&nodes[to]));
    let reach = dice.choice([1, 4, NODES]).unwrap();
    (1..NODES).for_each(|nth| link(dice.usize(nth.saturating_sub(reach)..nth), nth));
    let further_edges = dice.choice([0, 10, 2 * NODES]).unwrap();
    (0..further_edges).for_each(|_| link(dice.usize(..NODES), dice.usize(..NODES)));
    nodes
}

/// Otherwise the list's pointers stay in the unused end of whatever block comes next, and hold many lost graphs.
fn wipe(mut nodes: Vec<Arc<Node>>) {
    nodes.clear();
    nodes.spare_capacity_mut().fill_with(MaybeUninit::zeroed);
    black_box(&nodes);
}

fn data_bytes(nodes: &[Arc<Node>]) -> i64 {
    nodes.iter().map(|node| node.data.len() as i64).sum()
}

#[inline(never)]
fn graph_to_keep(dice: &mut Rng) -> Vec<Arc<Node>> {
    black_box(graph(dice))
}

#[inline(never)]
fn graph_to_lose(dice: &mut Rng) -> Vec<Arc<Node>> {
    black_box(graph(dice))
}

#[inline(never)]
fn graph_to_move(dice: &mut Rng) -> Vec<Arc<Node>> {
    black_box(graph(dice))
}

/// Gives the bytes of data that are kept, that move, and that are lost.
fn build(mut dice: Rng) -> [i64; 3] {
    let mut bytes = [0; 3];
    for _ in 0..GRAPHS {
        let graphs = [graph_to_keep, graph_to_move, graph_to_lose].map(|graph| graph(&mut dice));
        bytes.iter_mut().zip(&graphs).for_each(|(sum, nodes)| *sum += data_bytes(nodes));
        let [kept, moving, lost] = &graphs;
        // What is lost may point to what is not, and must not take it along.
        for other in [kept, moving] {
            let edge = dice.bool().then(|| Arc::clone(&other[dice.usize(..NODES)]));
            lost[dice.usize(..NODES)].edges.lock().unwrap().extend(edge);
        }
        KEPT.lock().unwrap().put(Arc::clone(&kept[0]), &mut dice);
        SHELVES.lock().unwrap().put(Arc::clone(&moving[0]), &mut dice);
        std::mem::forget(Arc::clone(&lost[0]));
        graphs.into_iter().for_each(wipe);
    }
    bytes
}

/// A ring of threads. Each passes graphs from the shelves to the next, which keeps them on its stack for a while.
fn start_movers(dice: &mut Rng) {
    let (mut senders, receivers): (Vec<_>, Vec<_>) = (0..MOVERS).map(|_| mpsc::channel()).unzip();
    senders.rotate_left(1);
    for (next, arrivals) in senders.into_iter().zip(receivers) {
        let mut dice = dice.fork();
        thread::spawn(move || {
            let mut in_hand: [Option<Arc<Node>>; 2] = [None, None];
            loop {
                let taken = SHELVES.lock().unwrap().take(&mut dice);
                taken.into_iter().for_each(|graph| next.send(graph).unwrap());
                for graph in arrivals.try_iter() {
                    let older = black_box(&mut in_hand)[dice.usize(..2)].replace(graph);
                    older.into_iter().for_each(|graph| SHELVES.lock().unwrap().put(graph, &mut dice));
                    MOVES.fetch_add(1, Ordering::Relaxed);
                }
                thread::yield_now();
            }
        });
    }
}

fn check() {
    let mut dice = Rng::with_seed(std::env::var(SEED).unwrap().parse().unwrap());
    let for_graphs = dice.fork();
    let [kept, moving, lost] = thread::spawn(|| build(for_graphs)).join().unwrap();
    let address = server();
    start_movers(&mut dice);
    // A scan does not interrupt a read with a timeout, and a few lost graphs might all be in that thread's registers.
    let folded = get_without_timeout(address, "/holders?format=folded&all_frames").text();
    let moves = MOVES.load(Ordering::Relaxed);
    let under = |root: &str, function: &str| {
        let stacks: Vec<&str> = folded.lines().filter(|line| line.starts_with(root)).collect();
        folded_total(&stacks.join("\n"), function)
    };
    for function in ["graph_to_keep", "graph_to_move", "graph_to_lose"] {
        let [all, unreachable, undecided] =
            ["", "[unreachable", "[the scan cannot tell]"].map(|root| under(root, function));
        println!("{function}: {all} B, {unreachable} unreachable, {undecided} undecided");
    }
    println!("{moves} moves");

    for (function, bytes) in [("graph_to_keep", kept), ("graph_to_move", moving)] {
        assert_eq!(under("[unreachable", function), 0, "from {function}");
        assert!((bytes..bytes * 3 / 2).contains(&under("", function)), "{function} has {bytes} B of data");
    }
    // It would be as easy to call nothing unreachable, or everything undecided. One stale word holds a whole graph.
    assert!(under("[unreachable", "graph_to_lose") > lost / 4);
    assert!(under("static ", "graph_to_keep") > kept / 2);
    assert!(moves > GRAPHS);
}

#[test]
fn no_reachable_block_is_called_unreachable() {
    #[allow(clippy::redundant_closure, reason = "`own_process` finds a test by the name of its closure")]
    let Some(mut child) = own_process(|| check()) else { return };
    // Every block is sampled, so that each byte is known by its function.
    child.env("_RJEM_MALLOC_CONF", "lg_prof_sample:0").env("HEAPLENS_SNAPSHOT_INTERVAL", "off");
    for seed in 0..std::env::var("HOLDER_SEEDS").map_or(1, |count| count.parse::<u64>().unwrap()) {
        let report = output_of(child.env(SEED, seed.to_string()));
        assert!(report.contains("1 passed"), "{report}");
        println!("seed {seed}: {report}");
    }
}
