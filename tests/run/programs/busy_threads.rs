//! Two threads pass maps of strings to each other. For each line of input, it says `ready` once they have got on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, sync::mpsc, thread};

static ROUNDS: AtomicU64 = AtomicU64::new(0);

fn main() {
    let (sender, receiver) = mpsc::sync_channel::<HashMap<usize, String>>(4);
    thread::spawn(move || while sender.send((0..500).map(|key| (key, "x".repeat(key))).collect()).is_ok() {});
    thread::spawn(move || {
        for map in receiver {
            assert!(map.iter().all(|(key, text)| text.len() == *key));
            ROUNDS.fetch_add(1, Relaxed);
        }
    });
    for _ in std::iter::once(Ok(String::new())).chain(io::stdin().lines()) {
        let before = ROUNDS.load(Relaxed);
        while ROUNDS.load(Relaxed) < before + 10 {
            thread::yield_now();
        }
        println!("ready");
    }
}
