//! Finds a thread's stack and thread-locals through glibc's descriptor of it, the `struct pthread`.
//!
//! The maps cannot tell, since neighbouring stacks may share a mapping. The descriptor's layout is private, but the
//! same for all threads. So it is learned from the calling thread, whose values are known.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::target::inspect::segments::Segments;
use crate::target::local::own_threads;

/// A descriptor takes about 2,300 bytes.
const MAX_DESCRIPTOR_BYTES: u64 = 4096;
const MIN_STACK_BYTES: u64 = 16 << 10;

/// Offsets are from the descriptor's start. Those that lead below it wrap around.
pub(super) struct Descriptors<'a> {
    memory: &'a File,
    id: u64,
    /// Three words: the start and size of the block that holds guard, stack and thread-locals, and the guard's size.
    block: u64,
    /// The head of the list of robust mutexes, whose address the kernel knows for every thread.
    robust_list: u64,
    /// What the thread's function was called with. Rust's threads free it at once, and its address is soon another's.
    argument: Option<u64>,
    /// With the descriptor itself. They end where the block does.
    locals: Range<u64>,
    program_locals: Option<Range<u64>>,
}

pub(super) struct ThreadMemory {
    /// With the guard and the thread-locals. The main thread has none.
    pub(super) stack: Option<Range<u64>>,
    pub(super) locals: Range<u64>,
    pub(super) program_locals: Option<Range<u64>>,
    /// The word that has the thread's argument. A thread that still needs that has a copy.
    pub(super) argument: Option<Range<u64>>,
}

impl<'a> Descriptors<'a> {
    /// `None` on the main thread, with another C library, and where the kernel does not give robust lists.
    pub(super) fn learn(memory: &'a File, segments: &Segments) -> Option<Self> {
        // SAFETY: the call takes nothing and cannot fail.
        let descriptor = unsafe { libc::pthread_self() } as u64;
        let stack = own_stack().filter(|stack| cfg!(target_env = "gnu") && stack.contains(&descriptor))?;
        let id = own_threads::current_id();
        let robust_list = robust_list(id)?.checked_sub(descriptor).filter(|&at| at < MAX_DESCRIPTOR_BYTES)?;

        let mut bytes = [0; MAX_DESCRIPTOR_BYTES as usize];
        let bytes = &mut bytes[..(stack.end - descriptor).min(MAX_DESCRIPTOR_BYTES) as usize];
        memory.read_exact_at(bytes, descriptor).ok()?;
        let words = bytes.as_chunks::<8>().0;
        let is_block = |three: &[[u8; 8]]| {
            let [start, size, guard] = [0, 1, 2].map(|index| u64::from_ne_bytes(three[index]));
            start.wrapping_add(guard) == stack.start && start.wrapping_add(size) == stack.end
        };
        let offsets = |range: Range<u64>| shift(&range, descriptor.wrapping_neg());
        // The blocks of libraries that were loaded later are on the heap.
        let starts = segments.locals.iter().map(|block| block.get().start);
        let lowest = starts.filter(|start| stack.contains(start)).fold(descriptor, u64::min);
        let program_locals = segments.program_locals.map(|block| block.get());
        let block = words.windows(3).position(is_block)?;
        // The argument follows the function, which is the last address of code before the block.
        let is_code =
            |word: &[u8; 8]| segments.code.iter().any(|code| code.get().contains(&u64::from_ne_bytes(*word)));
        Some(Self {
            memory,
            id: 8 * words.iter().position(|word| word[..4] == id.to_ne_bytes())? as u64,
            block: 8 * block as u64,
            argument: words[..block].iter().rposition(is_code).map(|function| 8 * (function as u64 + 1)),
            robust_list,
            locals: offsets(lowest..stack.end),
            program_locals: program_locals.filter(|block| stack.contains(&block.start)).map(offsets),
        })
    }

    pub(super) fn of_thread(&self, id: i32) -> Option<ThreadMemory> {
        let descriptor = robust_list(id)?.checked_sub(self.robust_list)?;
        let (block, _) = self.block_of(descriptor)?;
        (self.id_in(descriptor)? == id).then_some(())?;
        let stack = Some(block).filter(|block| block.start != 0 && block.contains(&descriptor));
        let mut locals = shift(&self.locals, descriptor);
        locals.end = stack.as_ref().map_or(locals.end, |stack| stack.end);
        let program_locals = self.program_locals.as_ref().map(|block| shift(block, descriptor));
        Some(ThreadMemory { stack, locals, program_locals, argument: self.argument_in(descriptor) })
    }

    pub(super) fn argument_in(&self, descriptor: u64) -> Option<Range<u64>> {
        self.argument.map(|offset| shift(&(offset..offset + 8), descriptor))
    }

    /// The stacks of ended threads at the top of `area`, which glibc keeps for new threads. Each ends at its
    /// descriptor, which still owns a block of the heap, and perhaps the thread's result.
    pub(super) fn ended_stacks(&self, mut area: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            (area.end.checked_sub(area.start)? >= MIN_STACK_BYTES).then_some(())?;
            let descriptor = area.end.checked_sub(self.locals.end)?;
            let (block, guard) = self.block_of(descriptor)?;
            // Without a guard it may be the application's own memory, which can have another use by now.
            let is_stack = block.end == area.end && block.contains(&descriptor) && guard != 0;
            (is_stack && block.start.checked_add(guard)? >= area.start && self.id_in(descriptor)? <= 0).then(
                || {
                    area.end = block.start;
                    block.start.max(area.start)..descriptor
                },
            )
        })
    }

    fn id_in(&self, descriptor: u64) -> Option<i32> {
        let mut bytes = [0; 4];
        self.memory.read_exact_at(&mut bytes, descriptor.checked_add(self.id)?).ok()?;
        Some(i32::from_ne_bytes(bytes))
    }

    fn block_of(&self, descriptor: u64) -> Option<(Range<u64>, u64)> {
        let mut words = [[0; 8]; 3];
        self.memory.read_exact_at(words.as_flattened_mut(), descriptor.checked_add(self.block)?).ok()?;
        let [start, size, guard] = words.map(u64::from_ne_bytes);
        Some((start..start.checked_add(size)?, guard))
    }
}

/// The calling thread's stack, without the guard.
pub(super) fn own_stack() -> Option<Range<u64>> {
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only after they were filled.
    unsafe {
        let mut attributes: libc::pthread_attr_t = std::mem::zeroed();
        (libc::pthread_getattr_np(libc::pthread_self(), &raw mut attributes) == 0).then_some(())?;
        libc::pthread_attr_getstack(&raw const attributes, &raw mut start, &raw mut size);
        libc::pthread_attr_destroy(&raw mut attributes);
    }
    Some(start as u64..(start as u64).checked_add(size as u64)?)
}

fn robust_list(id: i32) -> Option<u64> {
    let (mut head, mut size) = (0_usize, 0_usize);
    // SAFETY: the call writes only the two words.
    let outcome = unsafe { libc::syscall(libc::SYS_get_robust_list, id, &raw mut head, &raw mut size) };
    (outcome == 0 && head != 0).then_some(head as u64)
}

fn shift(range: &Range<u64>, distance: u64) -> Range<u64> {
    range.start.wrapping_add(distance)..range.end.wrapping_add(distance)
}
