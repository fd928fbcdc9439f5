//! What every test of the library uses.

use std::hint::black_box;
use std::net::SocketAddr;
use std::sync::OnceLock;

use crate::common;

/// Tests that share it find their own memory by function name.
pub fn server() -> SocketAddr {
    static ADDRESS: OnceLock<SocketAddr> = OnceLock::new();
    *ADDRESS.get_or_init(|| heaplens::serve("127.0.0.1:0").unwrap().local_addr())
}

pub fn folded(query: &str) -> String {
    common::get(server(), &format!("/flamegraph?format=folded&{query}")).text()
}

/// Blocks that are never touched, and so cost no memory unless they are small.
#[inline(never)]
pub fn blocks(count: usize, size: usize) -> Vec<Vec<u8>> {
    black_box((0..count).map(|_| Vec::with_capacity(size)).collect())
}

/// Within five standard deviations, at the default interval.
#[track_caller]
pub fn assert_within_sampling_error(estimate: i64, bytes: usize) {
    let margin = 5.0 * (bytes as f64 * 524_288.0).sqrt();
    assert!((estimate as f64 - bytes as f64).abs() < margin, "{estimate} is not {bytes} ± {margin:.0}");
}
