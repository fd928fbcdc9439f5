//! The few instructions that a borrowed thread runs, and what they need on its stack.
//!
//! They go into the unused end of a page of code. They save the vector registers and `errno`, make a list of calls
//! with signals blocked, restore everything, and jump back. A wait that the thread was in goes on, unless a signal's
//! handler has run meanwhile: it then fails with EINTR, as it would have.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use libc::user_regs_struct;

use super::image::Image;
use crate::target::inspect::thread_state::RED_ZONE;

const PAGE: u64 = 4096;
/// For the state that `xsave` is asked for.
const VECTOR_BYTES: u64 = 3072;
const STUB_BYTES: usize = 224;
/// The length of the instruction `syscall`. The kernel goes back by this much to make a call again.
const SYSCALL_BYTES: u64 = 2;
/// The kernel's codes for a call that it will make again.
const RESTART_IF_ASKED: i64 = -512;
pub(super) const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_WITH_SAVED_TIME: i64 = -516;
const DIRECTION_FLAG: u64 = 1 << 10;
/// glibc's own two signals stay open, since a thread that sends one waits for the answer under a lock.
const BLOCKED_SIGNALS: u64 = !(0b11 << 31);

#[derive(Clone)]
pub(super) struct Call {
    pub(super) function: u64,
    /// Five at most.
    pub(super) arguments: Vec<Argument>,
}

#[derive(Clone)]
pub(super) enum Argument {
    Number(u64),
    /// They are put on the stack, and the function gets their address.
    Bytes(Vec<u8>),
}

impl Argument {
    pub(super) fn text(text: &str) -> Self {
        Self::Bytes([text.as_bytes(), &[0]].concat())
    }
}

// rbx: the list, of six words for each call. r12: room for the vector registers. r13: the saved registers.
// r14: __errno_location. The mask leaves out protection keys and matrix registers, which no call changes.
// Below r13: the old signal mask, a timeout of zero, the result of ppoll that fails the wait, and the address after it.
std::arch::global_asm!(
    ".pushsection .rodata.heaplens_stub, \"a\"",
    ".globl heaplens_stub",
    ".hidden heaplens_stub",
    "heaplens_stub:",
    // The kernel has dealt with signals that came during the stop, and says so in rax.
    "nop; nop; cmp eax, -4; jne 4f",
    "mov [r13], rax; mov rax, [r13 - 8]; mov [r13 + 128], rax",
    "4: mov eax, 0x800e7; xor edx, edx; xsave64 [r12]",
    "call r14; mov r14, rax; mov r15d, [r14]",
    "2: mov r11, [rbx]; test r11, r11; jz 3f",
    "mov rdi, [rbx + 8]; mov rsi, [rbx + 16]; mov rdx, [rbx + 24]; mov rcx, [rbx + 32]; mov r8, [rbx + 40]",
    "add rbx, 48; xor eax, eax; call r11; jmp 2b",
    "3: mov [r14], r15d",
    // ppoll lets in those that have come since, and rt_sigprocmask all later ones.
    "mov eax, 271; xor edi, edi; xor esi, esi; lea rdx, [r13 - 32]; lea r10, [r13 - 40]; mov r8d, 8; syscall",
    "cmp eax, [r13 - 16]; jne 5f",
    "mov [r13], rax; mov rax, [r13 - 8]; mov [r13 + 128], rax",
    "5: mov eax, 14; mov edi, 2; mov rsi, r10; xor edx, edx; mov r10, r8; syscall",
    "mov eax, 0x800e7; xor edx, edx; xrstor64 [r12]",
    "mov rsp, r13",
    "pop rax; pop rbx; pop rcx; pop rdx; pop rsi; pop rdi; pop rbp",
    "pop r8; pop r9; pop r10; pop r11; pop r12; pop r13; pop r14; pop r15",
    "popfq; ret 128",
    ".org heaplens_stub + {bytes}",
    ".popsection",
    bytes = const STUB_BYTES,
);

unsafe extern "C" {
    safe static heaplens_stub: [u8; STUB_BYTES];
}

/// Where the stub goes: behind the code of the last file that has room, which is most often the loader.
pub(super) fn place(image: &Image) -> Option<Range<u64>> {
    let stays = |path: &str| ["/ld-", "/libc.", "/libc-"].iter().any(|name| path.contains(name));
    let lasting =
        image.modules.iter().take(1).chain(image.modules.iter().filter(|module| stays(&module.path)));
    let mut ends = lasting.flat_map(|module| &module.code).map(|code| code.end);
    let end =
        ends.rfind(|end| end.wrapping_neg() % PAGE >= heaplens_stub.len() as u64)?.next_multiple_of(PAGE);
    Some(end - heaplens_stub.len() as u64..end)
}

/// Whether the stop came in a system call, which the kernel will make again.
pub(super) fn is_interrupted(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0
        && matches!(registers.rax as i64, RESTART_WITH_SAVED_TIME | RESTART_UNLESS_HANDLED..=RESTART_IF_ASKED)
}

/// Does what the kernel would have done to make an interrupted call again.
fn for_resuming(mut registers: user_regs_struct) -> user_regs_struct {
    if is_interrupted(&registers) {
        let has_saved_time = registers.rax as i64 == RESTART_WITH_SAVED_TIME;
        registers.rax = if has_saved_time { libc::SYS_restart_syscall as u64 } else { registers.orig_rax };
        registers.rip -= SYSCALL_BYTES;
    }
    registers
}

/// Writes the stub and its data. Gives the registers that start it, after which the thread goes on from `stopped`.
pub(super) fn prepare(
    image: &Image,
    stopped: &user_regs_struct,
    calls: &[Call],
) -> io::Result<user_regs_struct> {
    let saved = &for_resuming(*stopped);
    let stub = place(image).ok_or(io::ErrorKind::StorageFull)?.start;
    let (mut top, mut stack) = (saved.rsp - RED_ZONE, Vec::new());
    let mut push = |bytes: &[u8], alignment: u64| {
        let start = (top - bytes.len() as u64) / alignment * alignment;
        let gap = vec![0; (top - start) as usize - bytes.len()];
        (stack, top) = ([bytes, &gap, &stack].concat(), start);
        start
    };
    let as_bytes = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let user_regs_struct {
        rax,
        rbx,
        rcx,
        rdx,
        rsi,
        rdi,
        rbp,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        eflags,
        rip,
        ..
    } = *saved;
    let registers = push(
        &as_bytes(&[rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, eflags, rip]),
        1,
    );

    // Whether a handler fails the other waits depends on its SA_RESTART, which only the kernel knows.
    let is_failed_by_handlers = is_interrupted(stopped) && stopped.rax as i64 <= RESTART_UNLESS_HANDLED;
    let failing_result = if is_failed_by_handlers { -i64::from(libc::EINTR) as u64 } else { 1 };
    let old_mask = push(&as_bytes(&[0, 0, 0, failing_result, stopped.rip]), 1);
    let (set_mask, blocked) = (libc::SYS_rt_sigprocmask as u64, push(&BLOCKED_SIGNALS.to_le_bytes(), 8));
    let mut list = vec![[image.system_call, set_mask, libc::SIG_SETMASK as u64, blocked, old_mask, 8]];
    for call in calls {
        let mut words = [call.function, 0, 0, 0, 0, 0];
        for (word, argument) in words[1..].iter_mut().zip(&call.arguments) {
            *word = match argument {
                Argument::Number(number) => *number,
                Argument::Bytes(bytes) => push(bytes, 8),
            };
        }
        list.push(words);
    }
    list.push([0; 6]);
    let (list, vectors) = (push(&as_bytes(list.as_flattened()), 8), push(&[0; VECTOR_BYTES as usize], 64));

    image.memory.write_all_at(&stack, vectors)?;
    image.memory.write_all_at(&heaplens_stub, stub)?;
    Ok(user_regs_struct {
        rip: stub + SYSCALL_BYTES,
        rax: if is_interrupted(stopped) { stopped.rax } else { 0 },
        rsp: vectors,
        rbx: list,
        r12: vectors,
        r13: registers,
        r14: image.errno_location,
        rbp: 0,
        eflags: eflags & !DIRECTION_FLAG,
        ..*saved
    })
}
