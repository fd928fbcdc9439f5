//! Dates in UTC, to the second.

use std::fmt;
use std::time::SystemTime;

/// Displayed as `2026-03-01 14:05:09 UTC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Utc(u64);

const DAY: u64 = 86_400;
/// The last second of the year 9999.
const MAX_SECONDS: u64 = 253_402_300_799;

pub(crate) fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

impl Utc {
    pub(crate) fn of(time: SystemTime) -> Self {
        Self::of_seconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
    }

    pub(crate) fn of_seconds(unix_time: u64) -> Self {
        Self(unix_time.min(MAX_SECONDS))
    }

    pub(crate) fn of_unix(seconds: f64) -> Self {
        Self((seconds as u64).min(MAX_SECONDS))
    }

    /// Unix time.
    pub(crate) fn seconds(self) -> u64 {
        self.0
    }

    /// `20260301T140509Z`, for file names.
    pub(crate) fn compact(self) -> String {
        let [year, month, day, hour, minute, second] = self.fields();
        format!("{year}{month:02}{day:02}T{hour:02}{minute:02}{second:02}Z")
    }

    pub(crate) fn parse_compact(text: &str) -> Option<Self> {
        let number = |from: usize, to: usize| text.get(from..to)?.parse::<u64>().ok();
        let (year, month, day) =
            (number(0, 4)?, number(4, 6)?.checked_sub(1)?, number(6, 8)?.checked_sub(1)?);
        let days = (1970..year)
            .flat_map(days_in_each_month)
            .chain(days_in_each_month(year).into_iter().take(month as usize))
            .sum::<u64>();
        let time = Self((days + day) * DAY + number(9, 11)? * 3_600 + number(11, 13)? * 60 + number(13, 15)?);
        (time.compact() == text).then_some(time)
    }

    fn fields(self) -> [u64; 6] {
        let (mut year, mut month, mut day) = (1970, 0, self.0 / DAY);
        while let Some(rest) = day.checked_sub(days_in_each_month(year)[month]) {
            (year, month, day) = (year + u64::from(month == 11), (month + 1) % 12, rest);
        }
        [year, month as u64 + 1, day + 1, self.0 / 3_600 % 24, self.0 / 60 % 60, self.0 % 60]
    }
}

fn days_in_each_month(year: u64) -> [u64; 12] {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
}

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [year, month, day, hour, minute, second] = self.fields();
        write!(f, "{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02} UTC")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_follow_the_calendar_and_read_back() {
        for (seconds, date) in [
            (0, "1970-01-01 00:00:00 UTC"),
            (1_709_251_199, "2024-02-29 23:59:59 UTC"),
            (1_735_689_599, "2024-12-31 23:59:59 UTC"),
            (MAX_SECONDS, "9999-12-31 23:59:59 UTC"),
        ] {
            assert_eq!(Utc(seconds).to_string(), date);
            assert_eq!(Utc::parse_compact(&Utc(seconds).compact()), Some(Utc(seconds)));
        }
        for text in ["20250229T000000Z", "20251301T000000Z", "19690101T000000Z", "20250101T000000", "é"] {
            assert_eq!(Utc::parse_compact(text), None, "{text}");
        }
    }
}
