//! What the kernel tells of a thread's registers without stopping it.

use crate::scan::Hidden;

/// A function that calls no other may keep its variables so far below the stack pointer.
pub(crate) const RED_ZONE: u64 = if cfg!(target_arch = "x86_64") { 128 } else { 0 };

/// What /proc/PID/task/N/syscall says.
pub(crate) enum State {
    Running,
    /// Without a call, it waits for a page or a debugger.
    Blocked {
        call: Option<libc::c_long>,
        arguments: Vec<Hidden>,
        stack_pointer: Hidden,
    },
    /// It has ended, or is a worker of the kernel's.
    Absent,
    Unknown,
}

impl State {
    /// The call's number and arguments, the stack pointer, and the program counter.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace();
        let call: libc::c_long = match words.next()? {
            "running" => return Some(Self::Running),
            number => number.parse().ok()?,
        };
        let value = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok().map(Hidden::new);
        let mut arguments = words.map(value).collect::<Option<Vec<_>>>()?;
        let (counter, stack_pointer) = (arguments.pop()?, arguments.pop()?);
        if counter.get() == 0 {
            return Some(Self::Absent);
        }
        Some(Self::Blocked { call: (call >= 0).then_some(call), arguments, stack_pointer })
    }
}
