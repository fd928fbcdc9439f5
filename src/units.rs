//! Sizes and times, read as people type them and written as they read them.

use std::time::Duration;

use crate::error::{Error, Result};

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

/// Reads `4096`, `512Mi`, `512MiB` or `1.5g`. Every unit is a power of 1024, as in Docker.
pub(crate) fn parse_size(text: &str) -> Result<u64> {
    let read = || {
        let (number, unit) = split_number(text.trim())?;
        let unit = unit.to_ascii_lowercase();
        let power = match unit.strip_suffix('b').unwrap_or(&unit) {
            "" => 0,
            "k" | "ki" => 1,
            "m" | "mi" => 2,
            "g" | "gi" => 3,
            "t" | "ti" => 4,
            _ => return None,
        };
        let bytes = number * 1024_f64.powi(power);
        (bytes < i64::MAX as f64).then_some(bytes.round() as u64)
    };
    read().ok_or_else(|| {
        Error::invalid_option(format!("{text:?} is not a size"))
            .with_fix("write it like 4096, 512MiB or 1.5g")
    })
}

/// Reads `90` (seconds), `250ms`, `5m` or `1h30m`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration> {
    const MAX_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;
    let read = || {
        let mut rest = text.trim();
        let mut seconds = 0.0;
        loop {
            let (number, tail) = split_number(rest)?;
            let unit_end = tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len());
            let (unit, tail) = tail.split_at(unit_end);
            seconds += number
                * match unit.to_ascii_lowercase().as_str() {
                    "" if rest == text.trim() && tail.is_empty() => 1.0,
                    "ms" => 0.001,
                    "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                    "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                    "h" | "hour" | "hours" => 3_600.0,
                    "d" | "day" | "days" => 86_400.0,
                    _ => return None,
                };
            rest = tail.trim_start();
            if rest.is_empty() {
                return (seconds < MAX_SECONDS).then(|| Duration::from_secs_f64(seconds));
            }
        }
    };
    read().ok_or_else(|| {
        Error::invalid_option(format!("{text:?} is not a time"))
            .with_fix("write it like 90, 30s, 5m or 1h30m")
    })
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, rest) = text.split_at(end);
    Some((number.parse().ok()?, rest.trim_start()))
}

/// `512 B`, `1.5 KiB`, `-12.3 MiB`.
pub(crate) fn format_bytes(bytes: impl Into<i128>) -> String {
    let bytes: i128 = bytes.into();
    if bytes.abs() < 1024 {
        return format!("{bytes} B");
    }
    let mut scaled = bytes as f64 / 1024.0;
    for unit in ["KiB", "MiB"] {
        if scaled.abs() < 1023.95 {
            return format!("{scaled:.1} {unit}");
        }
        scaled /= 1024.0;
    }
    if scaled.abs() < 1023.995 { format!("{scaled:.2} GiB") } else { format!("{:.2} TiB", scaled / 1024.0) }
}

/// `1,234,567`.
pub(crate) fn format_count(count: impl Into<i128>) -> String {
    let count: i128 = count.into();
    let digits = count.unsigned_abs().to_string();
    let mut text = String::from(if count < 0 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `250 ms`, `9.07 s`, `5 min 30 s`, `3 h 5 min`, `2 d 4 h`.
pub(crate) fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |major: u64, major_unit: &str, minor: u64, minor_unit: &str| match minor {
        0 => format!("{major} {major_unit}"),
        _ => format!("{major} {major_unit} {minor} {minor_unit}"),
    };
    match seconds {
        0 if (1..1000).contains(&duration.as_micros()) => format!("{} µs", duration.as_micros()),
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{} s", (duration.as_secs_f64() * 100.0).round() / 100.0),
        60..3_600 => pair(seconds / 60, "min", seconds % 60, "s"),
        3_600..86_400 => pair(seconds / 3_600, "h", seconds % 3_600 / 60, "min"),
        _ => pair(seconds / 86_400, "d", seconds % 86_400 / 3_600, "h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_typed() {
        for text in ["512Mi", "512MiB", "512m", "512 MB", "0.5g", " 536870912 "] {
            assert_eq!(parse_size(text).unwrap(), 512 * MIB, "{text}");
        }
        for text in ["", "MiB", "-1", "1,5g", "12 parsecs", "1e9", "99999999999t"] {
            assert!(parse_size(text).unwrap_err().to_string().contains("512MiB"), "{text}");
        }
    }

    #[test]
    fn times_read_as_typed() {
        for text in ["90", "90s", "1.5m", "1m30s", "1 min 30 s", "90000ms"] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(90), "{text}");
        }
        for text in ["", "s", "-5", "1m30", "1 2", "5 years", "99999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn values_are_written_in_their_nearest_unit() {
        assert_eq!(format_bytes(1023), "1023 B");
        assert_eq!(format_bytes(MIB - 1), "1.0 MiB");
        assert_eq!(format_bytes(-3 * GIB as i64 / 2), "-1.50 GiB");
        assert_eq!(format_count(-1_234_567), "-1,234,567");
        assert_eq!(format_duration(Duration::from_millis(9_070)), "9.07 s");
        assert_eq!(format_duration(Duration::from_secs(3_900)), "1 h 5 min");
    }
}
