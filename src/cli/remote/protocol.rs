//! The helper's socket, on which agents give notice. agent/agent.h is the other side of what is here.
//!
//! Each notice is a connection of its own, so there is no state to lose across exec.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::process;
use std::time::Duration;

use memchr::memmem;

use crate::cli::launch::{self, socket};

/// Far more than the kernel lets an environment hold.
const MAX_NOTICE_BYTES: u64 = 16 << 20;
/// For a descriptor that only the receiver knows. Its digits take the place of the last slashes.
pub(super) const ROOM_FOR_NUMBER: &str = "//////////";
const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Channel {
    pub(crate) program: u32,
    /// Random, so that nobody can take the sockets' names first.
    pub(crate) key: u64,
}

/// The profiled process waits until this is dropped, or for two seconds of silence.
pub(crate) struct Notice {
    pub(crate) event: Event,
    pub(crate) pid: u32,
    stream: UnixStream,
    stderr: Option<File>,
}

pub(crate) enum Event {
    Exec(Exec),
    /// It starts a child with `posix_spawn`.
    Spawn(Exec),
    /// Its agent asks for the journal, and lends its memory.
    Load(Option<File>),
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
    /// If the program is to inherit it, `path` ends in [`ROOM_FOR_NUMBER`].
    pub(super) agent: Option<OwnedFd>,
    /// The last is LD_PRELOAD, which has `path` in it.
    pub(super) entries: Vec<OsString>,
    pub(super) path: OsString,
}

impl Channel {
    pub(crate) fn for_this_process() -> Self {
        Self { program: process::id(), key: RandomState::new().hash_one(0) }
    }

    fn name(&self) -> String {
        format!("heaplens-{}-{:016x}-helper", self.program, self.key)
    }

    /// The environment entry that tells the agent whom to trust.
    pub(super) fn settings(&self, reports_exit: bool, follows_execs: bool) -> String {
        format!(
            "HEAPLENS_AGENT={},{},{},{}",
            self.program,
            u8::from(reports_exit),
            u8::from(follows_execs),
            self.name()
        )
    }

    pub(crate) fn listen_for_notices(&self) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(self.name())?)
    }

    /// Only the first process and those that `is_admitted` get an answer.
    pub(crate) fn read_notice(
        &self,
        stream: UnixStream,
        is_admitted: impl Fn(u32) -> bool,
    ) -> io::Result<Notice> {
        let pid = socket::peer_pid(&stream)?;
        if pid != self.program && !is_admitted(pid) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        socket::set_timeouts(&stream, NOTICE_TIMEOUT)?;
        let mut kind = [0; 5];
        let mut lent = socket::receive(&stream, &mut kind)?.1.map(File::from);
        let read_exec = || -> io::Result<Exec> {
            let mut texts = read_texts(&stream, Vec::new())?.into_iter();
            let mut next = || texts.next().ok_or(io::ErrorKind::UnexpectedEof);
            let (base, path, search) = (next()?.into(), next()?.into(), next()?);
            Ok(Exec { base, path, search, environment: texts.collect() })
        };
        let event = match &kind {
            b"exit\0" => Event::Exit,
            b"away\0" => Event::Daemon,
            b"load\0" => Event::Load(lent.take()),
            b"exec\0" => Event::Exec(read_exec()?),
            b"born\0" => Event::Spawn(read_exec()?),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        Ok(Notice { event, pid, stream, stderr: lent })
    }

    /// The notice of the first exec. The agent sends those that follow.
    pub(crate) fn announce(&self, exec: &Exec) -> io::Result<Option<Preload>> {
        let mut stream = socket::connect(&self.name(), NOTICE_TIMEOUT)?;
        socket::send(&stream, b"exec\0", io::stderr().as_fd())?;
        let head = [exec.base.clone().into(), exec.path.clone().into(), exec.search.clone()];
        stream.write_all(&joined(head.iter().chain(&exec.environment)))?;
        stream.shutdown(Shutdown::Write)?;
        let mut first = vec![0];
        match socket::receive(&stream, &mut first)? {
            (_, agent @ Some(_)) => {
                let mut entries = read_texts(&stream, first)?;
                Ok(entries.pop().map(|path| Preload { agent, entries, path }))
            }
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
        let texts = joined(preload.entries.iter().chain([&preload.path]));
        match &preload.agent {
            Some(agent) => socket::send(&self.stream, &texts, agent.as_fd()),
            None => (&self.stream).write_all(&texts),
        }
    }

    pub(crate) fn hand_over(&self, journal: BorrowedFd<'_>) -> io::Result<()> {
        socket::send(&self.stream, b".", journal)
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
        let (mut preload, agent) =
            self.entries.pop().map(OsString::into_vec).zip(self.agent).ok_or(io::ErrorKind::UnexpectedEof)?;
        let number = launch::inheritable(agent)?.to_string();
        let end =
            memmem::find(&preload, self.path.as_bytes()).ok_or(io::ErrorKind::InvalidData)? + self.path.len();
        preload[end - number.len()..end].copy_from_slice(number.as_bytes());
        let preload = OsString::from_vec(preload);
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
