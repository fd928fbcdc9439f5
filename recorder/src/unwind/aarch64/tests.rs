//! Walks a stack that gcc laid out on AArch64, on any host. `frames.c` recorded it.

use super::{Base, Dialect, Rule, read_tables};
use crate::unwind::registers::Registers;
use crate::unwind::stack::StackReader;
use crate::unwind::{prepare, step, unusual_step};

const AARCH64: Dialect =
    Dialect { sp: gimli::AArch64::SP, fp: gimli::AArch64::X29, vendor: gimli::Vendor::AArch64 };

/// A function, and where its caller is.
type Frame = (&'static str, u64, u64);

fn lines(kind: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = include_str!("frames.txt").lines().filter_map(move |line| line.strip_prefix(kind));
    lines.map(|line| line.split_whitespace().collect())
}

fn number(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

/// By way of the cache's form.
fn rule_at(pc: u64) -> Rule {
    let line = lines("tables").next().unwrap();
    let bytes: Vec<u8> = (0..line[1].len()).step_by(2).map(|at| number(&line[1][at..at + 2]) as u8).collect();
    let start = number(line[0]);
    let rule = read_tables(pc, start, |section| bytes.get((section - start) as usize..), AARCH64);
    Rule::unpack(rule.unwrap().pack())
}

/// The frames as the compiler knew them, and the registers that a walk finds in each.
fn walk_the_recording() -> (Vec<Frame>, Vec<Registers>) {
    assert!(prepare());
    let line = lines("registers").next().unwrap();
    let (bottom, top) = (number(line[1]), number(lines("frame").last().unwrap()[2]));
    let mut copy = vec![0_u64; (top - bottom) as usize / 8];
    let start = copy.as_ptr().expose_provenance() as u64;
    let moved = |text| match number(text) {
        word if (bottom..=top).contains(&word) => word - bottom + start,
        word => word,
    };
    lines("stack").for_each(|line| copy[(number(line[0]) - bottom) as usize / 8] = moved(line[1]));
    std::hint::black_box(&copy);

    let first = Registers { pc: number(line[0]), sp: start, fp: moved(line[2]), link: 0 };
    let mut stack = StackReader::new(start);
    let walk = std::iter::successors(Some(first), |callee| match rule_at(callee.pc) {
        rule @ Rule { base: Base::StackPointer | Base::FramePointer, .. } => step(rule, *callee, &mut stack),
        rule => unusual_step(rule, callee, &mut stack),
    });
    (lines("frame").map(|line| (line[0], number(line[1]), moved(line[2]))).collect(), walk.collect())
}

#[test]
fn frames_of_any_size_lead_to_their_callers_or_end_the_walk() {
    let (mut frames, walk) = walk_the_recording();
    assert_eq!(frames.pop().unwrap().0, "with_over_2_kib_of_arguments");
    let found = frames.iter().zip(&walk[1..]).map(|(frame, caller)| (frame.0, caller.pc + 1, caller.sp));
    assert_eq!(found.collect::<Vec<_>>(), frames);
    assert_eq!(walk.len(), frames.len() + 1);
}

#[test]
fn above_code_without_tables_a_frame_is_found_by_its_record() {
    let (frames, walk) = walk_the_recording();
    for ((name, ..), registers) in frames.iter().zip(&walk) {
        let at_least = registers.sp - 48;
        let expected = match *name {
            // Their rules have no use for it.
            "with_alloca" | "with_over_2_kib_of_arguments" => at_least,
            "without_frame_pointer" => u64::MAX,
            _ => registers.sp,
        };
        assert_eq!(rule_at(registers.pc).stack_pointer(registers.fp, at_least), expected, "{name}");
    }
}
