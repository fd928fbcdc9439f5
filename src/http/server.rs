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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpStream;
    use std::sync::Barrier;
    use std::time::Duration;

    use super::*;
    use crate::monitor::{Monitor, Settings};
    use crate::target::fake::FakeTarget;

    fn ask(server: &Server, path: &str) -> TcpStream {
        let mut socket = TcpStream::connect(server.local_addr()).unwrap();
        // It only ends a failing test.
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").unwrap();
        socket
    }

    fn assert_answered(socket: TcpStream) {
        let answer = std::io::read_to_string(socket).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    }

    #[test]
    fn status_and_metrics_answer_while_a_drawing_holds_the_work_thread_and_the_history() {
        let (target, gate) = (FakeTarget::new(), Arc::new(Barrier::new(2)));
        let monitor = Arc::new(Monitor::new(target.clone()));
        let settings =
            Settings { snapshot_interval: Some(Duration::from_secs(30)), dump_dir: None, memory_limit: None };
        let jobs = monitor.start_jobs(settings).unwrap();
        let app = App::start(monitor, jobs, None).unwrap();
        let server = Server::start(TcpListener::bind("127.0.0.1:0").unwrap(), app).unwrap();

        target.state().gate = Some(gate.clone());
        let drawing = ask(&server, "/flamegraph?since=1m");
        gate.wait();
        for path in ["/status", "/metrics", "/memory", "/healthz"] {
            assert_answered(ask(&server, path));
        }
        gate.wait();
        assert_answered(drawing);
        server.shutdown();
    }
}
