//! Another process, and those that it starts, as a target for the monitor. Their agents write to a journal.

mod agent_file;
mod blind_spots;
mod cpu;
mod descendants;
mod facts;
mod family;
mod heap;
mod jemalloc;
mod journal_file;
mod preflight;
mod preload;
mod process;
mod protocol;
mod scan;
mod stat;
mod statistics;
mod target;
mod tracking;

pub(crate) use self::agent_file::Agent;
pub(crate) use self::journal_file::JournalFile;
pub(crate) use self::preload::Preloader;
pub(crate) use self::process::{Mode, Remote};
pub(crate) use self::protocol::{Channel, Event, Exec, Notice};
pub(crate) use self::stat::Stat;
// For `attach`.
#[cfg(target_arch = "x86_64")]
pub(crate) use self::{agent_file::OWN_FILES, stat::status_field};
