//! The rows that scrapers are shown, each a counter that only grows by what its stack has allocated.

use std::cmp::Reverse;
use std::time::Duration;

use super::rows::{Amount, Row, Rows, Values};
use crate::profile::{Label, Location, ProcessAddress, Profile, REMAINDER};
use crate::units::format_bytes;

/// A number that makes a row new to a scraper, which would otherwise subtract what it saw of the stack before.
const ROUND_LABEL: &str = "round";
/// Other made-up frames have 0 or 1, and a scraper would add them to this one.
const REMAINDER_ADDRESS: ProcessAddress = ProcessAddress(2);
/// A row stays for this long after it grew, so that every scraper sees that growth.
const STAY_SECONDS: u32 = 300;
/// Alloy keeps every row that it ever saw. So once stacks come and go, small ones that hold nothing get new
/// rows at this pace, after a first tableful.
const SECONDS_PER_SMALL_ROW: f64 = 4.0;
/// Fewer samples than this may be chance, however large their share is.
const MIN_SAMPLES_OF_LARGE_ROW: i64 = 4;

/// What one profile may have.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) samples: usize,
    pub(crate) bytes: usize,
}

pub(super) struct Counters {
    /// In the order of their keys.
    shown: Box<[Counter]>,
    remainder: Amount,
    /// The round of the first scrape, which the remainder keeps.
    first_round: u32,
    /// For new rows. It goes up whenever a row leaves, so none comes back under the key that it had.
    pub(super) round: u32,
    /// How many rows fit in the limit on bytes, as far as is known.
    max_rows: usize,
    small_rows_allowed: f64,
    /// The age at the last scrape.
    age: Option<Duration>,
}

#[derive(Clone, Copy)]
struct Counter {
    key: u64,
    value: Amount,
    round: u32,
    /// An age, in seconds.
    stays_until: u32,
}

/// A stack that may be shown, with its counter as it would then be.
struct Candidate<'a> {
    row: &'a Row,
    counter: Counter,
    is_new: bool,
    claim: Claim,
    share: f32,
}

/// The weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Ordinary,
    GrewLately,
    Large,
}

impl Counters {
    pub(super) fn new(round: u32) -> Self {
        Self {
            shown: Box::default(),
            remainder: Amount::ZERO,
            first_round: round,
            round,
            max_rows: usize::MAX,
            small_rows_allowed: f64::INFINITY,
            age: None,
        }
    }

    /// `view` and `total` have what was allocated since the last call, and what is live; `ever` is the ledger's
    /// total. `write` gives a file and the size that counts against the limit.
    pub(super) fn advance<T>(
        &mut self,
        mut view: Profile,
        (total, ever): (Values, Amount),
        age: Duration,
        limits: Limits,
        mut write: impl FnMut(&Profile) -> (T, usize),
    ) -> T {
        let earned = age.saturating_sub(self.age.unwrap_or(age)).as_secs_f64() / SECONDS_PER_SMALL_ROW;
        self.small_rows_allowed = (self.small_rows_allowed + earned).min(limits.samples as f64);
        self.max_rows = self.max_rows.min(limits.samples.saturating_sub(1));

        let rows = Rows::of(&view);
        // A stack that is gone may be back already, from another library at the same addresses.
        let mut keys = rows.stacks.iter().map(|row| row.key);
        if !self.shown.iter().all(|counter| keys.any(|key| key == counter.key)) {
            self.round = self.round.wrapping_add(1);
        }
        let interval = view.period.as_ref().map_or(1, |period| period.value);
        let mut chosen = self.candidates(&rows, total, interval, age.as_secs() as u32);
        let (file, remainder) = loop {
            let is_full = chosen.len() > self.max_rows;
            let claimed = chosen.iter().filter(|one| one.claim > Claim::Ordinary).count();
            if is_full {
                // Some room stays free, so that a large newcomer need not push out a row that grew lately.
                keep_strongest(&mut chosen, claimed.clamp(self.max_rows - self.max_rows / 16, self.max_rows));
            }
            let rest = chosen.iter().fold(total, |rest, candidate| rest.minus(candidate.row.values));
            let remainder = Values { allocated: self.remainder.plus(rest.allocated.at_least_zero()), ..rest };
            let (file, size) = self.show(&mut view, &chosen, remainder, ever, &mut write);
            let fitting = (0.9 * chosen.len() as f64 * limits.bytes as f64 / size as f64) as usize;
            if size > limits.bytes && !chosen.is_empty() {
                self.max_rows = if claimed < chosen.len() { fitting.max(claimed) } else { fitting };
                continue;
            }
            if is_full {
                self.max_rows = fitting.max(self.max_rows).max(1);
            }
            break (file, remainder);
        };

        self.small_rows_allowed -= chosen.iter().filter(|one| self.is_rationed(one)).count() as f64;
        if chosen.iter().filter(|candidate| !candidate.is_new).count() < self.shown.len() {
            self.round = self.round.wrapping_add(1);
        }
        self.shown = chosen.iter().map(|candidate| candidate.counter).collect();
        self.shown.sort_unstable_by_key(|counter| counter.key);
        (self.remainder, self.age) = (remainder.allocated, Some(age));
        file
    }

    fn candidates<'a>(&self, rows: &'a Rows, total: Values, interval: i64, now: u32) -> Vec<Candidate<'a>> {
        // At most half of the rows can have this share of one metric or the other.
        let large_share = 4.0 / self.max_rows as f32;
        let mut shown = self.shown.iter().peekable();
        let mut candidates = Vec::with_capacity(rows.stacks.len());
        for row in &rows.stacks {
            while shown.next_if(|counter| counter.key < row.key).is_some() {}
            let known = shown.next_if(|counter| counter.key == row.key).copied();
            if known.is_none() && row.values.is_zero() {
                continue;
            }
            let new = Counter { key: row.key, value: Amount::ZERO, round: self.round, stays_until: 0 };
            let (mut counter, Values { allocated, live }) = (known.unwrap_or(new), row.values);
            counter.value = counter.value.plus(allocated);
            // Nobody subtracts from before the first scrape.
            if allocated != Amount::ZERO && self.age.is_some() {
                counter.stays_until = now.saturating_add(STAY_SECONDS);
            }
            let shares = [(allocated.bytes, total.allocated.bytes), (live.bytes, total.live.bytes)]
                .map(|(bytes, all)| (bytes, bytes as f32 / all.max(1) as f32));
            let is_large = |&(bytes, share): &(i64, f32)| {
                share >= large_share && bytes / MIN_SAMPLES_OF_LARGE_ROW >= interval
            };
            let claim = match known {
                _ if shares.iter().any(is_large) => Claim::Large,
                Some(_) if counter.stays_until > now => Claim::GrewLately,
                _ => Claim::Ordinary,
            };
            // A row does not give way to one of about its own size.
            let share = shares[0].1.max(shares[1].1) * if known.is_some() { 2.0 } else { 1.0 };
            candidates.push(Candidate { row, counter, is_new: known.is_none(), claim, share });
        }

        let allowed = self.small_rows_allowed as usize;
        if candidates.iter().filter(|one| self.is_rationed(one)).count() > allowed {
            let mut small: Vec<_> = candidates.extract_if(.., |one| self.is_rationed(one)).collect();
            keep_strongest(&mut small, allowed);
            candidates.append(&mut small);
        }
        candidates
    }

    fn is_rationed(&self, candidate: &Candidate<'_>) -> bool {
        let is_small = candidate.claim != Claim::Large && candidate.row.values.live == Amount::ZERO;
        candidate.is_new && is_small && self.round != self.first_round
    }

    fn show<T>(
        &self,
        view: &mut Profile,
        chosen: &[Candidate<'_>],
        remainder: Values,
        ever: Amount,
        write: impl FnOnce(&Profile) -> T,
    ) -> T {
        let values =
            |one: &Candidate<'_>| Values { allocated: one.counter.value, ..one.row.values }.to_array();
        let sum = chosen.iter().fold(remainder.allocated, |sum, one| sum.plus(one.counter.value));
        let left_out = ever.minus(sum).bytes;
        // Below every cap, no copy is needed.
        if chosen.len() == view.samples.len() && self.round == 0 && remainder.is_zero() && left_out <= 0 {
            for one in chosen {
                view.samples.values_mut(one.row.sample).copy_from_slice(&values(one));
            }
            return write(view);
        }

        let mut shown = Profile { locations: view.locations.clone(), ..view.emptied() };
        let mut labels = Vec::new();
        let mut add = |shown: &mut Profile, stack: &[_], own: &[Label], round: u32, values: [i64; 4]| {
            labels.clear();
            labels.extend_from_slice(own);
            if round > 0 {
                labels.push(Label { unit: Some("".into()), ..Label::new(ROUND_LABEL, &round.to_string()) });
            }
            shown.samples.add(stack, &labels, &values);
        };
        for one in chosen {
            let sample = view.samples.get(one.row.sample);
            add(&mut shown, sample.stack, sample.labels, one.counter.round, values(one));
        }
        if !remainder.is_zero() {
            let id =
                shown.add_location(Location { address: REMAINDER_ADDRESS, ..Location::named(REMAINDER) });
            add(&mut shown, &[id], &[], self.first_round, remainder.to_array());
        }
        if self.age.is_some() && (left_out > 0 || remainder.allocated != Amount::ZERO) {
            shown.note(partial_counts_note(left_out));
        }
        write(&shown)
    }
}

fn keep_strongest(candidates: &mut Vec<Candidate<'_>>, limit: usize) {
    if candidates.len() > limit {
        // Floats that are not negative sort as their bits do.
        let strength =
            |one: &Candidate<'_>| Reverse((one.claim, one.share.to_bits(), one.counter.value.bytes));
        candidates.select_nth_unstable_by_key(limit, strength);
        candidates.truncate(limit);
    }
}

fn partial_counts_note(left_out: i64) -> String {
    let left_out = match left_out {
        ..=0 => String::new(),
        bytes => format!(", and leave out {} from rows that are gone", format_bytes(bytes)),
    };
    format!(
        "So that scrapers can subtract, alloc_space and alloc_objects count a stack only from when it got its \
         row{left_out}. /flamegraph?metric=alloc_space counts from the start."
    )
}
