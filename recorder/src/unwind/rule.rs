//! Boils a module's unwind tables down to one small rule for an instruction.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Reader, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::modules::Module;
use super::registers::Registers;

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
        read_tables(pc, module).unwrap_or(Self::of(Base::NoTables))
    }

    pub(super) fn pack(self) -> u64 {
        (self.offset as u32 as u64) << 32
            | (self.fp_slot as u16 as u64) << 16
            | (self.return_slot as u8 as u64) << 8
            | self.base as u64
    }

    #[inline(always)]
    pub(super) fn unpack(word: u64) -> Self {
        let base = match word as u8 {
            1 => Base::StackPointer,
            2 => Base::FramePointer,
            3 => Base::Realigned,
            4 => Base::SignalFrame,
            5 => Base::NoTables,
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

fn read_tables(pc: u64, module: &Module) -> Option<Rule> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(module.table_index);
    let index =
        EhFrameHdr::new(module.bytes_from(module.table_index)?, LittleEndian).parse(&bases, 8).ok()?;
    let tables_address = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(tables_address);
    let mut tables = EhFrame::new(module.bytes_from(tables_address)?, LittleEndian);
    tables.set_vendor(Registers::VENDOR);
    let function = index.table()?.fde_for_address(&tables, &bases, pc, EhFrame::cie_from_offset).ok()?;
    if function.is_signal_trampoline() {
        return Some(Rule::of(Base::SignalFrame));
    }
    let mut context = UnwindContext::<usize, Inline>::new_in();
    let row = function.unwind_info_for_address(&tables, &bases, &mut context, pc).ok()?;
    let rule = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            from_registers(register, offset, row, function.cie().return_address_register())
        }
        CfaRule::Expression(expression) => from_expression(pc, expression.get(&tables).ok()?.0.slice()),
    };
    Some(rule.unwrap_or(Rule::of(Base::End)))
}

fn from_registers(
    base: Register,
    offset: i64,
    row: &UnwindTableRow<usize, Inline>,
    link: Register,
) -> Option<Rule> {
    let slot = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Some(0),
        Some(RegisterRule::Offset(bytes)) if bytes % 8 == 0 => Some(bytes / 8),
        Some(_) => None,
    };
    let base = match base {
        Registers::SP => Base::StackPointer,
        Registers::FP => Base::FramePointer,
        _ => return None,
    };
    // AArch64 may keep the return address far down a large frame; then the frame record has it too.
    let Ok(return_slot) = slot(link)?.try_into() else { return Some(Rule::of(Base::NoTables)) };
    Some(Rule {
        base,
        offset: offset.try_into().ok()?,
        return_slot,
        fp_slot: slot(Registers::FP)?.try_into().ok()?,
    })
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
