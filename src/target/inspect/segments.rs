//! The segments of a program and its libraries, by what they hold.

use crate::scan::HiddenRange;

/// Each list is in order.
#[derive(Default)]
pub(crate) struct Segments {
    /// With the part that the loader has since made read-only.
    pub(crate) statics: Vec<HiddenRange>,
    pub(crate) constants: Vec<HiddenRange>,
    pub(crate) code: Vec<HiddenRange>,
    /// The calling thread's blocks of thread-locals.
    pub(crate) locals: Vec<HiddenRange>,
    pub(crate) program_locals: Option<HiddenRange>,
}

pub(crate) struct Segment {
    pub(crate) kind: u32,
    pub(crate) flags: u32,
    pub(crate) range: HiddenRange,
    pub(crate) is_of_program: bool,
}

impl Segments {
    pub(crate) fn new(mut segments: Vec<Segment>) -> Self {
        segments.sort_unstable_by_key(|segment| segment.range.get().start);
        let mut all = Self::default();
        for Segment { kind, flags, range, is_of_program } in segments {
            match kind {
                libc::PT_TLS => {
                    all.locals.push(range);
                    all.program_locals = all.program_locals.or(is_of_program.then_some(range));
                }
                libc::PT_LOAD if flags & libc::PF_W != 0 => all.statics.push(range),
                libc::PT_LOAD if flags & libc::PF_X != 0 => all.code.push(range),
                _ => all.constants.push(range),
            }
        }
        all
    }
}
