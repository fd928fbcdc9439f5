//! Draws a report's conclusion, and puts it in words.

use super::leak_report::{Doubt, LeakReport, Suspect, Unit, Verdict};
use crate::analysis::breakdown::Pressure;
use crate::profile::{end_of_path, short_name};
use crate::units::format_bytes;

/// What noise can hide in a shorter history may come to gigabytes in a week.
const BRIEF_SECONDS: f64 = 3_600.0;

impl Suspect {
    pub(crate) fn headline(&self) -> String {
        if self.site.part.is_some() {
            return format!(
                "The growth is in {}: {}.",
                self.site.function.trim_matches(['[', ']']),
                self.format_rate()
            );
        }
        let source = if self.site.is_in_a_library() {
            " in a library".to_owned()
        } else {
            self.site
                .location
                .as_deref()
                .and_then(end_of_path)
                .map(|source| format!(" at {source}"))
                .unwrap_or_default()
        };
        let process =
            self.site.name_processes().map(|name| format!(", in process {name}")).unwrap_or_default();
        format!("{} is leaking {}{source}{process}.", short_name(&self.site.function), self.format_rate())
    }

    /// `1.0 MiB/s ± 12%`, in the shortest period in which it comes to a size worth reading.
    pub(crate) fn format_rate(&self) -> String {
        let rate = self.bytes_per_second.or(self.bytes_per_dump).unwrap_or(0.0);
        let (factor, period) = match self.bytes_per_second {
            None => (1.0, "dump"),
            Some(rate) if rate >= 256.0 * 1024.0 => (1.0, "s"),
            Some(rate) if rate >= 16.0 * 1024.0 => (60.0, "min"),
            Some(_) => (3_600.0, "h"),
        };
        // Four digits would claim more than the margin allows, so 1012.6 KiB reads 1.0 MiB.
        let bytes = rate * factor;
        let next_unit = 1024_f64.powf(bytes.log(1024.0).ceil());
        let bytes = if bytes >= 0.95 * next_unit { next_unit } else { bytes };
        format!("{}/{period} ± {:.0}%", format_bytes(bytes as i64), 100.0 * self.margin / rate)
    }
}

impl LeakReport {
    /// Turns `none` into `too-early`. A leak stays one, and so does an earlier doubt.
    pub(crate) fn withhold(&mut self, doubt: Doubt) {
        if self.suspects.is_empty() && self.wait.is_none() {
            (self.doubt, self.wait) = (Some(doubt.cause), Some(doubt.wait.ceil()));
            self.conclude();
        }
    }

    /// In bytes a second: that of all suspects or, if that is faster, of all memory.
    pub(crate) fn rate_towards_limit(&self) -> f64 {
        let rate: f64 = self.suspects.iter().filter_map(|suspect| suspect.bytes_per_second).sum();
        rate.max(self.total_rate.unwrap_or(0.0))
    }

    /// Adds the time left until `pressure`'s limit.
    pub(crate) fn add_time_to_limit(&mut self, pressure: Pressure) {
        let rate = self.rate_towards_limit();
        let headroom = pressure.headroom().filter(|_| rate > 0.0);
        (self.limit, self.seconds_to_limit) =
            (pressure.limit, headroom.map(|headroom| (headroom as f64 / rate).round()));
        self.conclude();
    }

    /// Sets the verdict and its summary from the rest.
    pub(crate) fn conclude(&mut self) {
        let history = self.describe_history();
        (self.verdict, self.summary) = match (self.wait, &self.suspects[..]) {
            (Some(wait), _) => {
                let next = match self.unit {
                    Unit::Seconds => format!("wait {}", self.unit.format(wait.ceil())),
                    Unit::Dumps => format!("take {wait} more"),
                };
                let doubt = self.doubt.as_ref().map(|doubt| format!("{doubt}; ")).unwrap_or_default();
                (Verdict::TooEarly, format!("Too early to tell from {history}: {doubt}{next}."))
            }
            (None, []) => (Verdict::None, format!("No leak in {history}: {}", self.describe_calm())),
            (None, [first, ..]) => (Verdict::Leak, format!("{} {}", first.headline(), self.details())),
        };
    }

    /// For a process that has ended, so that there is nothing to wait for.
    #[allow(dead_code, reason = "only the command outlives a process")]
    pub(crate) fn conclude_for_good(&mut self) {
        if self.verdict == Verdict::TooEarly {
            let doubt = self.doubt.as_ref().map(|doubt| format!(": {doubt}")).unwrap_or_default();
            self.summary = format!("Too early to tell from {}{doubt}.", self.describe_history());
        }
    }

    /// The summary as one line and, for a leak, a second.
    pub(crate) fn headline_and_details(&self) -> (String, Option<String>) {
        match self.suspects.first().filter(|_| self.verdict == Verdict::Leak) {
            Some(first) => (first.headline(), Some(self.details())),
            None => (self.summary.clone(), None),
        }
    }

    fn details(&self) -> String {
        let others = match self.suspects.len() {
            0 | 1 => String::new(),
            2 => "There is one more suspect. ".to_owned(),
            count => format!("There are {} more suspects. ", count - 1),
        };
        format!(
            "{others}{}Judged from {}.",
            self.limit_forecast().unwrap_or_default(),
            self.describe_history()
        )
    }

    /// Says what was looked at, and does not let a full container pass for a safe one, nor a brief look for a long one.
    fn describe_calm(&self) -> String {
        let is_brief = self.unit == Unit::Seconds && self.observed < BRIEF_SECONDS;
        let floor = (self.least_visible.filter(|_| is_brief))
            .map(|bytes| format!(" A leak of less than {} in that time may not show.", format_bytes(bytes)))
            .unwrap_or_default();
        let Some(used) = self.history.last().and_then(|point| point.used) else {
            return format!("nothing in the heap keeps growing beyond noise.{floor}");
        };
        let is_near = |limit: &u64| used >= limit - limit / 10;
        let warning = self.limit.filter(is_near).map(|limit| {
            let percent = 100.0 * used as f64 / limit as f64;
            format!(" But memory is at {percent:.0}% of the {} limit.", format_bytes(limit))
        });
        format!("nothing keeps growing beyond noise.{floor}{}", warning.unwrap_or_default())
    }

    fn describe_history(&self) -> String {
        match (self.unit, self.history.len()) {
            (_, 0) => "no history".to_owned(),
            // Thinning may have left fewer than were read.
            (Unit::Dumps, _) => self.unit.format(self.observed + 1.0),
            (Unit::Seconds, 1) => "one snapshot".to_owned(),
            (Unit::Seconds, count) => format!("{count} snapshots over {}", self.unit.format(self.observed)),
        }
    }

    /// Rounded down, since a forecast is not precise.
    pub(crate) fn format_time_to_limit(&self) -> Option<String> {
        let left = self.seconds_to_limit?;
        let step =
            [86_400.0, 3_600.0, 600.0, 60.0, 10.0].into_iter().find(|step| left >= 4.0 * step).unwrap_or(1.0);
        Some(if left < 1.0 { "none".to_owned() } else { Unit::Seconds.format(left - left % step) })
    }

    fn limit_forecast(&self) -> Option<String> {
        let limit = format_bytes(self.limit?);
        Some(match self.seconds_to_limit? {
            ..1.0 => format!("Memory has reached the {limit} limit. "),
            _ if self.is_untouched() => {
                format!(
                    "The {limit} limit is about {} away if that memory is written to. ",
                    self.format_time_to_limit()?
                )
            }
            _ => format!("The {limit} limit is about {} away. ", self.format_time_to_limit()?),
        })
    }

    /// Little of the first suspect's growth has come to count against the limit.
    fn is_untouched(&self) -> bool {
        let Some(suspect) = self.suspects.first().filter(|it| it.site.part.is_none()) else { return false };
        let start = self.history.iter().rfind(|point| point.at <= self.observed - suspect.growing_for + 1e-3);
        let used = start.and_then(|point| point.used).zip(self.history.last().and_then(|point| point.used));
        used.is_some_and(|(before, now)| now.saturating_sub(before) < suspect.site.growth / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headline_has_enough_of_the_path_to_tell_the_file() {
        let ends = ["/app/src/cart.rs:7", "/app/src/cart/mod.rs:7", "/app/db/src/lib.rs:7", "src/lib.rs:7"]
            .map(end_of_path);
        assert_eq!(ends, ["cart.rs:7", "cart/mod.rs:7", "db/src/lib.rs:7", "lib.rs:7"].map(Some));
    }
}
