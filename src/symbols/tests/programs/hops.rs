//! Prints where some of its variables and functions are, and waits for its input to end.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Mutex;

struct App(u64);

static ZEROED: Mutex<[u64; 1 << 16]> = Mutex::new([0; 1 << 16]);
static FILLED: Mutex<u64> = Mutex::new(7);
thread_local!(static CARTS: Cell<[u64; 4]> = Cell::new([black_box(1); 4]));

#[inline(always)]
fn wrap<T>(value: T) -> Option<T> {
    black_box(Some(value))
}

#[inline(never)]
fn keep<T>(value: T) -> Option<(T, u8)> {
    wrap((value, 1))
}

fn main() {
    CARTS.with(|carts| black_box(carts).set([2; 4]));
    let last = &raw const ZEROED.lock().unwrap()[(1 << 16) - 1];
    println!("{} {} {}", last as usize, &raw const FILLED as usize, keep::<App> as fn(_) -> _ as usize);
    std::io::stdin().lines().count();
}
