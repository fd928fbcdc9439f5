//! Writes estimates as a dump, with counts that every reader scales back to those estimates.

use std::io::Write;

use hashbrown::HashMap;

use super::heading::{MAGIC, MAPS_HEADING};
use crate::profile::sampling::{chance, scale};
use crate::profile::{Profile, THREAD_LABEL};

/// Sampled objects, and their bytes.
type Counts = (u64, u64);

const NONE: Counts = (0, 0);
/// About what an address takes, and the lines below a stack.
const BYTES_PER_FRAME: usize = 15;
const BYTES_PER_STACK: usize = 64;
/// The trailer would otherwise double the buffer.
const TRAILER_BYTES: usize = 16 << 10;

/// `heap` has addresses, and the live heap's metrics or the whole heap's. `maps` is the text of /proc/PID/maps.
pub(crate) fn write(heap: &Profile, maps: &[u8]) -> Vec<u8> {
    let interval = heap.period.as_ref().map_or(1, |period| period.value.max(1) as u64);
    // Live objects and bytes, then those ever allocated.
    let metrics =
        ["inuse_objects", "inuse_space", "alloc_objects", "alloc_space"].map(|name| heap.metric_index(name));
    let estimates =
        |values: &[i64]| metrics.map(|metric| metric.map_or(0, |index| values[index].max(0) as u64));

    let (mut total, mut threads, mut thread_ids) = ([0; 4], Vec::new(), HashMap::new());
    for sample in heap.samples.iter() {
        let name = sample.label(THREAD_LABEL).unwrap_or_default();
        let id = *thread_ids.entry(name).or_insert_with(|| {
            threads.push((name, [0_u64; 4]));
            threads.len() - 1
        });
        for sums in [&mut total, &mut threads[id].1] {
            sums.iter_mut()
                .zip(estimates(sample.values))
                .for_each(|(sum, value)| *sum = sum.saturating_add(value));
        }
    }

    let stacks = heap.samples.iter().map(|sample| BYTES_PER_STACK + BYTES_PER_FRAME * sample.stack.len());
    let mut dump = Vec::with_capacity(stacks.sum::<usize>() + maps.len() + TRAILER_BYTES);
    let summary = |[objects, bytes, all_objects, all_bytes]: [u64; 4]| {
        text(nearest(objects, bytes, interval), nearest(all_objects, all_bytes, interval))
    };
    dump.extend(MAGIC);
    let _ = writeln!(dump, "{interval}\n  t*: {}", summary(total));
    for (id, (name, sums)) in threads.iter().enumerate() {
        let line = format!("  t{id}: {} {}", summary(*sums), name.replace(char::is_control, " "));
        let _ = writeln!(dump, "{}", line.trim_end());
    }
    for sample in heap.samples.iter() {
        let [objects, bytes, all_objects, all_bytes] = estimates(sample.values);
        let thread = thread_ids.get(sample.label(THREAD_LABEL).unwrap_or_default()).unwrap_or(&0);
        let records =
            exact(objects, bytes, interval).into_iter().zip(exact(all_objects, all_bytes, interval));
        for (live, ever) in records.filter(|record| *record != (NONE, NONE)) {
            dump.push(b'@');
            for &id in sample.stack {
                let _ = write!(dump, " {:#x}", heap.location(id).address.0.wrapping_add(1));
            }
            // jeprof would add the counts of an empty stack to the one before.
            let (placeholder, counts) = (if sample.stack.is_empty() { " 0x1" } else { "" }, text(live, ever));
            let _ = writeln!(dump, "{placeholder}\n  t*: {counts}\n  t{thread}: {counts}");
        }
    }
    dump.extend([b"\n", MAPS_HEADING, b"\n"].concat());
    dump.extend_from_slice(maps);
    dump
}

fn text(live: Counts, ever: Counts) -> String {
    format!("{}: {} [{}: {}]", live.0, live.1, ever.0, ever.1)
}

/// Readers take all of a record's blocks to be of one size, and its count is a whole number. So blocks of mixed
/// sizes may need two records: one for nearly all of the objects, and one large block for the rest of the bytes.
fn exact(objects: u64, bytes: u64, interval: u64) -> [Counts; 2] {
    let scaled = |(count, size): Counts| scale(count, size, interval);
    // Bytes matter more.
    let error = |records: &[Counts; 2]| {
        let [a, b] = records.map(scaled);
        let off = |sum: i64, wanted: u64| (sum as u64).abs_diff(wanted) as f64 / wanted.max(1) as f64;
        off(a.0.saturating_add(b.0), objects) + 100.0 * off(a.1.saturating_add(b.1), bytes)
    };
    let mut best = [nearest(objects, bytes, interval), NONE];
    if error(&best) < 0.01 {
        return best;
    }
    let count = ((objects as f64 * chance(bytes as f64 / objects.max(1) as f64, interval)) as u64).max(1);
    let mut consider = |records| best = std::cmp::min_by(best, records, |a, b| error(a).total_cmp(&error(b)));
    for count in [count, count + 1] {
        consider([with_bytes(count, bytes, interval), NONE]);
    }
    // The large block stands for a few objects too. The first round finds out how many.
    let mut large = NONE;
    for _ in 0..2 {
        let (samples, others) =
            ((count - 1) as f64, objects.saturating_sub(scaled(large).0 as u64).max(count));
        let mean_size = -(interval as f64) * (-samples / others as f64).ln_1p();
        let small = (count - 1, (samples * mean_size).round() as u64);
        large = with_bytes(1, bytes.saturating_sub(scaled(small).1 as u64), interval);
        consider([small, large]);
    }
    best
}

/// What the samples were, if the blocks are all of one size.
fn nearest(objects: u64, bytes: u64, interval: u64) -> Counts {
    if bytes == 0 {
        return NONE;
    }
    let size = bytes as f64 / objects.max(1) as f64;
    let count = (objects as f64 * chance(size, interval)).round().max(1.0);
    (count as u64, (count * size).round().max(1.0) as u64)
}

/// `count` samples that stand for `bytes`, or as few bytes as they can.
fn with_bytes(count: u64, bytes: u64, interval: u64) -> Counts {
    let (mut low, mut high) = (1, bytes);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if (scale(count, middle, interval).1 as u64) < bytes {
            (middle + 1, high)
        } else {
            (low, middle)
        };
    }
    (count, low)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::heap_v2::read_lines;
    use crate::format::lines::Lines;
    use crate::profile::{AddressBook, Label, Metric, Period};

    #[test]
    fn any_mix_of_samples_reads_back_with_its_stack_thread_bytes_and_objects() {
        let mut random = fastrand::Rng::with_seed(4);
        for interval in [1, 4096, 1 << 19, 1 << 26] {
            let mut heap =
                Profile { period: Some(Period::bytes(interval)), ..Profile::new(Metric::live_heap()) };
            let mut book = AddressBook::default();
            for address in 0x1000..0x1400 {
                let (mut objects, mut bytes) = (0.0, 0.0);
                for _ in 0..random.u8(1..4) {
                    let size = f64::from(random.u32(4..8) << random.u8(1..24));
                    let weight = f64::from(random.u8(1..4).pow(3)) / chance(size, interval);
                    (objects, bytes) = (objects + weight, bytes + weight * size);
                }
                let (stack, thread) = ([book.caller(&mut heap, address)], format!("pool\n{}", address % 3));
                let values = [objects, bytes].map(|value| value.round() as i64);
                heap.samples.add(&stack, &[Label::new(THREAD_LABEL, &thread)], &values);
            }
            let dump = write(&heap, b"1000-2000 r-xp 00000000 fe:00 7 /bin/app\n");
            let read = read_lines(&mut Lines::new(&dump[..]), true).unwrap();
            assert_eq!((read.samples.len(), &read.notes[..]), (heap.samples.len(), &[][..]));
            for (ours, theirs) in heap.samples.iter().zip(read.samples.iter()) {
                assert_eq!(heap.location(ours.stack[0]).address, read.location(theirs.stack[0]).address);
                assert_eq!(ours.labels[0].value.replace('\n', " "), &*theirs.labels[0].value);
                let error = |metric: usize| (ours.values[metric] - theirs.values[metric]).abs();
                let is_close = error(0) <= 1 + ours.values[0] / 10 && error(1) <= 2 + ours.values[1] / 1000;
                assert!(is_close, "{interval}: {:?} became {:?}", ours.values, theirs.values);
            }
        }
    }
}
