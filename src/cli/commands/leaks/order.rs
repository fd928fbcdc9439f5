//! Finds the order in which dumps were taken, and their times. Copying a file changes its date, so dates
//! are trusted last.

use std::path::PathBuf;
use std::time::SystemTime;

use super::file_names;
use super::file_names::SeriesPosition;
use crate::analysis::leaks::{MIN_POINTS, Unit};

/// Dates that are usually closer than this many seconds tell of a copy, not of the process.
const MIN_GAP: f64 = 0.5;

/// What is known of when one dump was taken.
pub(super) struct Stamp {
    pub(super) path: PathBuf,
    /// From its name.
    pub(super) place: Option<SeriesPosition>,
    /// From inside the file.
    pub(super) taken: Option<SystemTime>,
    pub(super) modified: Option<SystemTime>,
}

impl Stamp {
    /// The path's text and its numbers, apart. Extensions of compression are left out.
    fn pattern_and_numbers(&self) -> (String, Vec<u128>) {
        file_names::pattern_and_numbers(self.path.to_string_lossy().trim_end_matches(".gz"))
    }
}

/// Oldest first. Gives a note if the order is in doubt.
pub(super) fn sort<T>(dumps: &mut [T], stamp: impl Fn(&T) -> &Stamp) -> Option<String> {
    dumps.sort_by_cached_key(|dump| stamp(dump).pattern_and_numbers());
    let all = |holds: &dyn Fn(&Stamp) -> bool| dumps.iter().map(&stamp).all(holds);
    let pattern = stamp(dumps.first()?).pattern_and_numbers().0;
    let mut dates: Vec<_> = dumps.iter().map(|dump| stamp(dump).modified).collect();
    let dates_agree = dates.is_sorted();
    dates.sort();
    let dates_are_apart = seconds(&dates).is_some();

    if all(&|stamp| stamp.taken.is_some()) {
        dumps.sort_by_key(|dump| stamp(dump).taken);
    } else if all(&|stamp| stamp.place.is_some()) {
        dumps.sort_by_key(|dump| stamp(dump).place);
    } else if all(&|stamp| stamp.pattern_and_numbers().0 == pattern) {
        let doubt = "The files' dates disagree with the numbers in their names; the numbers are followed.";
        return (dates_are_apart && !dates_agree).then(|| doubt.to_owned());
    } else {
        dumps.sort_by_key(|dump| stamp(dump).modified);
        let doubt = "The files' dates are nearly equal, so their order may be wrong; number their names.";
        return (!dates_are_apart).then(|| doubt.to_owned());
    }
    None
}

/// Rising times for sorted dumps: seconds if those are known, and otherwise their places.
pub(super) fn times(stamps: &[&Stamp]) -> (Unit, Vec<f64>) {
    let has_own_times = stamps.iter().all(|stamp| stamp.taken.is_some());
    let dates: Vec<_> =
        stamps.iter().map(|stamp| if has_own_times { stamp.taken } else { stamp.modified }).collect();
    // With too few, the answer is how many more to take, not how long to wait.
    match seconds(&dates).filter(|_| stamps.len() >= MIN_POINTS) {
        Some(seconds) => (Unit::Seconds, seconds),
        None => (Unit::Dumps, (0..stamps.len()).map(|place| place as f64).collect()),
    }
}

/// `None` unless the dates are known, in order and mostly well apart.
fn seconds(dates: &[Option<SystemTime>]) -> Option<Vec<f64>> {
    let gap = |pair: &[Option<SystemTime>]| Some(pair[1]?.duration_since(pair[0]?).ok()?.as_secs_f64());
    let gaps: Vec<f64> = dates.windows(2).map(gap).collect::<Option<_>>()?;
    let ends = gaps.iter().scan(0.0, |time, gap| {
        *time += gap.max(0.001);
        Some(*time)
    });
    let wide = gaps.iter().filter(|gap| **gap >= MIN_GAP).count();
    (2 * wide > gaps.len()).then(|| [0.0].into_iter().chain(ends).collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(seconds: u64) -> Option<SystemTime> {
        Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
    }

    /// Sorts the reverse of `files`, which are names and dates, and expects them back. Says if it doubted.
    fn restore(files: &[(&str, u64)]) -> (Unit, bool) {
        let places = file_names::places(&files.iter().map(|file| (file.0.as_ref(), 0)).collect::<Vec<_>>());
        let stamp = |(&(name, date), place): (&(&str, u64), _)| Stamp {
            path: name.into(),
            place,
            taken: None,
            modified: at(date),
        };
        let mut stamps: Vec<Stamp> = files.iter().zip(places).rev().map(stamp).collect();
        let doubt = sort(&mut stamps, |stamp| stamp);
        let names: Vec<_> = stamps.iter().map(|stamp| stamp.path.to_str().unwrap()).collect();
        assert_eq!(names, files.iter().map(|file| file.0).collect::<Vec<_>>());
        (times(&stamps.iter().collect::<Vec<_>>()).0, doubt.is_some())
    }

    #[test]
    fn jemallocs_serial_numbers_outrank_dates() {
        let names =
            ["j.7.2.m0.heap", "j.7.9.i8.heap.gz", "j.7.10.u0.heap", "j.7.11.i9.heap", "j.7.100.f.heap"];
        assert_eq!(restore(&names.map(|name| (name, 5))), (Unit::Dumps, false));
        assert_eq!(
            restore(&names.into_iter().zip([9, 7, 5, 3, 1]).collect::<Vec<_>>()),
            (Unit::Dumps, false)
        );
        assert_eq!(
            restore(&names.into_iter().zip([1, 3, 5, 7, 7]).collect::<Vec<_>>()),
            (Unit::Seconds, false)
        );
    }

    #[test]
    fn numbered_names_are_followed_and_others_go_by_date() {
        assert_eq!(
            restore(&[("h1", 10), ("h2", 40), ("h3", 50), ("h10", 20), ("h11", 30)]),
            (Unit::Dumps, true)
        );
        assert_eq!(
            restore(&[("one", 1), ("two", 2), ("three", 3), ("four", 4), ("five", 5)]),
            (Unit::Seconds, false)
        );
        assert_eq!(restore(&[("a", 1), ("b", 1), ("c", 1)]), (Unit::Dumps, true));
    }

    #[test]
    fn a_time_inside_the_file_outranks_everything() {
        let stamp = |nth: u64| Stamp {
            path: format!("h{}", 9 - nth).into(),
            place: None,
            taken: at(60 * nth),
            modified: at(0),
        };
        let mut stamps = [3, 0, 4, 1, 2].map(stamp);
        assert_eq!(sort(&mut stamps, |stamp| stamp), None);
        assert_eq!(times(&stamps.each_ref()), (Unit::Seconds, vec![0.0, 60.0, 120.0, 180.0, 240.0]));
    }
}
