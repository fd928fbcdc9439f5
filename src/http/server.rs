//! The routes on a port of their own.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use super::engine::Engine;
use super::{App, connections};
use crate::error::{Error, Result};

/// A running server. Dropping this handle leaves it running.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    engine: Option<Engine>,
}

impl Server {
    pub(crate) fn start(socket: TcpListener, app: App) -> Result<Self> {
        let failure = |cause| Error::io("listen for connections", &cause);
        let address = socket.local_addr().map_err(failure)?;
        socket.set_nonblocking(true).map_err(failure)?;
        let engine = Engine::start()?;
        let socket = {
            let _inside = engine.runtime.enter();
            tokio::net::TcpListener::from_std(socket).map_err(failure).inspect_err(|_| engine.stop())?
        };
        engine.runtime.spawn(connections::accept_forever(socket, Arc::new(app)));
        Ok(Self { address, engine: Some(engine) })
    }

    pub(crate) fn switched_off() -> Self {
        Self { address: (Ipv4Addr::UNSPECIFIED, 0).into(), engine: None }
    }

    /// Where the server listens, with the port that was picked if port 0 was asked for.
    ///
    /// Under `HEAPLENS_LISTEN=off` nothing listens, and this is `0.0.0.0:0`.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Closes the port and every connection, and ends the server's threads. Sampling goes on.
    ///
    /// The port is free when this returns. It does not wait for a profile that is being drawn.
    pub fn shutdown(&self) {
        self.engine.iter().for_each(Engine::stop_and_wait);
    }
}
