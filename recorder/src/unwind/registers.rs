//! The registers that a walk needs, and all that differs between x86-64 and AArch64.

use std::arch::asm;

#[derive(Clone, Copy, Debug)]
pub(super) struct Registers {
    /// Inside the instruction that is running.
    pub(super) pc: u64,
    pub(super) sp: u64,
    pub(super) fp: u64,
    /// AArch64's link register, in the innermost frame. Otherwise zero.
    pub(super) link: u64,
}

impl Registers {
    #[inline(always)]
    pub(super) fn of_caller(return_address: u64, sp: u64, fp: u64) -> Option<Self> {
        Some(Self { pc: Self::unsigned(return_address).checked_sub(1)?, sp, fp, link: 0 })
    }
}

#[cfg(target_arch = "x86_64")]
impl Registers {
    pub(super) const SP: gimli::Register = gimli::X86_64::RSP;
    pub(super) const FP: gimli::Register = gimli::X86_64::RBP;
    pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::Default;

    #[inline(always)]
    fn unsigned(return_address: u64) -> u64 {
        return_address
    }

    #[inline(always)]
    pub(super) fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: this only copies registers. The outputs are named, so that none can be rbp itself.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", "nop",
                out("rax") pc, out("rcx") sp, out("rdx") fp, options(nomem, preserves_flags));
        }
        Self { pc, sp, fp, link: 0 }
    }

    pub(super) fn interrupted(context: &libc::mcontext_t) -> Self {
        let register = |index: i32| context.gregs[index as usize] as u64;
        Self {
            pc: register(libc::REG_RIP),
            sp: register(libc::REG_RSP),
            fp: register(libc::REG_RBP),
            link: 0,
        }
    }

    /// When a handler returns, the stack pointer is at the context that the kernel saved.
    pub(super) fn from_signal_frame(sp: u64, mut read: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        let registers = sp.checked_add(std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64)?;
        let mut register = |index: i32| read(registers.checked_add(8 * index as u64)?);
        Some(Self {
            pc: register(libc::REG_RIP)?,
            sp: register(libc::REG_RSP)?,
            fp: register(libc::REG_RBP)?,
            link: 0,
        })
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    pub(super) const SP: gimli::Register = gimli::AArch64::SP;
    pub(super) const FP: gimli::Register = gimli::AArch64::X29;
    pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

    /// Without the signature of pointer authentication, whose width depends on the kernel.
    #[inline(always)]
    fn unsigned(mut return_address: u64) -> u64 {
        // SAFETY: this is `xpaclri`, which changes only that register, and does nothing on an older processor.
        unsafe {
            asm!("hint #7", inout("x30") return_address, options(pure, nomem, nostack, preserves_flags))
        };
        return_address & ((1 << 48) - 1)
    }

    #[inline(always)]
    pub(super) fn here() -> Self {
        let (pc, sp, fp, link);
        // SAFETY: this only copies registers. The outputs are named, so that none can be an input.
        unsafe {
            asm!("adr x9, .", "mov x10, sp", "mov x11, x29", "mov x12, x30",
                out("x9") pc, out("x10") sp, out("x11") fp, out("x12") link, options(nomem, preserves_flags));
        }
        Self { pc, sp, fp, link }
    }

    pub(super) fn interrupted(context: &libc::mcontext_t) -> Self {
        Self { pc: context.pc, sp: context.sp, fp: context.regs[29], link: context.regs[30] }
    }

    /// A walk ends at a signal handler.
    pub(super) fn from_signal_frame(_sp: u64, _read: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        None
    }
}
