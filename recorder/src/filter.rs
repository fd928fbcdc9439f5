//! Tells `free`, by one byte and without a lock, that a block is not recorded.
//!
//! Each address has one byte, which it shares with others. A recorded block sets its bits there before its
//! address is handed out, and the last block with a bit clears it. So a clear bit is certain, and set ones are
//! checked against the exact table.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use crate::table::MAX_BUCKET_BITS;

/// agent/hooks.c has the same hash.
const MULTIPLIER: u32 = 0x9e37_79b1;

/// With the samples of a 16 GiB heap, three frees in a hundred find a bit set.
#[cfg_attr(feature = "agent", unsafe(export_name = "heaplens_filter"))]
static BYTES: [AtomicU8; 1 << MAX_BUCKET_BITS] = [const { AtomicU8::new(0) }; 1 << MAX_BUCKET_BITS];

/// How many [meters](crate::meter) rely on the tracker's bits.
static KEEPERS: AtomicUsize = AtomicUsize::new(0);

const TRACKER_BIT: u8 = 1 << 7;
/// Ways to pick three of the other bits.
const LEDGER_BITS: [u8; 32] = {
    let (mut choices, mut count, mut bits) = ([0; 32], 0, 0_u8);
    while count < choices.len() {
        bits += 1;
        if bits.count_ones() == 3 {
            choices[count] = bits;
            count += 1;
        }
    }
    choices
};

/// Whose bits they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Has seven, and an address picks three. So most false alarms end without the lock.
    Ledger,
    Tracker,
}

/// The byte's index is its leading bits, so that blocks which share a byte share a chain in the table. With 32
/// bits, the constant fits into the instruction.
#[inline(always)]
pub(crate) fn hash(address: usize) -> u32 {
    (address as u32).wrapping_mul(MULTIPLIER)
}

#[inline(always)]
fn byte(address: usize) -> &'static AtomicU8 {
    &BYTES[(hash(address) >> (32 - MAX_BUCKET_BITS)) as usize]
}

#[inline(always)]
pub(crate) fn may_be_recorded(address: usize) -> bool {
    // The compiler takes up to two more instructions for the same.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this reads the address's byte, as a relaxed load does.
    unsafe {
        std::arch::asm!(
            "imul eax, {address:e}, {multiplier}",
            "shr eax, {shift}",
            "cmp byte ptr [{bytes} + rax], 0",
            "jne {found}",
            address = in(reg) address,
            multiplier = const MULTIPLIER as i32,
            shift = const 32 - MAX_BUCKET_BITS,
            bytes = in(reg) BYTES.as_ptr(),
            found = label { return true },
            out("rax") _,
            options(readonly, nostack),
        );
    }
    cfg!(not(target_arch = "x86_64")) && byte(address).load(Relaxed) != 0
}

/// A closer look, for an address that [`may_be_recorded`].
#[inline(always)]
pub(crate) fn may_have_owner(address: usize) -> bool {
    let (set, bits) = (byte(address).load(Relaxed), Owner::Ledger.bits(address));
    set & TRACKER_BIT != 0 || set & bits == bits
}

#[inline]
pub(crate) fn is_same_byte(a: usize, b: usize) -> bool {
    std::ptr::eq(byte(a), byte(b))
}

/// Call it under the tracker's lock, once to begin and once to end. Says whether they are no longer kept.
pub(crate) fn keep_tracker_bits(begins: bool) -> bool {
    KEEPERS.fetch_add(if begins { 1 } else { usize::MAX }, Relaxed) == 1 && !begins
}

impl Owner {
    #[inline]
    fn is_kept(self) -> bool {
        self == Self::Tracker && KEEPERS.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(crate) fn bits(self, address: usize) -> u8 {
        match self {
            Self::Ledger => {
                LEDGER_BITS[((address as u64).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 59) as usize]
            }
            Self::Tracker => TRACKER_BIT,
        }
    }

    #[inline(always)]
    pub(crate) fn may_have(self, address: usize) -> bool {
        byte(address).load(Relaxed) & self.bits(address) == self.bits(address)
    }

    #[inline]
    pub(crate) fn set(self, address: usize) {
        byte(address).fetch_or(self.bits(address), Relaxed);
    }

    /// Other blocks of the same byte have the bits in `kept`.
    #[inline]
    pub(crate) fn clear(self, address: usize, kept: u8) {
        if !self.is_kept() {
            byte(address).fetch_and(!self.bits(address) | kept, Relaxed);
        }
    }

    pub(crate) fn clear_all(self) {
        if self.is_kept() {
            return;
        }
        let bits = if self == Self::Tracker { TRACKER_BIT } else { !TRACKER_BIT };
        // A page that is only read takes no memory.
        for byte in BYTES.iter().filter(|byte| byte.load(Relaxed) & bits != 0) {
            byte.fetch_and(!bits, Relaxed);
        }
    }
}
