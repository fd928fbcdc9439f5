//! Accepts connections, and bounds how many of the application's descriptors they take, and how much memory.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::App;
use super::app::MIN_CONNECTIONS;
use super::dispatch::{self, Mount};
use super::stall::StallGuard;
use crate::sync::lock;

const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// At the limit, a connection that has been idle this long is closed for a new one.
const GRACE: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// The kernel's buffers count against the memory limit too, and would grow to megabytes each.
const SEND_BUFFER_BYTES: usize = 128 << 10;

struct Connection {
    task: JoinHandle<()>,
    /// `None` during a request.
    idle_since: Arc<Mutex<Option<Instant>>>,
}

pub(super) async fn accept_forever(listener: TcpListener, app: Arc<App>) {
    let (mut connections, is_crowded) = (Vec::new(), Arc::new(AtomicBool::new(false)));
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        connections.retain(|connection: &Connection| !connection.task.is_finished());
        let is_few = connections.len() < MIN_CONNECTIONS / 2;
        let limit = if is_few { MIN_CONNECTIONS } else { app.max_connections() };
        while !free_a_slot(&mut connections, limit) {
            tokio::time::sleep(RETRY_DELAY).await;
        }
        // From here on connections are not kept alive, so that busy clients cannot shut others out.
        is_crowded.store(connections.len() >= limit / 4 * 3, Ordering::Relaxed);
        let idle_since = Arc::new(Mutex::new(Some(Instant::now())));
        let task =
            tokio::spawn(serve_connection(socket, app.clone(), idle_since.clone(), is_crowded.clone()));
        connections.push(Connection { task, idle_since });
        // Lets a connection that was aborted close before the next is taken.
        tokio::task::yield_now().await;
    }
}

fn free_a_slot(connections: &mut Vec<Connection>, limit: usize) -> bool {
    connections.retain(|connection| !connection.task.is_finished());
    if connections.len() >= limit {
        let idle =
            connections.iter().zip(0..).filter_map(|(one, index)| Some(((*lock(&one.idle_since))?, index)));
        if let Some((_, index)) = idle.min().filter(|(since, _)| since.elapsed() > GRACE) {
            connections.swap_remove(index).task.abort();
        }
    }
    connections.len() < limit
}

async fn serve_connection(
    socket: TcpStream,
    app: Arc<App>,
    idle_since: Arc<Mutex<Option<Instant>>>,
    is_crowded: Arc<AtomicBool>,
) {
    let _ = socket.set_nodelay(true);
    let _ = socket2::SockRef::from(&socket).set_send_buffer_size(SEND_BUFFER_BYTES);
    let answer = |request| async {
        *lock(&idle_since) = None;
        let mut response = dispatch::answer(app.clone(), request, Mount::Root).await;
        *lock(&idle_since) = Some(Instant::now());
        if is_crowded.load(Ordering::Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response)
    };
    // When the client hangs up, hyper drops the answer's future, and that ends its work.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(StallGuard::new(socket)), service_fn(answer))
        .await;
}
