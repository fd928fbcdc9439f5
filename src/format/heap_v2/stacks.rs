//! The body of a dump: its heading counts, then each stack with its counts.

use hashbrown::HashMap;

use crate::error::Result;
use crate::format::hex::split_hex;
use crate::format::limits;
use crate::profile::{
    AddressBook, Label, LocationId, Metric, Note, NoteKind, Period, Profile, THREAD_LABEL, sampling,
};

/// Live objects and bytes, then those ever allocated, as sampled.
type Counts = [u64; 4];
/// Scaled up, in the order of [`Metric::whole_heap`].
type Values = [i64; 4];

pub(super) struct Stacks {
    profile: Profile,
    interval: u64,
    addresses: AddressBook,
    state: State,
    /// The whole heap's counts, and what the stacks so far add up to.
    header_counts: Option<Counts>,
    seen_bytes: u64,
    stack: Vec<LocationId>,
    /// Present when stacks are split by thread.
    thread_names: Option<HashMap<String, String>>,
    threads: Vec<(Label, Values)>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Heading,
    AfterAddresses,
    AfterCounts(Values),
}

impl Stacks {
    pub(super) fn new(interval: u64, by_thread: bool) -> Self {
        Self {
            profile: Profile::new(Metric::live_heap()),
            interval,
            addresses: AddressBook::default(),
            state: State::Heading,
            header_counts: None,
            seen_bytes: 0,
            stack: Vec::new(),
            thread_names: by_thread.then(HashMap::new),
            threads: Vec::new(),
        }
    }

    pub(super) fn awaits_counts(&self) -> bool {
        self.state == State::AfterAddresses
    }

    /// Returns whether the line is valid here. Lines that other builds of jemalloc add are skipped.
    pub(super) fn read_line(&mut self, line: &[u8]) -> Result<bool> {
        match line {
            [b'@', addresses @ ..] if !self.awaits_counts() => {
                self.add_sample();
                self.stack.clear();
                self.state = State::AfterAddresses;
                self.read_addresses(addresses)
            }
            // Mail and tickets wrap long lines.
            [b'0', b'x', ..] if self.awaits_counts() => self.read_addresses(line),
            [b'@', ..] => Ok(false),
            [b't', b'*', b':', counts @ ..] => Ok(self.read_counts(counts).is_some()),
            [b't', b'0'..=b'9', ..] => {
                self.read_thread_counts(line);
                limits::check_entries(self.threads.len()).map(|()| true)
            }
            _ => Ok(true),
        }
    }

    fn read_addresses(&mut self, mut text: &[u8]) -> Result<bool> {
        while let rest @ [_, ..] = text.trim_ascii_start() {
            let Some((address, rest)) = split_hex(rest) else { return Ok(false) };
            self.stack.push(self.addresses.caller(&mut self.profile, address));
            text = rest;
        }
        limits::check_depth(self.stack.len())?;
        limits::check_entries(self.profile.locations.len().max(self.profile.samples.len()))?;
        Ok(true)
    }

    fn read_counts(&mut self, text: &[u8]) -> Option<()> {
        let (counts, _) = parse_counts(text)?;
        match self.state {
            State::Heading if self.header_counts.is_none() => {
                // Only a dump taken with `prof_accum` counts what was ever allocated.
                if counts[2] > 0 {
                    self.profile = Profile::new(Metric::whole_heap());
                }
                self.header_counts = Some(counts);
            }
            State::AfterAddresses => {
                self.seen_bytes = self.seen_bytes.saturating_add(counts[1]);
                self.state = State::AfterCounts(self.scale(counts));
            }
            _ => return None,
        }
        Some(())
    }

    fn read_thread_counts(&mut self, line: &[u8]) -> Option<()> {
        self.thread_names.as_ref()?;
        let (id, text) = line.split_at(memchr::memchr(b':', line)?);
        let (id, (counts, name)) = (String::from_utf8_lossy(id), parse_counts(text)?);
        let values = self.scale(counts);
        let names = self.thread_names.as_mut()?;
        if self.state != State::Heading {
            self.threads.push((Label::new(THREAD_LABEL, names.get(&*id).map_or(&id, |name| name)), values));
        } else if !name.is_empty() {
            names.insert(id.into_owned(), String::from_utf8_lossy(name).into_owned());
        }
        Some(())
    }

    /// Done before stacks merge, because the chance of a sample depends on the block size.
    fn scale(&self, [objects, bytes, all_objects, all_bytes]: Counts) -> Values {
        let live = sampling::scale(objects, bytes, self.interval);
        let ever = sampling::scale(all_objects, all_bytes, self.interval);
        [ever.0, ever.1, live.0, live.1]
    }

    fn add_sample(&mut self) {
        let State::AfterCounts(mut left) = self.state else { return };
        let first_metric = left.len() - self.profile.metrics.len();
        let mut add = |labels: &[Label], values: Values| {
            if values[first_metric..].iter().any(|value| *value != 0) {
                self.profile.samples.add(&self.stack, labels, &values[first_metric..]);
            }
        };
        // Threads' own estimates need not add up to the stack's, so they only set the proportions.
        let mut weights: [i128; 4] =
            std::array::from_fn(|metric| self.threads.iter().map(|(_, own)| i128::from(own[metric])).sum());
        for (label, own) in self.threads.drain(..) {
            let share = std::array::from_fn(|metric| {
                let share =
                    (i128::from(left[metric]) * i128::from(own[metric]) / weights[metric].max(1)) as i64;
                weights[metric] -= i128::from(own[metric]);
                left[metric] -= share;
                share
            });
            add(&[label], share);
        }
        add(&[], left);
    }

    /// The note for a body that ends here, if something is missing.
    pub(super) fn truncation_note(&mut self, is_cut: bool, has_maps: bool) -> Option<Note> {
        if has_maps {
            return is_cut
                .then(|| Note::new(NoteKind::LostStacks, "The last stack has no counts, and is left out."));
        }
        let is_cut = is_cut || self.awaits_counts();
        if !is_cut && self.header_counts.is_some_and(|header_counts| header_counts[1] == self.seen_bytes) {
            return (!self.profile.locations.is_empty()).then(|| {
                "The dump has no MAPPED_LIBRARIES section, so names can come only from --binary.".into()
            });
        }
        self.add_sample();
        self.state = State::Heading;
        // jemalloc writes the heading so that it scales up to about the sum of the scaled stacks.
        let header_bytes = self.header_counts.map_or(0, |header_counts| self.scale(header_counts)[3]);
        let share = self.profile.total(self.profile.metrics.len() - 1) as f64 / header_bytes as f64;
        let loss = if share < 0.95 {
            format!("Its stacks hold about {:.0}% of the heap that its heading states", 100.0 * share)
        } else {
            "Stacks may be missing".to_owned()
        };
        let text = format!(
            "The dump {} cut off: it ends before MAPPED_LIBRARIES. {loss}, and names can come only from \
             --binary. Take or copy it again.",
            if is_cut { "is" } else { "seems" }
        );
        Some(Note::new(NoteKind::LostStacks, text))
    }

    pub(super) fn finish(mut self) -> Profile {
        self.add_sample();
        Profile { period: Some(Period::bytes(self.interval)), ..self.profile }
    }
}

/// Reads `3: 192 [0: 0]`, and gives what follows it.
fn parse_counts(text: &[u8]) -> Option<(Counts, &[u8])> {
    let end = memchr::memchr(b']', text)?;
    let words = text[..end].split(|byte| b":[ \t".contains(byte)).filter(|word| !word.is_empty());
    let mut numbers = words.map(|word| std::str::from_utf8(word).ok()?.parse().ok());
    let counts = [numbers.next()??, numbers.next()??, numbers.next()??, numbers.next()??];
    numbers.next().is_none().then(|| (counts, text[end + 1..].trim_ascii()))
}
