//! Loads the agent into a running process, with ptrace and no file on disk.
//!
//! One of the process's threads is borrowed twice: to make two files in memory, which heaplens then fills from
//! outside, and to load one of them. Each time it gets a list of calls and its own saved state, and is let go at once.
//!
//! # Invariants
//!
//! - Nothing in the process is changed until every check has passed and a thread has stopped at a safe place.
//! - A borrowed thread needs heaplens no more. It makes its calls and restores itself.

mod checks;
mod image;
mod memory_files;
mod safe_point;
mod sandbox;
mod stub;
mod thread;

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object::{Object, ObjectSection, ObjectSymbol};

use self::image::Image;
use self::memory_files::MemoryFiles;
use self::stub::{Argument, Call};
use super::remote::{Agent, JournalFile, Mode, Remote};
use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);
/// glibc before 2.34 has `dlopen` only under a private name, which wants this flag.
const IS_DLOPEN: u64 = 0x8000_0000;

/// Returns once the process is recording. `trusts_seccomp` vouches for a filter that cannot be read.
pub(super) fn attach(pid: u32, trusts_seccomp: bool) -> Result<Arc<Remote>> {
    checks::check_process(pid)?;
    let image = Image::read(pid).map_err(|cause| checks::no_access(pid, &cause))?;
    let allocator = checks::check_program(&image)?;
    let (files, name) =
        (MemoryFiles::of(pid).map_err(|cause| checks::no_access(pid, &cause))?, Agent::Alone.name()?);
    let entry = image.entry_of_agent(&[name.clone(), Agent::WithJemalloc.name()?]);
    let system_call = |number: i64, arguments: Vec<Argument>| Call {
        function: image.system_call,
        arguments: [vec![Argument::Number(number as u64)], arguments].concat(),
    };
    let borrow = |calls: &dyn Fn() -> Vec<Call>| safe_point::borrow_thread(&image, trusts_seccomp, calls);
    // Also those that an earlier heaplens left when it was killed.
    let close_all = || {
        let close = |number| system_call(libc::SYS_close, vec![Argument::Number(number)]);
        Vec::from_iter(files.still_open().into_iter().map(close))
    };

    let names = Vec::from_iter([JournalFile::NAME].into_iter().chain(entry.is_none().then_some(&*name)));
    let flags = Argument::Number((libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING).into());
    let create = |name: &&str| system_call(libc::SYS_memfd_create, vec![Argument::text(name), flags.clone()]);
    borrow(&|| names.iter().map(create).collect())?;

    let prepare = || -> Result<_> {
        let open = |name| {
            wait_for(|| files.open_new(name).transpose())
                .ok_or_else(|| no_file(pid))?
                .map_err(|cause| checks::no_access(pid, &cause))
        };
        let (journal_number, journal) = open(JournalFile::NAME)?;
        let journal =
            JournalFile::take_over(journal).map_err(|cause| Error::io("prepare the journal", &cause))?;
        let start = match entry {
            Some(function) => Call { function, arguments: vec![Argument::Number(journal_number)] },
            None => {
                let (number, file) = open(&name)?;
                file.write_all_at(&agent_for(journal_number)?, 0)
                    .map_err(|cause| Error::io("write the agent", &cause))?;
                // The loader would take a path that it has seen before for that library.
                let path = format!("/proc/self/fd/{}{number}", "./".repeat(2 + image.agent_count()));
                let flags = libc::RTLD_NOW as u64 | if image.has_private_dlopen { IS_DLOPEN } else { 0 };
                Call {
                    function: image.dlopen,
                    arguments: vec![Argument::text(&path), Argument::Number(flags)],
                }
            }
        };
        let remote = Remote::start(pid, Mode::Attach, journal)?;
        remote.note_exec(Ok(allocator), std::env::var("MALLOC_CONF").unwrap_or_default());
        remote.admit(pid, None);
        Ok((remote, start))
    };
    let (remote, start) = prepare().inspect_err(|_| drop(borrow(&close_all)))?;
    // A program that closes what it does not know may have given the numbers to files of its own.
    borrow(&|| {
        (files.count_new() == names.len()).then(|| start.clone()).into_iter().chain(close_all()).collect()
    })?;
    wait_for(|| remote.has_started().then_some(remote.clone())).ok_or_else(|| {
        remote.detach();
        Error::unavailable(format!(
            "process {pid} did not load the agent: its loader is busy or has no room for thread-locals, or a security \
             module forbids code from memory"
        ))
        .with_fix("restart it under `heaplens run`")
    })
}

fn no_file(pid: u32) -> Error {
    Error::unavailable(format!("process {pid} could not make a file in memory: it has no descriptor free, or may not call memfd_create"))
        .with_fix(format!("raise its limit with `prlimit --pid {pid} --nofile`, or restart it under `heaplens run`"))
}

fn wait_for<T>(look: impl Fn() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        let (is_late, found) = (began.elapsed() > TIMEOUT, look());
        if found.is_some() || is_late {
            return found;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The agent, with the journal's descriptor written into it.
fn agent_for(journal: u64) -> Result<Vec<u8>> {
    let mut agent = Agent::Alone.bytes()?.to_vec();
    let find = || {
        let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*agent).ok()?;
        let symbol =
            file.dynamic_symbols().find(|symbol| symbol.name() == Ok("heaplens_attached_journal"))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        Some((section.file_range()?.0 + symbol.address() - section.address()) as usize)
    };
    let at = find()
        .ok_or_else(|| Error::unavailable("this heaplens' agent is damaged").with_fix("build it again"))?;
    agent[at..at + 4].copy_from_slice(&(journal as u32).to_le_bytes());
    Ok(agent)
}
