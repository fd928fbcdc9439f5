//! Finds the type of a tokio task whose poll function has no DWARF entry.
//!
//! With line tables only, a function has an entry only if something was inlined into it. In an unoptimized build
//! that is not so for those in a task's vtable. But they call methods of `Harness`, which has the same type
//! arguments, and some of those have one.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use super::generic_names::Function;
use crate::profile::ProcessAddress;

const IN_VTABLE: &str = "tokio::runtime::task::raw::";
const HARNESS: &str = "tokio::runtime::task::harness::Harness<";
/// How many calls deep the search goes. Each level is one more lookup.
const MAX_LEVELS: usize = 3;
const MAX_SEARCHED_BYTES: u64 = 1024;
/// Of one function.
const MAX_CALLS: usize = 16;

/// Gives such `functions` the name that DWARF would have had for them.
pub(super) fn add_types(
    functions: &mut [Function],
    addresses: &[ProcessAddress],
    memory: &File,
    look_up: impl Fn(&[ProcessAddress]) -> Vec<Function>,
) {
    let untyped = (0..functions.len()).filter(|&index| untyped_name(&functions[index]).is_some());
    let mut callers =
        Vec::from_iter(untyped.map(|index| (index, addresses[index], functions[index].bytes_left)));
    for _ in 0..MAX_LEVELS {
        let calls = callers.drain(..).filter(|&(index, ..)| functions[index].frames.is_empty());
        let calls = calls.flat_map(|(index, start, bytes)| {
            callees(memory, start, bytes).into_iter().map(move |callee| (index, callee))
        });
        let (indexes, starts): (Vec<_>, Vec<_>) = calls.unzip();
        for ((index, &start), callee) in indexes.into_iter().zip(&starts).zip(look_up(&starts)) {
            let is_method = |symbol: &String| symbol.starts_with(HARNESS) && !symbol.ends_with('}');
            let Some(name) = untyped_name(&functions[index]).filter(|_| callee.symbol.iter().any(is_method))
            else {
                continue;
            };
            match callee.frames.last().and_then(|own| own.split_once('<')) {
                Some((_, arguments)) => functions[index].frames = vec![format!("{name}<{arguments}")],
                None => callers.push((index, start, callee.bytes_left)),
            }
        }
    }
}

fn untyped_name(function: &Function) -> Option<&str> {
    let name = function.symbol.as_ref()?.strip_prefix(IN_VTABLE)?;
    (function.frames.is_empty() && !name.contains(':')).then_some(name)
}

/// Where the calls and jumps seem to lead. On x86-64 some are only parts of other instructions, and lead nowhere.
fn callees(memory: &File, start: ProcessAddress, bytes: u64) -> Vec<ProcessAddress> {
    let mut code = vec![0; bytes.min(MAX_SEARCHED_BYTES) as usize];
    if read(memory, start.0, &mut code).is_none() {
        return Vec::new();
    }
    let word = |at: usize| Some(i32::from_le_bytes(*code.get(at..)?.first_chunk()?));
    let from =
        |at: usize, distance: i32| start.0.wrapping_add(at as u64).wrapping_add_signed(distance.into());
    let callee = |at: usize| {
        if cfg!(target_arch = "aarch64") {
            // B and BL, with a distance of 26 bits that counts instructions.
            let branch = word(at).filter(|word| at.is_multiple_of(4) && (word >> 26) & 0x1f == 0b101)?;
            return Some(from(at, branch << 6 >> 4));
        }
        match code[at..] {
            [0xe8 | 0xe9, ..] => Some(from(at + 5, word(at + 1)?)),
            // Through the global offset table.
            [0xff, 0x15 | 0x25, ..] => {
                let mut entry = [0; 8];
                read(memory, from(at + 6, word(at + 2)?), &mut entry).map(|()| u64::from_le_bytes(entry))
            }
            _ => None,
        }
    };
    let is_elsewhere = |callee: &u64| callee.wrapping_sub(start.0) >= bytes;
    (0..code.len()).filter_map(callee).filter(is_elsewhere).take(MAX_CALLS).map(ProcessAddress).collect()
}

fn read(mut memory: &File, address: u64, into: &mut [u8]) -> Option<()> {
    memory.seek(SeekFrom::Start(address)).ok()?;
    memory.read_exact(into).ok()
}
