//! The system calls that start a program under the agent. rustix makes them, but for those that it lacks.

mod detach;
mod exec;
mod files;
pub(crate) mod socket;
mod string_array;

pub(crate) use self::detach::{spawn_detached, wait_for_exit};
pub(crate) use self::exec::{exec, inheritable};
pub(crate) use self::files::{has_capabilities, is_executable, sealed_file};
