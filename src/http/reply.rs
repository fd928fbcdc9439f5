//! Answers, their headers, and a bound on the memory that unsent ones hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::error::{Error, ErrorKind, Result};

pub(super) type Response = hyper::Response<Full<Bytes>>;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
/// The page and the graphs carry their own script and style, and load nothing from elsewhere.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src 'self' data:; connect-src 'self'; form-action 'self'; frame-src 'self'; frame-ancestors 'self'";
const MAX_UNSENT_BYTES: usize = 32 << 20;
/// Such an answer fits a socket's buffer, and is never held back.
const SMALL_BYTES: usize = 64 << 10;

pub(super) struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

/// Counts the bytes of answers that clients have yet to take.
#[derive(Default)]
pub(super) struct Outbox(Arc<AtomicUsize>);

struct Unsent(Bytes, Arc<AtomicUsize>);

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
    /// Refuses a large answer while others already hold too much. `budget` is asked only then.
    pub(super) fn post(&self, mut reply: Reply, budget: impl FnOnce() -> Option<u64>) -> Result<Reply> {
        let (unsent, bytes) = (self.0.load(Ordering::Relaxed), reply.body.len());
        if bytes > SMALL_BYTES {
            if unsent > 0
                && (unsent + bytes > MAX_UNSENT_BYTES
                    || budget().is_some_and(|budget| unsent as u64 > budget))
            {
                return Err(
                    Error::busy("other clients have yet to take their answers").with_fix("try again shortly")
                );
            }
            self.0.fetch_add(bytes, Ordering::Relaxed);
            reply.body = Bytes::from_owner(Unsent(reply.body, self.0.clone()));
        }
        Ok(reply)
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_answers_wait_for_unsent_ones_and_small_ones_do_not() {
        let outbox = Outbox::default();
        let post =
            |bytes: usize, budget: Option<u64>| outbox.post(Reply::new(TEXT, vec![0; bytes]), || budget);
        let unsent = post(20 << 20, Some(0)).unwrap();
        assert!(post(20 << 20, None).is_err() && post(1 << 20, Some(8 << 20)).is_err());
        assert!(post(1 << 20, None).is_ok() && post(100, Some(0)).is_ok());
        drop(unsent);
        assert!(post(40 << 20, None).is_ok());
    }
}
