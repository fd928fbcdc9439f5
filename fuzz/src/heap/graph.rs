//! What the made-up application keeps in its blocks, and its roots.

use super::image::Image;
use crate::scan::{Hidden, HiddenRange, Interrupt, Memory, Registers, Root, RootKind, Roots};

const CODE: u64 = 0x10_0000;
const CONSTANTS: u64 = 0x11_0000;
/// Each kind of root has a page from here on.
const ROOTS: u64 = 0x12_0000;
const REGISTER: u64 = 0x13_0000;

/// The least that [`link`] needs in its first blocks. The rest are of [`SMALL`] bytes, and there are so many.
pub(super) const SIZES: [u64; 5] = [640, 640, 640, 80 << 10, 96 << 10];
pub(super) const SMALL: u64 = 64;
pub(super) const SMALL_COUNT: u64 = 24;

/// A table, a vector, a task, a trait object, a list, and a lost cycle that holds a large block.
pub(super) fn link(image: &mut Image, blocks: &[(u64, u64)]) {
    let starts = Vec::from_iter(blocks.iter().map(|(start, _)| *start));
    let (&[table, vector, other, large, lost], small) = starts.split_first_chunk().unwrap();
    image.write(CONSTANTS, &[CODE, 48, 8, CODE + 8]);
    image.write(CONSTANTS + 128, &[CODE, CODE, CODE, CODE, CODE, CODE, 48, 32, 40]);

    image.write(table, &[small[0], 1, 2, 3, small[1], 1, 2, 3]);
    image.write(table + 512, &[u64::MAX, u64::MAX >> 8, u64::MAX, u64::MAX >> 8]);
    image.write(vector, &[small[2], small[3], small[4], other]);
    image.write(other, &[1, 1, small[0] + 16, large]);
    image.write(large, &[small[5], small[5], table + 512, 15]);
    for pair in small[5..14].windows(2) {
        image.write(pair[0], &[pair[1], pair[0] - SMALL, 0]);
    }
    image.write(small[14], &[small[15], lost]);
    image.write(small[15], &[small[14], 0]);
    image.write(lost, &[small[16], small[17]]);
    let task = *small[18..].iter().find(|start| start.is_multiple_of(64)).unwrap();
    image.write(task, &[1, 0, CONSTANTS + 128, small[1]]);

    image.write(ROOTS, &[table + 512, 15, 12, 2, 80, vector, 2, 0, small[22], CONSTANTS]);
    for (page, word) in (1..).zip([other, task, small[16], small[23] + 8]) {
        image.write(ROOTS + page * 4096, &[0, word, 0]);
    }
    image.write(REGISTER, &[0, 0, 0]);
}

pub(super) fn roots(image: &Image, interrupt: Interrupt) -> Roots {
    let page = |start| HiddenRange::new(start..start + 4096);
    let kinds = [
        RootKind::Statics,
        RootKind::ThreadLocals { thread: "main".into(), program_offset: Some(0) },
        RootKind::Stack { thread: "main".into() },
        RootKind::DeadStack,
        RootKind::Other,
    ];
    let areas = (ROOTS..).step_by(4096).zip(kinds).map(|(start, kind)| Root { range: page(start), kind });
    let register = image.word(REGISTER + 8 * u64::from(interrupt == Interrupt::All));
    Roots {
        areas: areas.collect(),
        registers: vec![Registers { thread: "main".into(), values: vec![Hidden::new(register)] }],
        unread_threads: image.word(REGISTER + 16) as usize % 2,
        code: vec![page(CODE)],
        constants: vec![page(CONSTANTS)],
    }
}
