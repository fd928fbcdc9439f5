//! What each stack had at one time, to tell later what it has gained for certain.

use super::rows::{Amount, Row, Rows, Values};

/// One pair of metrics. The default is that of an empty heap.
#[derive(Default)]
pub(super) struct Tally {
    /// In the order of their keys.
    stacks: Box<[(u64, Amount)]>,
    pub(super) total: Amount,
    /// The most bytes that a stack which is not listed can have had.
    unlisted: i64,
}

impl Tally {
    pub(super) fn of_allocated(rows: &Rows) -> Self {
        Self::new(rows, |values| values.allocated, rows.most_hidden().0)
    }

    pub(super) fn of_live(rows: &Rows) -> Self {
        Self::new(rows, |values| values.live, rows.most_hidden().1)
    }

    fn new(rows: &Rows, pick: impl Fn(Values) -> Amount, unlisted: i64) -> Self {
        let stacks = rows.stacks.iter().map(|row| (row.key, pick(row.values)));
        let stacks = stacks.filter(|(_, amount)| *amount != Amount::ZERO).collect();
        Self { stacks, total: pick(rows.total), unlisted }
    }

    pub(super) fn size(&self) -> u64 {
        size_of_val(&*self.stacks) as u64
    }

    pub(super) fn get(&self, key: u64) -> Option<Amount> {
        self.stacks.binary_search_by_key(&key, |(key, _)| *key).ok().map(|index| self.stacks[index].1)
    }

    /// Gives each stack's change since this tally, when asked in the order of their keys. One that may have been
    /// hidden is credited only with what it cannot have had already.
    pub(super) fn changes(&self) -> impl FnMut(u64, Amount) -> Amount {
        let mut stacks = self.stacks.iter().peekable();
        move |key, now| {
            while stacks.next_if(|(own, _)| *own < key).is_some() {}
            let before = stacks.next_if(|(own, _)| *own == key);
            before.map_or_else(|| now.beyond(self.unlisted), |(_, before)| now.minus(*before))
        }
    }

    /// Replaces what each row and the total have ever allocated by what they have since this tally. The rows
    /// may add up to less than the total: the rest cannot be told apart.
    pub(super) fn subtract_from(&self, rows: &mut Rows) {
        rows.total.allocated = rows.total.allocated.minus(self.total).at_least_zero();
        let mut change = self.changes();
        for Row { key, values, .. } in &mut rows.stacks {
            // It falls when the stack was evicted and began again.
            values.allocated = change(*key, values.allocated).at_least_zero();
        }
        // More than the total is proof that some newcomers brought a past, and nothing says which.
        let sum = rows.stacks.iter().fold(Amount::ZERO, |sum, row| sum.plus(row.values.allocated));
        if sum.bytes > rows.total.allocated.bytes {
            let newcomers = rows.stacks.iter_mut().filter(|row| self.get(row.key).is_none());
            newcomers.for_each(|row| row.values.allocated = Amount::ZERO);
        }
    }
}
