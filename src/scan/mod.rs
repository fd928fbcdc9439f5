//! Finds what points to each block of a running process's heap.
#![allow(dead_code, unused_imports)]

mod address;
pub(crate) mod heap_map;
mod limits;
mod memory;
mod roots;

pub(crate) use self::address::{Hidden, HiddenRange};
pub(crate) use self::heap_map::{Block, HeapMap};
pub(crate) use self::limits::Limits;
pub(crate) use self::memory::{Buffer, Memory};
pub(crate) use self::roots::{Interrupt, Registers, Root, RootKind, Roots};
