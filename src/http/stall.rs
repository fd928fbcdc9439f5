//! A socket that gives up on a client who reads too slowly, since an unsent answer holds memory.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

const MAX_STALL: Duration = Duration::from_secs(15);
const MIN_BYTES_PER_SECOND: f64 = 16_384.0;

pub(super) struct StallGuard<S> {
    socket: S,
    /// Set from the first write that has to wait until the answer is out.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<S> StallGuard<S> {
    pub(super) fn new(socket: S) -> Self {
        Self { socket, deadline: None }
    }

    fn check_progress(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_pending() {
            let deadline = self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(MAX_STALL)));
            ready!(deadline.as_mut().poll(context));
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        if let (Poll::Ready(Ok(count)), Some(deadline)) = (&written, &mut self.deadline) {
            let earned = deadline.deadline() + Duration::from_secs_f64(*count as f64 / MIN_BYTES_PER_SECOND);
            deadline.as_mut().reset(earned.min(Instant::now() + MAX_STALL));
        }
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for StallGuard<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for StallGuard<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.check_progress(context, written)
    }

    // Without this, hyper would copy each answer into a buffer of its own.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.check_progress(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.deadline = None;
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn send_to_client_reading(bytes_per_second: usize) -> io::Result<()> {
        let (server, mut client) = tokio::io::duplex(64 << 10);
        tokio::spawn(async move {
            while client.read_exact(&mut vec![0; bytes_per_second]).await.is_ok() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        StallGuard::new(server).write_all(&vec![0; 4 << 20]).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_line_is_served_and_a_trickle_is_not() {
        send_to_client_reading(20_000).await.unwrap();
        for stalling in [0, 1, 8_000] {
            assert_eq!(send_to_client_reading(stalling).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        }
    }
}
