//! The server's settings, from code and from the environment.

use std::env;
use std::fmt;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::capture::{Profiler, watch};
use crate::error::{Error, ErrorKind, Result};
use crate::http::{self, App, Server, Service, Token};
use crate::sys::own::OwnWork;
use crate::units::{self, MIB};

const DEFAULT_SNAPSHOT_INTERVAL: Duration = Duration::from_secs(30);
/// The same as std gives its listeners.
const BACKLOG: i32 = 128;

/// The builder behind [`serve`](crate::serve). Each setting's environment variable overrides it, so that a
/// deployment has the last word.
///
/// ```
/// # fn main() -> Result<(), heaplens::Error> {
/// let server = heaplens::Config::new()
///     .token("a long random word")
///     .snapshot_interval(std::time::Duration::from_secs(10))
///     .serve("127.0.0.1:0")?;
/// # server.shutdown();
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    token: Option<Result<Token>>,
    snapshot_interval: Option<Duration>,
    dump_dir: Option<PathBuf>,
    memory_limit: Option<u64>,
}

/// Where to listen, as a person wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Listen {
    Off,
    On(Vec<SocketAddr>),
}

impl Config {
    /// No token, a snapshot every 30 seconds, and nothing written to disk.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every route but `/healthz` then needs this token, as a bearer token or a Basic password.
    /// `HEAPLENS_TOKEN_FILE` overrides it.
    pub fn token(self, token: impl AsRef<str>) -> Self {
        Self { token: Some(Token::new(token.as_ref())), ..self }
    }

    /// How often the heap is recorded for leak verdicts and `since`. Zero keeps no history.
    /// `HEAPLENS_SNAPSHOT_INTERVAL` overrides it.
    pub fn snapshot_interval(self, interval: Duration) -> Self {
        Self { snapshot_interval: Some(interval), ..self }
    }

    /// Where profiles are written as memory nears the limit. `HEAPLENS_DUMP_DIR` overrides it.
    pub fn dump_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dump_dir: Some(dir.into()), ..self }
    }

    /// A limit in bytes that RSS is held against, in place of the cgroup's. `HEAPLENS_MEMORY_LIMIT`
    /// overrides it.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Serves every route on a port of its own, as [`serve`](crate::serve) does.
    ///
    /// # Errors
    /// The address cannot be listened on, or a setting cannot be used.
    pub fn serve(self, address: impl ToSocketAddrs) -> Result<Server, Error> {
        let given = || {
            let found = address
                .to_socket_addrs()
                .map_err(|cause| not_an_address("the address given to serve", &cause));
            Ok(Listen::On(found?.collect()))
        };
        let listen = Listen::from_environment().and_then(|listen| listen.map_or_else(given, Ok));
        listen
            .and_then(|listen| self.serve_this_process(&listen))
            .inspect_err(|error| http::record_problem(error))
    }

    /// Every route as a tower `Service`, for the application's own router.
    ///
    /// ```
    /// let app: axum::Router = axum::Router::new().nest_service("/debug/heap", heaplens::Config::new().service());
    /// ```
    ///
    /// If a setting cannot be used, the cause is logged, and every request gets it as an error.
    pub fn service(self) -> Service {
        let _own = OwnWork::begin();
        if variable("HEAPLENS_LISTEN", |text| Ok(is_off(text))).is_ok_and(|is_off| is_off == Some(true)) {
            stop_sampling();
            return Service::switched_off();
        }
        Service::new(self.app(Profiler::of_this_process().clone()))
    }

    pub(crate) fn serve_this_process(self, listen: &Listen) -> Result<Server> {
        let _own = OwnWork::begin();
        match listen.bind()? {
            Some(socket) => self.serve_profiler(Profiler::of_this_process().clone(), socket),
            None => {
                stop_sampling();
                Ok(Server::switched_off())
            }
        }
    }

    pub(crate) fn serve_profiler(self, profiler: Arc<Profiler>, socket: TcpListener) -> Result<Server> {
        Server::start(socket, self.app(profiler)?)
    }

    fn app(self, profiler: Arc<Profiler>) -> Result<App> {
        let token_file = path_variable("HEAPLENS_TOKEN_FILE");
        let from_file =
            token_file.map(|path| Token::read(&path).map_err(|error| error.about("HEAPLENS_TOKEN_FILE")));
        let token = from_file.or(self.token).transpose()?;
        let interval = variable("HEAPLENS_SNAPSHOT_INTERVAL", |text| match is_off(text) {
            true => Ok(Duration::ZERO),
            false => units::parse_duration(text),
        })?;
        let interval = interval.or(self.snapshot_interval).unwrap_or(DEFAULT_SNAPSHOT_INTERVAL);
        let memory_limit =
            variable("HEAPLENS_MEMORY_LIMIT", |text| plausible_limit(units::parse_size(text)?))?;
        let settings = watch::Settings {
            snapshot_interval: Some(interval).filter(|interval| !interval.is_zero()),
            dump_dir: path_variable("HEAPLENS_DUMP_DIR").or(self.dump_dir),
            memory_limit: memory_limit.or(self.memory_limit).map(plausible_limit).transpose()?,
        };
        App::start(profiler, token, settings)
    }
}

impl Listen {
    /// `off`, `HOST:PORT`, `:PORT` for every interface over IPv4 and IPv6, or a bare port on loopback.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if is_off(text) {
            return Ok(Self::Off);
        }
        let address = match text.strip_prefix("http://").map_or(text, |rest| rest.trim_end_matches('/')) {
            port if port.bytes().all(|byte| byte.is_ascii_digit()) => format!("127.0.0.1:{port}"),
            port if port.starts_with(':') => format!("[::]{port}"),
            whole => whole.to_owned(),
        };
        let found =
            address.to_socket_addrs().map_err(|cause| not_an_address(format_args!("{text:?}"), &cause))?;
        Ok(Self::On(found.collect()))
    }

    fn from_environment() -> Result<Option<Self>> {
        variable("HEAPLENS_LISTEN", Self::parse)
    }

    /// A command's choice: its flag, then the environment, then the default.
    #[cfg(feature = "cli")]
    pub(crate) fn of_command(flag: Option<&str>) -> Result<Self> {
        match flag {
            Some(text) => Self::parse(text).map_err(|error| error.about("--listen")),
            None => Self::from_environment()?.map_or_else(|| Self::parse("127.0.0.1:9334"), Ok),
        }
    }

    pub(crate) fn bind(&self) -> Result<Option<TcpListener>> {
        let Self::On(addresses) = self else { return Ok(None) };
        let bound = match addresses[..] {
            [SocketAddr::V6(address)] if address.ip().is_unspecified() => bind_every_address(address.port()),
            _ => TcpListener::bind(&addresses[..]),
        };
        bound.map(Some).map_err(|cause| {
            let address = addresses.first().map_or_else(|| "no address".to_owned(), SocketAddr::to_string);
            let fix = match cause.kind() {
                io::ErrorKind::AddrInUse => "stop the program that has that port, or choose another",
                io::ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "choose an address of this machine",
            };
            Error::new(
                ErrorKind::Io,
                format!("cannot listen on {address}: {cause}; {fix} with HEAPLENS_LISTEN"),
            )
        })
    }
}

/// One socket for IPv4 and IPv6, whatever the system's default, so that one setting suits every cluster.
/// Where the kernel or a sandbox has no IPv6, it is for IPv4 alone.
fn bind_every_address(port: u16) -> io::Result<TcpListener> {
    let both = Socket::new(Domain::IPV6, Type::STREAM, None)
        .and_then(|socket| socket.set_only_v6(false).map(|()| socket));
    let Ok(socket) = both else { return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)) };
    // As std does: on Windows this option would let another program take the port.
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn not_an_address(subject: impl fmt::Display, cause: &io::Error) -> Error {
    Error::invalid_option(format!("{subject} is not an address ({cause}); write it like 127.0.0.1:9334"))
}

/// `512` is surely meant as MiB, and would put the process past every watermark.
fn plausible_limit(bytes: u64) -> Result<u64> {
    let too_small =
        || Error::invalid_option(format!("a limit of {bytes} bytes is too small; write it like 512MiB"));
    (bytes >= MIB).then_some(bytes).ok_or_else(too_small)
}

fn stop_sampling() {
    let source = Profiler::of_this_process().source();
    if let Err(error) = source.sampling().map_or(Ok(()), |_| source.stop_sampling()) {
        log::warn!(target: "heaplens", "sampling goes on: {error}");
    }
}

fn is_off(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("off")
}

/// An empty variable counts as unset, as manifests often leave them so.
fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let value = env::var_os(name).unwrap_or_default();
    let text = value.to_string_lossy();
    (!text.trim().is_empty()).then(|| parse(&text).map_err(|error| error.about(name))).transpose()
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| Path::new(&value).to_owned())
}
