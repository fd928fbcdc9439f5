//! What the integration tests share.
#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod container;
#[cfg(feature = "cli")]
mod demo;
mod http;
mod process;

pub use container::Container;
#[cfg(feature = "cli")]
pub use demo::Demo;
pub use http::{
    Answer, folded_total, gauge, get, get_without_timeout, post, request, wait_for_gauge, wait_for_history,
    wait_for_snapshots,
};
pub use process::{in_own_process, output_of, own_process, wait_for};
