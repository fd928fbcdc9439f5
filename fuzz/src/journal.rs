//! The agent's journal, which the profiled program can write anything into.

use std::alloc::alloc_zeroed;
use std::time::Duration;

use heaplens_recorder::journal::{Event, Journal, MAX_WORDS, Set};
use heaplens_recorder::replica::Replica;

use super::family::{Family, Layout};
use crate::profile::PROCESS_LABEL;
use crate::target::Scope;
use crate::target::records::cpu_tally::Tally;
use crate::target::records::ledger_view::LedgerView;

/// No PID has this bit, so no real process is looked at.
const MADE_UP: u32 = 1 << 31;
/// A slot has its state and its length before the event.
const SLOT_WORDS: usize = 2 + MAX_WORDS;

thread_local! {
    /// A family's own are never unmapped, so all runs share these.
    static REPLICAS: &'static [Replica; 2] = Box::leak(Box::default());
}

/// The input is the slots, each cut to its length.
pub fn journal(data: &[u8]) {
    let mut family = Family::new(MADE_UP, 0);
    [family.ledger, family.tracked.sites] = REPLICAS.with(|replicas| replicas.each_ref());
    family.ledger.clear();
    family.tracked.restart(4096);
    family.tallies.push(Tally::new(0, Duration::from_millis(10), PROCESS_LABEL));
    for pid in [MADE_UP, MADE_UP + 1] {
        family.expect(pid, Layout::new(pid, b"1000-2000 r-xp 00000000 fe:00 7 /no/such/app\n"));
    }
    filled(data).drain(|process, mut event| {
        match &mut event {
            Event::Started { pid, .. } | Event::Forked { pid, .. } => *pid |= MADE_UP,
            // Without a digest, the file would be opened.
            Event::Library { digest, .. } => *digest |= 1,
            _ => {}
        }
        family.apply(process, event);
    });

    let view = LedgerView { ledger: family.ledger.reader(), path_label: PROCESS_LABEL, interval: 4096 };
    view.profile(Scope::Whole, None, |_| {}).unwrap();
    view.dump(Scope::Whole, family.libraries.maps().as_bytes()).unwrap();
    view.peak(Some(0)).unwrap();
    view.profile(Scope::Live, Some(0), |_| {}).unwrap();
    family.heap_of_workers();
    let cpu = family.tallies.remove(0).finish(Duration::from_secs(1));
    assert!(cpu.samples.iter().all(|sample| sample.values[1] >= 0));
    family.sweep(family.workers().into_iter().map(|(id, _)| (id, None)).collect());
}

fn filled(data: &[u8]) -> Box<Journal> {
    // SAFETY: a journal is plain numbers, so all zeroes is one. A box may own what was allocated for its layout.
    let mut journal =
        unsafe { Box::from_raw(alloc_zeroed(std::alloc::Layout::new::<Journal>()).cast::<Journal>()) };
    // SAFETY: any other words are one too.
    let all: &mut [u64; size_of::<Journal>() / 8] = unsafe { &mut *(&raw mut *journal).cast() };
    let (head, slots) = all.split_at_mut(size_of::<Journal>() / 8 % SLOT_WORDS);
    // Every ticket has been given out.
    head.fill(u64::MAX);
    let mut words = data.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
    for slot in slots.chunks_mut(SLOT_WORDS) {
        let (Some(state), Some(length)) = (words.next(), words.next()) else { break };
        (slot[0], slot[1]) = (state, length);
        slot[2..].iter_mut().take(length as usize).zip(&mut words).for_each(|(cell, word)| *cell = word);
    }
    journal
}
