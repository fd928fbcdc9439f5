//! Answers, their headers, and a bound on the memory that unsent ones hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::error::{Error, ErrorKind, Result};
use crate::monitor::budget::{Budget, Reservation};

pub(super) type Response = hyper::Response<Full<Bytes>>;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
/// The page and the graphs carry their own script and style, and load nothing from elsewhere.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src 'self' data:; connect-src 'self'; form-action 'self'; frame-src 'self'; frame-ancestors 'self'";
const MAX_UNSENT_BYTES: usize = 32 << 20;
/// Such an answer fits a socket's buffer, and is never held back.
pub(super) const SMALL_BYTES: usize = 64 << 10;

pub(super) struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

/// Counts the bytes of answers that clients have yet to take.
#[derive(Default)]
pub(super) struct Outbox(Arc<AtomicUsize>);

struct Unsent {
    body: Bytes,
    outbox: Arc<AtomicUsize>,
    _counted: Reservation,
}

impl Reply {
    pub(super) fn new(content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        let mut body = body.into();
        body.shrink_to_fit();
        Self { status: StatusCode::OK, headers: HeaderMap::new(), body: body.into() }
            .with_header(header::CONTENT_TYPE, content_type)
    }

    pub(super) fn json(value: &impl serde::Serialize) -> Result<Self> {
        let json =
            serde_json::to_string_pretty(value).map_err(|cause| Error::io("write JSON", &cause.into()))?;
        Ok(Self::new("application/json", json + "\n"))
    }

    pub(super) fn pprof(bytes: Vec<u8>) -> Self {
        Self::new("application/octet-stream", bytes)
            .with_header(header::CONTENT_DISPOSITION, "attachment; filename=\"profile.pb.gz\"")
    }

    /// `go tool pprof` shows the message only if it comes with this header, as plain text.
    pub(super) fn refusal(status: StatusCode, message: &str) -> Self {
        let reply =
            Self::new(TEXT, format!("{message}\n")).with_header(HeaderName::from_static("x-go-pprof"), "1");
        Self { status, ..reply }
    }

    pub(super) fn with_header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.append(name, HeaderValue::from_static(value));
        self
    }

    pub(super) fn into_response(self) -> Response {
        let Self { status, headers, body } = self
            .with_header(header::CACHE_CONTROL, "no-store")
            .with_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .with_header(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY);
        let mut response = Response::new(Full::new(body));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let refusal = |status| Self::refusal(status, &error.to_string());
        match error.kind() {
            ErrorKind::InvalidOption => refusal(StatusCode::BAD_REQUEST),
            ErrorKind::Unavailable => refusal(StatusCode::CONFLICT),
            ErrorKind::Busy => refusal(StatusCode::SERVICE_UNAVAILABLE).with_header(header::RETRY_AFTER, "2"),
            ErrorKind::InvalidData | ErrorKind::Io => refusal(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

impl Outbox {
    /// Refuses a large answer while others already hold too much. Until it is sent, it counts against `budget`.
    pub(super) fn post(&self, mut reply: Reply, budget: &Arc<Budget>) -> Result<Reply> {
        let (unsent, bytes) = (self.0.load(Ordering::Relaxed), reply.body.len());
        if bytes > SMALL_BYTES {
            if unsent > 0 && unsent + bytes > MAX_UNSENT_BYTES {
                return Err(
                    Error::busy("other clients have yet to take their answers").with_fix("try again shortly")
                );
            }
            self.0.fetch_add(bytes, Ordering::Relaxed);
            reply.body = Bytes::from_owner(Unsent {
                body: reply.body,
                outbox: self.0.clone(),
                _counted: budget.count(bytes as u64),
            });
        }
        Ok(reply)
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.outbox.fetch_sub(self.body.len(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::{Monitor, Settings};
    use crate::target::fake::FakeTarget;

    #[test]
    fn large_answers_wait_for_unsent_ones_which_count_against_the_budget() {
        let (outbox, monitor) = (Outbox::default(), Monitor::new(FakeTarget::new()));
        let settings = Settings { snapshot_interval: None, dump_dir: None, memory_limit: Some(100 << 20) };
        let _jobs = monitor.start_jobs(settings).unwrap();
        let post = |bytes: usize| outbox.post(Reply::new(TEXT, vec![0; bytes]), &monitor.profiler.budget);
        let unsent = post(20 << 20).unwrap();
        assert!(post(20 << 20).is_err() && post(1 << 20).is_ok());
        assert_eq!(monitor.profiler.budget(), Some(30 << 20));
        drop(unsent);
        assert_eq!(monitor.profiler.budget(), Some(50 << 20));
        let _unsent = post(40 << 20).unwrap();
        assert!(post(100).is_ok());
    }
}
