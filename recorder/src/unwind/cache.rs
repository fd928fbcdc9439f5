//! Remembers rules for all threads, without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::modules::Module;
use super::rule::Rule;

const SETS: usize = 1 << 13;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Two entries a set. An entry is a rule, and a seal made of the rule and its key: halves from two
/// different writes do not match.
static ENTRIES: [[[AtomicU64; 2]; 2]; SETS] =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; 2] }; SETS];

/// Still packed.
#[inline(always)]
pub(super) fn rule_at(pc: u64, module: &Module) -> u64 {
    // The module is part of the key, since a library may take the place of one that was unloaded.
    let key = pc ^ module.identity;
    let set = &ENTRIES[(pc ^ pc >> 13) as usize % SETS];
    for [rule, seal] in set {
        let rule = rule.load(Relaxed);
        if seal.load(Relaxed) == key ^ rule.wrapping_mul(ODD) {
            return rule;
        }
    }
    read_into(set, key, pc, module)
}

#[cold]
fn read_into([newer, older]: &[[AtomicU64; 2]; 2], key: u64, pc: u64, module: &Module) -> u64 {
    let rule = Rule::read(pc, module).pack();
    for (half, value) in [rule, key ^ rule.wrapping_mul(ODD)].into_iter().enumerate() {
        older[half].store(newer[half].swap(value, Relaxed), Relaxed);
    }
    rule
}
