//! Dumps of any size, whose frames are real calls in a real program.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSegment};

pub const DEPTH: usize = 40;
/// How many distinct return addresses the stacks are made of.
const CALL_SITES: usize = 5_000;
const LOAD_ADDRESS: u64 = 0x5555_0000_0000;
const PAGE: u64 = 4096;

pub struct Program {
    path: PathBuf,
    /// As linked, and spread evenly over the Rust code.
    return_addresses: Vec<u64>,
    /// Of the code: its address as linked, its size, and its offset in the file.
    segment: (u64, u64, u64),
}

impl Program {
    pub fn read(path: &Path) -> Self {
        let listing =
            Command::new("objdump").args(["-d", "--no-show-raw-insn", "-j", ".text"]).arg(path).output();
        let listing = String::from_utf8(listing.expect("objdump is not installed").stdout).unwrap();
        let (mut calls, mut is_rust, mut follows_call) = (Vec::new(), false, false);
        for line in listing.lines() {
            let Some((address, instruction)) = line.trim_start().split_once(":\t") else {
                (is_rust, follows_call) = (line.contains(" <_ZN") || line.contains(" <_R"), false);
                continue;
            };
            if follows_call && is_rust {
                calls.push(u64::from_str_radix(address, 16).unwrap());
            }
            follows_call = instruction.starts_with("call") || instruction.starts_with("bl\t");
        }
        let bytes = std::fs::read(path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let code =
            file.segments().find(|at| (at.address()..at.address() + at.size()).contains(&calls[0])).unwrap();
        Self {
            path: path.to_owned(),
            return_addresses: (0..CALL_SITES).map(|index| calls[index * calls.len() / CALL_SITES]).collect(),
            segment: (code.address(), code.size(), code.file_range().0),
        }
    }

    /// Each stack branches off an earlier one at a random depth, as calls in a program do.
    pub fn dump(&self, count: usize) -> String {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stacks: Vec<Vec<u64>> = Vec::new();
        let (mut body, mut all_objects, mut all_bytes) = (String::new(), 0, 0);
        for _ in 0..count {
            let mut stack = random.choice(&stacks).cloned().unwrap_or_default();
            stack.truncate(random.usize(..DEPTH - 2));
            stack.resize_with(DEPTH, || LOAD_ADDRESS + self.return_addresses[random.usize(..CALL_SITES)]);
            let objects = random.u64(1..8);
            let bytes = objects << random.u32(4..21);
            (all_objects, all_bytes) = (all_objects + objects, all_bytes + bytes);
            body.push('@');
            stack.iter().rev().for_each(|address| write!(body, " {address:#x}").unwrap());
            writeln!(body, "\n  t*: {objects}: {bytes} [0: 0]\n  t0: {objects}: {bytes} [0: 0]").unwrap();
            stacks.push(stack);
        }
        let (address, size, offset) = self.segment;
        format!(
            "heap_v2/524288\n  t*: {all_objects}: {all_bytes} [0: 0]\n{body}\nMAPPED_LIBRARIES:\n\
             {:x}-{:x} r-xp {:08x} 00:00 0 {}\n",
            LOAD_ADDRESS + address / PAGE * PAGE,
            LOAD_ADDRESS + (address + size).next_multiple_of(PAGE),
            offset / PAGE * PAGE,
            self.path.display()
        )
    }
}

/// One stack in each of `count` libraries, whose files are missing.
pub fn with_mappings(count: usize) -> String {
    let starts = (0..count as u64).map(|index| LOAD_ADDRESS + 2 * PAGE * index);
    let stacks: String =
        starts.clone().map(|start| format!("@ {:#x}\n t*: 1: 64 [0: 0]\n", start + 16)).collect();
    let maps: String = starts
        .map(|start| format!("{start:x}-{:x} r-xp 00000000 00:00 0 /none/lib{start:x}.so\n", start + PAGE))
        .collect();
    format!("heap_v2/524288\n t*: {count}: {} [0: 0]\n{stacks}MAPPED_LIBRARIES:\n{maps}", 64 * count)
}

/// `count` stacks, each with a function of its own: the most memory for the least text.
pub fn folded(count: usize) -> String {
    (0..count).map(|at| format!("main;route_{};step_{at} 1\n", at % 1_000)).collect()
}
