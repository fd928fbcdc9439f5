//! Accepts connections, and bounds how many of the application's descriptors they take.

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
use super::dispatch::{self, Mount};
use super::paced::Paced;
use crate::capture::lock;

const MAX_CONNECTIONS: usize = 128;
/// From here on connections are not kept alive, so that busy clients cannot shut others out.
const CROWD: usize = 96;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// When there is no room, a connection that has been quiet this long makes way.
const GRACE: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// The kernel's buffers count against the memory limit too, and would grow to megabytes each.
const SEND_BUFFER_BYTES: usize = 128 << 10;

struct Connection {
    task: JoinHandle<()>,
    /// `None` during a request.
    quiet_since: Arc<Mutex<Option<Instant>>>,
}

pub(super) async fn accept_forever(listener: TcpListener, app: Arc<App>) {
    let (mut connections, is_crowded) = (Vec::new(), Arc::new(AtomicBool::new(false)));
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        while !make_room(&mut connections) {
            tokio::time::sleep(RETRY_DELAY).await;
        }
        is_crowded.store(connections.len() >= CROWD, Ordering::Relaxed);
        let quiet_since = Arc::new(Mutex::new(Some(Instant::now())));
        let task = tokio::spawn(converse(socket, app.clone(), quiet_since.clone(), is_crowded.clone()));
        connections.push(Connection { task, quiet_since });
        // Lets a connection that was told to make way close before the next is taken.
        tokio::task::yield_now().await;
    }
}

fn make_room(connections: &mut Vec<Connection>) -> bool {
    connections.retain(|connection| !connection.task.is_finished());
    if connections.len() >= MAX_CONNECTIONS {
        let quiet =
            connections.iter().zip(0..).filter_map(|(one, index)| Some(((*lock(&one.quiet_since))?, index)));
        if let Some((_, index)) = quiet.min().filter(|(since, _)| since.elapsed() > GRACE) {
            connections.swap_remove(index).task.abort();
        }
    }
    connections.len() < MAX_CONNECTIONS
}

async fn converse(
    socket: TcpStream,
    app: Arc<App>,
    quiet_since: Arc<Mutex<Option<Instant>>>,
    is_crowded: Arc<AtomicBool>,
) {
    let _ = socket.set_nodelay(true);
    let _ = socket2::SockRef::from(&socket).set_send_buffer_size(SEND_BUFFER_BYTES);
    let answer = |request| async {
        *lock(&quiet_since) = None;
        let mut response = dispatch::answer(app.clone(), request, Mount::Root).await;
        *lock(&quiet_since) = Some(Instant::now());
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
        .serve_connection(TokioIo::new(Paced::new(socket)), service_fn(answer))
        .await;
}
