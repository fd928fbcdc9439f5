//! The channel between the helper and the agent. agent/agent.h is the other side of what is here.
//!
//! Each side listens on an abstract socket, and each exchange is a connection of its own, so there is no
//! state to lose across exec. The helper sends requests; the profiled process sends notices.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::process;
use std::time::Duration;

use crate::cli::launch::{self, socket};

/// Far more than the kernel lets an environment hold.
const MAX_NOTICE_BYTES: u64 = 16 << 20;
const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Channel {
    pub(crate) program: u32,
    /// Random, so that nobody can take the sockets' names first.
    pub(crate) key: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Request {
    Describe,
    ReadStats,
    Dump,
    StartSampling { lg_interval: Option<u32> },
    StopSampling,
    OpenMaps,
    ReadSizeClass { index: u64 },
}

pub(super) type Values = [u64; 16];

pub(super) struct Reply {
    /// An errno, or zero.
    pub(super) error: i32,
    pub(super) values: Values,
    pub(super) file: Option<File>,
}

/// The profiled process waits until this is dropped, or for two seconds of silence.
pub(crate) struct Notice {
    pub(crate) event: Event,
    stream: UnixStream,
    stderr: Option<File>,
}

pub(crate) enum Event {
    Exec(Exec),
    Exit,
    /// It calls `daemon`, in which it forks and exits.
    Daemon,
}

/// An exec that is about to happen.
pub(crate) struct Exec {
    /// What a relative path starts from.
    pub(crate) base: PathBuf,
    pub(crate) path: PathBuf,
    /// `PATH=...`, if that is searched; else empty.
    pub(crate) search: OsString,
    pub(crate) environment: Vec<OsString>,
}

/// What makes the next program load the agent.
pub(crate) struct Preload {
    pub(crate) agent: OwnedFd,
    /// The last is LD_PRELOAD, and lacks only the number of the agent's descriptor.
    pub(crate) entries: Vec<OsString>,
}

impl Channel {
    pub(crate) fn for_this_process() -> Self {
        Self { program: process::id(), key: RandomState::new().hash_one(0) }
    }

    fn name(&self, side: &str) -> String {
        format!("heaplens-{}-{:016x}-{side}", self.program, self.key)
    }

    /// The environment entry that tells the agent whom to trust.
    pub(super) fn settings(&self, reports_exit: bool) -> String {
        let (helper, user) = (process::id(), rustix::process::geteuid().as_raw());
        format!(
            "HEAPLENS_AGENT={},{helper},{user},{},{}",
            self.program,
            u8::from(reports_exit),
            self.name("")
        )
    }

    fn connect(&self, side: &str, timeout: Duration) -> io::Result<UnixStream> {
        self.admit(socket::connect(&self.name(side), timeout)?)
    }

    /// The profiled process opens both listeners, so it is the peer of every connection that we accept or make.
    fn admit(&self, stream: UnixStream) -> io::Result<UnixStream> {
        if socket::peer_pid(&stream)? == self.program {
            Ok(stream)
        } else {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
    }

    pub(super) fn request(&self, request: Request, timeout: Duration) -> io::Result<Reply> {
        let words: [u64; 2] = match request {
            Request::Describe => [0, 0],
            Request::ReadStats => [1, 0],
            Request::Dump => [2, 0],
            Request::StartSampling { lg_interval } => [3, lg_interval.map_or(u64::MAX, u64::from)],
            Request::StopSampling => [4, 0],
            Request::OpenMaps => [5, 0],
            Request::ReadSizeClass { index } => [6, index],
        };
        let mut stream = self.connect("agent", timeout)?;
        stream.write_all(words.map(u64::to_ne_bytes).as_flattened())?;
        let mut reply = [[0; 8]; 17];
        let (length, file) = socket::receive(&stream, reply.as_flattened_mut())?;
        stream.read_exact(&mut reply.as_flattened_mut()[length..])?;
        let [error, values @ ..] = reply.map(u64::from_ne_bytes);
        Ok(Reply { error: error as i32, values, file: file.map(File::from) })
    }

    pub(crate) fn listen_for_notices(&self) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(self.name("helper"))?)
    }

    pub(crate) fn read_notice(&self, stream: UnixStream) -> io::Result<Notice> {
        let stream = self.admit(stream)?;
        socket::set_timeouts(&stream, NOTICE_TIMEOUT)?;
        let mut kind = [0; 5];
        let (_, stderr) = socket::receive(&stream, &mut kind)?;
        let event = match &kind {
            b"exit\0" => Event::Exit,
            b"away\0" => Event::Daemon,
            b"exec\0" => {
                let mut texts = read_texts(&stream, Vec::new())?.into_iter();
                let mut next = || texts.next().ok_or(io::ErrorKind::UnexpectedEof);
                let (base, path, search) = (next()?.into(), next()?.into(), next()?);
                Event::Exec(Exec { base, path, search, environment: texts.collect() })
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        Ok(Notice { event, stream, stderr: stderr.map(File::from) })
    }

    /// The notice of the first exec. The agent sends those that follow.
    pub(crate) fn announce(&self, exec: &Exec) -> io::Result<Option<Preload>> {
        let mut stream = self.connect("helper", NOTICE_TIMEOUT)?;
        socket::send(&stream, b"exec\0", io::stderr().as_fd())?;
        let head = [exec.base.clone().into(), exec.path.clone().into(), exec.search.clone()];
        stream.write_all(&joined(head.iter().chain(&exec.environment)))?;
        stream.shutdown(Shutdown::Write)?;
        let mut first = vec![0];
        match socket::receive(&stream, &mut first)? {
            (_, Some(agent)) => Ok(Some(Preload { agent, entries: read_texts(&stream, first)? })),
            (0, None) => Err(io::Error::other("it ended at once, perhaps at a limit that ulimit set")),
            (_, None) => Ok(None),
        }
    }
}

impl Notice {
    /// One line on the program's standard error.
    pub(crate) fn say(&self, message: impl std::fmt::Display) {
        let line: String = format!("heaplens: {message}").replace(char::is_control, "\u{fffd}") + "\n";
        if let Some(mut stderr) = self.stderr.as_ref() {
            let _ = stderr.write_all(line.as_bytes());
        }
    }

    pub(crate) fn answer(&self, preload: &Preload) -> io::Result<()> {
        socket::send(&self.stream, &joined(&preload.entries), preload.agent.as_fd())
    }

    /// Tells the user why the exec goes ahead without the agent.
    pub(crate) fn decline(&self, reason: impl std::fmt::Display) {
        self.say(reason);
        let _ = (&self.stream).write_all(&[0]);
    }

    /// Asks an exiting program for two more seconds.
    pub(crate) fn heartbeat(&self) {
        let _ = (&self.stream).write_all(b".");
    }
}

impl Preload {
    /// Of two entries with one name, getenv takes the first and the dynamic loader the last. So the program's
    /// own entries stay as they are, and the agent has only to remove ours.
    pub(crate) fn around(mut self, environment: &[OsString]) -> io::Result<Vec<OsString>> {
        let mut preload = self.entries.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
        preload.push(launch::inheritable(self.agent)?.to_string());
        Ok([&self.entries, environment, &[preload]].concat())
    }
}

fn joined<'a>(texts: impl IntoIterator<Item = &'a OsString>) -> Vec<u8> {
    texts.into_iter().flat_map(|text| text.as_bytes().iter().copied().chain([0])).collect()
}

/// Reads to the end, where every text ends in a zero.
fn read_texts(stream: &UnixStream, mut bytes: Vec<u8>) -> io::Result<Vec<OsString>> {
    stream.take(MAX_NOTICE_BYTES).read_to_end(&mut bytes)?;
    let whole = bytes.strip_suffix(&[0]).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(whole.split(|&byte| byte == 0).map(|text| OsString::from_vec(text.to_vec())).collect())
}
