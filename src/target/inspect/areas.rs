//! Cuts the writable memory into areas of one kind each.

use std::ops::Range;

use crate::scan::{HiddenRange, Root, RootKind};

/// In order, and apart.
pub(crate) struct Areas(Vec<Root>);

impl Areas {
    /// `writable` is in order, and apart.
    pub(crate) fn new(writable: &[HiddenRange]) -> Self {
        Self(writable.iter().map(|range| root(range.get(), RootKind::Other)).collect())
    }

    /// Changes kinds, and adds no memory. Where marks overlap, the one that starts first counts.
    pub(crate) fn mark(&mut self, marks: Vec<Root>) {
        self.replace(marks, |mark| mark.range.get(), |mark, range| Some(part(mark, range)));
    }

    pub(crate) fn remove(&mut self, ranges: Vec<HiddenRange>) {
        self.replace(ranges, |range| inner_words(range.get()), |_, _| None);
    }

    pub(crate) fn unknown(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().filter(|area| area.kind == RootKind::Other).map(|area| area.range.get())
    }

    pub(crate) fn into_roots(self) -> Vec<Root> {
        self.0
    }

    fn replace<T>(
        &mut self,
        mut covers: Vec<T>,
        range_of: impl Fn(&T) -> Range<u64>,
        replacement: impl Fn(&T, Range<u64>) -> Option<Root>,
    ) {
        covers.retain(|cover| !range_of(cover).is_empty());
        covers.sort_unstable_by_key(|cover| range_of(cover).start);
        let mut covers = covers.iter().peekable();
        for area in std::mem::take(&mut self.0) {
            let Range { mut start, end } = area.range.get();
            while start < end {
                while covers.next_if(|cover| range_of(cover).end <= start).is_some() {}
                let next = covers.peek().map(|&cover| (cover, range_of(cover)));
                let stop;
                if let Some((cover, range)) = next.as_ref().filter(|(_, range)| range.start <= start) {
                    stop = range.end.min(end);
                    self.0.extend(replacement(cover, start..stop));
                } else {
                    stop = next.map_or(end, |(_, range)| range.start.min(end));
                    self.0.push(part(&area, start..stop));
                }
                start = stop;
            }
        }
    }
}

/// Takes in the words that `range` only touches.
pub(crate) fn root(range: Range<u64>, kind: RootKind) -> Root {
    Root { range: HiddenRange::new(range.start & !7..range.end.saturating_add(7) & !7), kind }
}

pub(crate) fn inner_words(range: Range<u64>) -> Range<u64> {
    range.start.saturating_add(7) & !7..range.end & !7
}

fn part(whole: &Root, range: Range<u64>) -> Root {
    let mut kind = whole.kind.clone();
    if let RootKind::ThreadLocals { program_offset: Some(offset), .. } = &mut kind {
        *offset += range.start - whole.range.get().start;
    }
    Root { range: HiddenRange::new(range), kind }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn areas_agree_with_a_table_of_words() {
        let locals = |offset| RootKind::ThreadLocals { thread: "a".into(), program_offset: Some(offset) };
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut any_range = || {
                let start = random.u64(0..64) * 8;
                start..start + random.u64(0..16) * 8
            };
            let (writable, marked) = ([16..160, 160..200, 320..480], any_range());
            let removed = [any_range(), any_range(), any_range()];
            let mut areas = Areas::new(&writable.clone().map(HiddenRange::new));
            areas.mark(vec![root(marked.clone(), locals(0))]);
            areas.remove(removed.clone().map(HiddenRange::new).to_vec());

            let is_in = |ranges: &[Range<u64>], word| ranges.iter().any(|range| range.contains(&word));
            let kept = (0..640).step_by(8).filter(|&word| is_in(&writable, word) && !is_in(&removed, word));
            let kind =
                |word| if marked.contains(&word) { locals(word - marked.start) } else { RootKind::Other };
            let found = areas.0.iter().flat_map(|area| {
                area.range.get().step_by(8).map(|word| (word, part(area, word..word + 8).kind))
            });
            assert_eq!(Vec::from_iter(found), Vec::from_iter(kept.map(|word| (word, kind(word)))), "{seed}");
        }
    }
}
