//! Where a command listens, and where a client finds it.

use std::net::{Ipv4Addr, SocketAddr};

use crate::config::listen_variable;
use crate::error::Result;
use crate::http::Listen;

/// The flag, then the environment, then the default.
pub(super) fn choose(flag: Option<&str>) -> Result<Listen> {
    match flag {
        Some(text) => Listen::parse(text).map_err(|error| error.about("--listen")),
        None => listen_variable()?.map_or_else(|| Listen::parse("127.0.0.1:9334"), Ok),
    }
}

/// Where a client on this machine finds a server that listens on `address`.
/// `[::]` takes IPv4 too, and a container may have 127.0.0.1 without `::1`.
pub(super) fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}
