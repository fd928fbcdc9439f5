//! The server's settings, from code and from the environment.

use std::env;
use std::net::{TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::http::{App, Listen, Server, Service, Token, recent_errors};
use crate::monitor::budget::{check_room_to_refuse, check_room_to_start};
use crate::monitor::{Jobs, Monitor, Settings};
use crate::target::ArenaGuard;
use crate::target::own::OwnWork;
use crate::units::{self, MIB};

const DEFAULT_SNAPSHOT_INTERVAL: Duration = Duration::from_secs(30);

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

    /// A limit in bytes that RSS is compared with, in place of the cgroup's. `HEAPLENS_MEMORY_LIMIT`
    /// overrides it.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Serves every route on a port of its own, as [`serve`](crate::serve) does.
    ///
    /// # Errors
    /// The address cannot be listened on, or a setting cannot be used. If the application goes on regardless,
    /// profiles are still written to the dump directory.
    pub fn serve(self, address: impl ToSocketAddrs) -> Result<Server, Error> {
        let listen = listen_variable();
        if !matches!(listen, Ok(Some(Listen::Off))) {
            // Resolving the address and recording an error both allocate.
            check_room_to_refuse()?;
        }
        let listen = listen.and_then(|listen| listen.map_or_else(|| Listen::resolve(address), Ok));
        self.serve_this_process(listen).inspect_err(|error| recent_errors::record(error))
    }

    /// Every route as a tower `Service`, for the application's own router.
    ///
    /// ```
    /// let app: axum::Router = axum::Router::new().nest_service("/debug/heap", heaplens::Config::new().service());
    /// ```
    ///
    /// If a setting cannot be used, the cause is logged, and every request gets it as an error.
    pub fn service(self) -> Service {
        let is_off = variable("HEAPLENS_LISTEN", |text| Ok(is_off(text))).is_ok_and(|it| it == Some(true));
        if !is_off && let Err(refusal) = check_room_to_start() {
            return Service::new(Err(refusal));
        }
        let (_own, _guard) = (OwnWork::begin(), ArenaGuard::new());
        if is_off {
            stop_sampling();
            return Service::switched_off();
        }
        let monitor = Monitor::of_this_process();
        Service::new(
            self.start_jobs(monitor)
                .and_then(|jobs| self.app(monitor, jobs.clone()).inspect_err(|_| monitor.keep_saving(jobs))),
        )
    }

    pub(crate) fn serve_this_process(&self, listen: Result<Listen>) -> Result<Server> {
        let is_off = matches!(listen, Ok(Listen::Off));
        if !is_off {
            check_room_to_start()?;
        }
        let (_own, _guard) = (OwnWork::begin(), ArenaGuard::new());
        if is_off {
            stop_sampling();
            return Ok(Server::switched_off());
        }
        let monitor = Monitor::of_this_process();
        let jobs = self.start_jobs(monitor)?;
        self.serve_jobs(monitor, jobs, listen.and_then(|listen| listen.bind()))
    }

    /// Without a socket, or if the server does not start, the dump directory is still written to.
    pub(crate) fn serve_jobs(
        &self,
        monitor: &Arc<Monitor>,
        jobs: Jobs,
        socket: Result<Option<TcpListener>>,
    ) -> Result<Server> {
        let start = |socket| Server::start(socket, self.app(monitor, jobs.clone())?);
        match socket.and_then(|socket| socket.map(start).transpose()) {
            Ok(Some(server)) => Ok(server),
            unserved => {
                monitor.keep_saving(jobs);
                unserved.map(|_| Server::switched_off())
            }
        }
    }

    pub(crate) fn start_jobs(&self, monitor: &Monitor) -> Result<Jobs> {
        let parse_interval =
            |text: &str| if is_off(text) { Ok(Duration::ZERO) } else { units::parse_duration(text) };
        let interval = variable("HEAPLENS_SNAPSHOT_INTERVAL", parse_interval)?;
        let interval = interval.or(self.snapshot_interval).unwrap_or(DEFAULT_SNAPSHOT_INTERVAL);
        let memory_limit =
            variable("HEAPLENS_MEMORY_LIMIT", |text| plausible_limit(units::parse_size(text)?))?;
        monitor.start_jobs(Settings {
            snapshot_interval: Some(interval).filter(|interval| !interval.is_zero()),
            dump_dir: dump_dir_variable().or_else(|| self.dump_dir.clone()),
            memory_limit: memory_limit.or(self.memory_limit).map(plausible_limit).transpose()?,
        })
    }

    fn app(&self, monitor: &Arc<Monitor>, jobs: Jobs) -> Result<App> {
        let token_file = path_variable("HEAPLENS_TOKEN_FILE");
        let from_file =
            token_file.map(|path| Token::read(&path).map_err(|error| error.about("HEAPLENS_TOKEN_FILE")));
        App::start(monitor.clone(), jobs, from_file.or_else(|| self.token.clone()).transpose()?)
    }
}

pub(crate) fn listen_variable() -> Result<Option<Listen>> {
    variable("HEAPLENS_LISTEN", Listen::parse)
}

pub(crate) fn dump_dir_variable() -> Option<PathBuf> {
    path_variable("HEAPLENS_DUMP_DIR")
}

/// `512` is surely meant as MiB, and would put the process past every mark.
fn plausible_limit(bytes: u64) -> Result<u64> {
    let too_small = || {
        Error::invalid_option(format!("a limit of {bytes} bytes is too small"))
            .with_fix("write it like 512MiB")
    };
    (bytes >= MIB).then_some(bytes).ok_or_else(too_small)
}

fn stop_sampling() {
    if let Ok(heap) = Monitor::of_this_process().target().heap()
        && let Err(error) = heap.stop_sampling()
    {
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
