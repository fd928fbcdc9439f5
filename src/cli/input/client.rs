//! Talks to a service over HTTP or HTTPS.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::http::{HeaderMap, Method, Request};
use ureq::tls::{RootCerts, TlsConfig};

use super::formats::MAX_INPUT_BYTES;
use super::url::Url;
use crate::error::{Error, ErrorKind, Result};
use crate::format::limits;
use crate::http::Token;
use crate::units::{self, format_duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const BUSY_RETRIES: usize = 3;
const MAX_RETRY_SECONDS: u64 = 5;

#[derive(clap::Args, Clone, Default)]
pub(crate) struct TokenArgs {
    /// A file that holds the service's token
    #[arg(long, value_name = "FILE", env = "HEAPLENS_TOKEN_FILE", hide_env_values = true)]
    #[arg(value_parser = clap::builder::OsStringValueParser::new(), value_hint = clap::ValueHint::FilePath)]
    token_file: Option<std::ffi::OsString>,
}

#[derive(Clone)]
pub(crate) struct Client {
    token: Option<Token>,
    timeout: Duration,
    /// How often a busy service is asked again.
    retries: usize,
    deadline: Option<Instant>,
}

/// An answer with any status, whose body has not been read.
pub(crate) struct Response {
    url: Url,
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: ureq::BodyReader<'static>,
}

impl TokenArgs {
    pub(crate) fn file(&self) -> Option<PathBuf> {
        self.token_file.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    pub(crate) fn client(&self) -> Result<Client> {
        Ok(Client { token: self.file().map(|path| Token::read(&path)).transpose()?, ..Client::anonymous() })
    }
}

impl Client {
    pub(crate) fn anonymous() -> Self {
        Self { token: None, timeout: ANSWER_TIMEOUT, retries: BUSY_RETRIES, deadline: None }
    }

    /// How long the service may stay silent. A URL's `seconds` are added to it.
    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// When to give up, however the service trickles its answer or asks for patience.
    pub(crate) fn with_deadline(self, deadline: Instant) -> Self {
        let timeout = deadline.saturating_duration_since(Instant::now());
        Self { deadline: Some(deadline), timeout, ..self }
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn without_retries(self) -> Self {
        Self { retries: 0, ..self }
    }

    /// The body of a successful answer. Any other is an error that shows what the service said.
    pub(crate) fn get(&self, url: &Url) -> Result<Vec<u8>> {
        self.open(url)?.successful()?.bytes()
    }

    pub(crate) fn post(&self, url: &Url, body: &[u8]) -> Result<Vec<u8>> {
        self.submit(url, body)?.successful()?.bytes()
    }

    /// A POST, for a caller that judges the status.
    pub(crate) fn submit(&self, url: &Url, body: &[u8]) -> Result<Response> {
        self.send(&Method::POST, url, body)
    }

    /// A GET, for a caller that judges the status or streams the body.
    pub(crate) fn open(&self, url: &Url) -> Result<Response> {
        self.send(&Method::GET, url, &[])
    }

    fn send(&self, method: &Method, url: &Url, body: &[u8]) -> Result<Response> {
        let mut retries = 0..self.retries;
        loop {
            let agent = self.agent(url);
            let mut request = Request::builder().method(method).uri(url.in_full());
            if let Some(token) = &self.token {
                request = request.header("Authorization", format!("Bearer {}", token.reveal()));
            }
            let sent = match *method {
                Method::GET => request.body(()).map(|request| agent.run(request)),
                _ => request.body(body).map(|request| agent.run(request)),
            };
            let response =
                sent.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| self.failure(url, cause))?;
            let status = response.status().as_u16();
            let retry_after =
                response.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.parse().ok());
            match retry_after {
                Some(seconds @ 0..=MAX_RETRY_SECONDS)
                    if matches!(status, 429 | 503)
                        && self.time_left().is_none_or(|left| left.as_secs() > seconds)
                        && retries.next().is_some() =>
                {
                    std::thread::sleep(Duration::from_secs(seconds));
                }
                _ => {
                    let (head, body) = response.into_parts();
                    return Ok(Response {
                        url: url.clone(),
                        status,
                        headers: head.headers,
                        body: body.into_reader(),
                    });
                }
            }
        }
    }

    /// Redirects are followed without the token.
    fn agent(&self, url: &Url) -> ureq::Agent {
        let recording = url.parameter("seconds").and_then(|seconds| units::parse_duration(&seconds).ok());
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and quick to build")]
        let crypto = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(crypto));
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .user_agent(concat!("heaplens/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !url.is_loopback()))
            .timeout_global(self.time_left())
            .timeout_connect(Some(CONNECT_TIMEOUT.min(self.timeout)))
            .timeout_per_write(Some(self.timeout))
            .timeout_per_read(Some(self.timeout + recording.unwrap_or_default()));
        config.build().new_agent()
    }

    fn failure(&self, url: &Url, cause: ureq::Error) -> Error {
        let is_untrusted = is_about_the_certificate(&cause);
        let detail = match cause {
            ureq::Error::Timeout(ureq::Timeout::Connect) => "the connection timed out".to_owned(),
            ureq::Error::Timeout(_) => format!("no answer in {}", format_duration(self.timeout)),
            ureq::Error::Io(cause) => cause.to_string(),
            other => other.to_string(),
        };
        let advice = if is_untrusted {
            "to trust a private authority, set SSL_CERT_FILE to its certificate"
        } else {
            "check the address, that the service is running, and that its port is published or forwarded"
        };
        Error::new(ErrorKind::Io, format!("cannot reach {url}: {detail}")).with_fix(advice)
    }
}

fn is_about_the_certificate(cause: &ureq::Error) -> bool {
    let tls = match cause {
        ureq::Error::Rustls(tls) => Some(tls),
        ureq::Error::Io(cause) => cause.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    // The general error is the verifier's, when the system has no certificates at all.
    matches!(tls, Some(rustls::Error::InvalidCertificate(_) | rustls::Error::General(_)))
}

impl Response {
    pub(crate) fn successful(self) -> Result<Self> {
        const MAX_EXCERPT_BYTES: u64 = 600;
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let mut said = Vec::new();
        // The status is the news; the body is a bonus.
        let _ = self.body.take(MAX_EXCERPT_BYTES).read_to_end(&mut said);
        let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
        let advice = match self.status {
            401 | 403 => " (give its token with --token-file or HEAPLENS_TOKEN_FILE)",
            404 => " (check the port and the path)",
            _ => "",
        };
        let colon = if said.is_empty() { "" } else { ": " };
        Err(Error::unavailable(format!("{} answered HTTP {}{advice}{colon}{said}", self.url, self.status)))
    }

    pub(crate) fn bytes(self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.body.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes);
        match read.map_err(|cause| Error::io(format_args!("read the answer of {}", self.url), &cause))? {
            count if count as u64 > MAX_INPUT_BYTES => {
                Err(limits::too_large("the answer", MAX_INPUT_BYTES).about(&self.url))
            }
            _ => Ok(bytes),
        }
    }
}
