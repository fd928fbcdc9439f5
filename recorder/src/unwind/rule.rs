//! Boils a module's unwind tables down to one small rule for an instruction.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Reader, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow, Vendor,
};

use super::modules::Module;
use super::registers::Registers;
use crate::side_stack;

/// gcc on AArch64 saves registers at the bottom of a frame, which may be too far from the caller's stack pointer
/// for a slot to say. The slots of such a large frame count from this many bytes above its base.
const LARGE_FRAME_ANCHOR: i32 = 1024;

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub(super) base: Base,
    /// From the base to the caller's stack pointer.
    pub(super) offset: i32,
    /// In words from the caller's stack pointer. Zero means the link register.
    pub(super) return_slot: i8,
    /// Likewise. Zero means that the frame pointer was not saved.
    pub(super) fp_slot: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Base {
    /// The outermost frame, or one that cannot be followed truly.
    End,
    StackPointer,
    FramePointer,
    /// gcc realigned the stack, and keeps the caller's stack pointer at `offset` from the frame pointer.
    Realigned,
    SignalFrame,
    NoTables,
    /// See [`Rule::split`].
    LargeOnStackPointer,
    LargeOnFramePointer,
    /// The frame record is on the stack that the thread has left for a side stack.
    OtherStack,
}

/// What an architecture's tables call its registers.
#[derive(Clone, Copy)]
struct Dialect {
    sp: Register,
    fp: Register,
    vendor: Vendor,
}

/// Keeps gimli's working state on the stack.
struct Inline;

impl UnwindContextStorage<usize> for Inline {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl Rule {
    const fn of(base: Base) -> Self {
        Self { base, offset: 0, return_slot: 0, fp_slot: 0 }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn read(pc: u64, module: &Module) -> Self {
        let dialect = Dialect { sp: Registers::SP, fp: Registers::FP, vendor: Registers::VENDOR };
        let bytes_from = |section| module.bytes_from(section);
        match read_tables(pc, module.table_index, bytes_from, dialect) {
            Some(Self { base: Base::FramePointer, .. }) if side_stack::is_switch(pc) => {
                Self::of(Base::OtherStack)
            }
            rule => rule.unwrap_or(Self::of(Base::NoTables)),
        }
    }

    /// A large frame as an ordinary one, and the bytes that are then left up to the caller's stack pointer.
    /// Any other frame leaves none.
    pub(super) fn split(self) -> (Self, i64) {
        let base = match self.base {
            Base::LargeOnStackPointer => Base::StackPointer,
            Base::LargeOnFramePointer => Base::FramePointer,
            _ => return (self, 0),
        };
        let rest = i64::from(self.offset) - i64::from(LARGE_FRAME_ANCHOR);
        (Self { base, offset: LARGE_FRAME_ANCHOR, ..self }, rest)
    }

    /// This frame's stack pointer, when its callee had no tables. On AArch64 the callee's frame record may be
    /// anywhere in that frame, so it only says that the stack pointer is `at_least` so high. Where this frame's
    /// own record does not settle it, the answer is one that ends the walk.
    pub(super) fn stack_pointer(self, fp: u64, at_least: u64) -> u64 {
        let (Self { base: Base::StackPointer, offset, fp_slot, .. }, _) = self.split() else {
            return at_least;
        };
        let sp = fp.wrapping_add_signed(-i64::from(offset) - 8 * i64::from(fp_slot));
        if fp_slot != 0 && sp.wrapping_sub(at_least) < 1 << 20 { sp } else { u64::MAX }
    }

    pub(super) fn pack(self) -> u64 {
        (self.offset as u32 as u64) << 32
            | (self.fp_slot as u16 as u64) << 16
            | (self.return_slot as u8 as u64) << 8
            | self.base as u64
    }

    /// Nearly every rule is of one of these two kinds, and the walk is quicker for not decoding the others.
    #[inline(always)]
    pub(super) fn unpack_usual(word: u64) -> Option<Self> {
        let base = if word & 1 == 0 { Base::FramePointer } else { Base::StackPointer };
        matches!(word as u8, 1 | 2).then(|| Self { base, ..Self::unpack(word) })
    }

    #[inline(always)]
    pub(super) fn unpack(word: u64) -> Self {
        let base = match word as u8 {
            1 => Base::StackPointer,
            2 => Base::FramePointer,
            3 => Base::Realigned,
            4 => Base::SignalFrame,
            5 => Base::NoTables,
            6 => Base::LargeOnStackPointer,
            7 => Base::LargeOnFramePointer,
            8 => Base::OtherStack,
            _ => Base::End,
        };
        Self {
            base,
            offset: (word >> 32) as i32,
            return_slot: (word >> 8) as i8,
            fp_slot: (word >> 16) as i16,
        }
    }
}

/// `None` if no tables cover `pc`.
fn read_tables<'a>(
    pc: u64,
    table_index: u64,
    bytes_from: impl Fn(u64) -> Option<&'a [u8]>,
    dialect: Dialect,
) -> Option<Rule> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(table_index);
    let index = EhFrameHdr::new(bytes_from(table_index)?, LittleEndian).parse(&bases, 8).ok()?;
    let tables_address = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(tables_address);
    let mut tables = EhFrame::new(bytes_from(tables_address)?, LittleEndian);
    tables.set_vendor(dialect.vendor);
    let function = index.table()?.fde_for_address(&tables, &bases, pc, EhFrame::cie_from_offset).ok()?;
    if function.is_signal_trampoline() {
        return Some(Rule::of(Base::SignalFrame));
    }
    let mut context = UnwindContext::<usize, Inline>::new_in();
    let row = function.unwind_info_for_address(&tables, &bases, &mut context, pc).ok();
    let rule = row.and_then(|row| match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            from_registers(register, offset, row, function.cie().return_address_register(), dialect)
        }
        CfaRule::Expression(expression) => from_expression(pc, expression.get(&tables).ok()?.0.slice()),
    });
    Some(rule.unwrap_or(Rule::of(Base::End)))
}

fn from_registers(
    base: Register,
    offset: i64,
    row: &UnwindTableRow<usize, Inline>,
    link: Register,
    dialect: Dialect,
) -> Option<Rule> {
    let offset = i32::try_from(offset).ok()?;
    // With slots that count from `below` bytes under the caller's stack pointer.
    let rule = |base, below: i64| {
        let slot = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(bytes)) => {
                bytes.checked_add(below).filter(|&bytes| bytes % 8 == 0 && bytes != 0).map(|bytes| bytes / 8)
            }
            Some(_) => None,
        };
        let (return_slot, fp_slot) = (slot(link)?.try_into().ok()?, slot(dialect.fp)?.try_into().ok()?);
        Some(Rule { base, offset, return_slot, fp_slot })
    };
    let (ordinary, large) = match base {
        _ if base == dialect.sp => (Base::StackPointer, Base::LargeOnStackPointer),
        _ if base == dialect.fp => (Base::FramePointer, Base::LargeOnFramePointer),
        _ => return None,
    };
    rule(ordinary, 0).or_else(|| rule(large, i64::from(offset) - i64::from(LARGE_FRAME_ANCHOR)))
}

/// Knows the two expressions that x86-64 toolchains write.
fn from_expression(pc: u64, expression: &[u8]) -> Option<Rule> {
    match expression {
        // A PLT entry, which pushes a word part of the way through.
        [0x77, 8, 0x80, 0, 0x3f, 0x1a, pushed_at @ 0x30..=0x3f, 0x2a, 0x33, 0x24, 0x22] => {
            let offset = if pc & 15 >= u64::from(pushed_at - 0x30) { 16 } else { 8 };
            Some(Rule { offset, return_slot: -1, ..Rule::of(Base::StackPointer) })
        }
        // rbp plus an offset, dereferenced.
        [0x76, offset @ .., 0x06] => {
            let mut reader = gimli::EndianSlice::new(offset, LittleEndian);
            let offset = reader.read_sleb128().ok()?.try_into().ok()?;
            reader.is_empty().then_some(Rule { offset, ..Rule::of(Base::Realigned) })
        }
        _ => None,
    }
}

#[cfg(test)]
#[path = "aarch64/tests.rs"]
#[allow(clippy::disallowed_types, clippy::disallowed_macros, reason = "tests may allocate")]
mod tests;
