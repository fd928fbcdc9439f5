//! A program that `heaplens run` started, reached through its agent.

mod blind_spots;
mod dump;
mod preflight;
mod preload;
mod process;
mod protocol;
mod statistics;
mod target;

pub(crate) use self::process::Remote;
pub(crate) use self::protocol::{Channel, Event, Exec, Notice};
