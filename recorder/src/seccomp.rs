//! Works out what a seccomp filter would do to a system call, without making the call.

use libc::sock_filter;

const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// What becomes of a call, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// It is made.
    Allowed,
    /// It gives an error.
    Refused,
    /// It kills or signals, or the filter is not understood.
    Fatal,
}

/// Runs `filter` on the call with this `number`.
pub fn outcome(filter: &[sock_filter], number: i64, arguments: [u64; 6]) -> Outcome {
    match evaluate(filter, number, arguments).map(|result| result & libc::SECCOMP_RET_ACTION_FULL) {
        Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG) => Outcome::Allowed,
        Some(libc::SECCOMP_RET_ERRNO) => Outcome::Refused,
        _ => Outcome::Fatal,
    }
}

/// Knows the instructions that libseccomp and most handwritten filters use.
fn evaluate(filter: &[sock_filter], number: i64, arguments: [u64; 6]) -> Option<u32> {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET,
    };
    let (mut next, mut value) = (0, 0);
    loop {
        let &sock_filter { code, jt, jf, k } = filter.get(next)?;
        let jump = |is_true| usize::from(if is_true { jt } else { jf });
        next += 1;
        match u32::from(code) {
            BPF_RET => return Some(k),
            code if code == BPF_LD | BPF_ABS => {
                // The offsets are those of `struct seccomp_data`. The instruction's address is not known.
                value = match k {
                    0 => number as u32,
                    4 => ARCHITECTURE,
                    _ => (arguments.get(k.checked_sub(16)? as usize / 8)? >> (k % 8 * 8)) as u32,
                };
            }
            code if code == BPF_ALU | BPF_AND => value &= k,
            code if code == BPF_JMP | BPF_JA => next += k as usize,
            code if code == BPF_JMP | BPF_JEQ => next += jump(value == k),
            code if code == BPF_JMP | BPF_JGT => next += jump(value > k),
            code if code == BPF_JMP | BPF_JGE => next += jump(value >= k),
            code if code == BPF_JMP | BPF_JSET => next += jump(value & k != 0),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_followed_by_number_and_argument_and_what_is_not_understood_is_fatal() {
        let rule = |code, k, jt, jf| sock_filter { code, jt, jf, k };
        let filter = [
            rule(0x20, 0, 0, 0),
            rule(0x15, 7, 0, 3),
            // The high half of the second argument.
            rule(0x20, 28, 0, 0),
            rule(0x45, 1, 2, 0),
            rule(0x06, libc::SECCOMP_RET_ALLOW, 0, 0),
            rule(0x06, libc::SECCOMP_RET_KILL_PROCESS, 0, 0),
            rule(0x06, libc::SECCOMP_RET_ERRNO | 1, 0, 0),
        ];
        let of = |number, second| outcome(&filter, number, [0, second, 0, 0, 0, 0]);
        assert_eq!(
            [of(7, 1), of(7, 1 << 32), of(8, 0)],
            [Outcome::Allowed, Outcome::Refused, Outcome::Fatal]
        );
        for broken in [&filter[..4], &[rule(0x20, 8, 0, 0), filter[4]], &[rule(0x87, 0, 0, 0), filter[4]]] {
            assert_eq!(outcome(broken, 7, [0; 6]), Outcome::Fatal);
        }
    }
}
