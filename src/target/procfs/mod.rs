//! What the kernel says about a process's memory: /proc and the cgroup.

mod address_space;
mod cgroup;
mod kernel_memory;
mod process;
mod smaps;
mod stat;
mod text;

pub(crate) use address_space::AddressSpace;
pub(crate) use cgroup::{Cgroup, CgroupMemory};
pub(crate) use process::ProcessMemory;
pub(crate) use smaps::{PeakAndThreads, read_mappings};
pub(crate) use stat::StatLine;
