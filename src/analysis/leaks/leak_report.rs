//! The verdict as `/leaks` and `heaplens leaks --json` give it, and in words.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::analysis::breakdown::Pressure;
use crate::profile::short_name;
use crate::profile::trace::TraceFrame;
use crate::units::{format_bytes, format_duration};

/// A report lists at most this many suspects, and as many plateaus.
pub(super) const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Leak,
    None,
    TooEarly,
}

/// What times and rates are counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unit {
    Seconds,
    /// The times of the dumps are unknown, or too close to mean anything.
    Dumps,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LeakReport {
    pub(crate) verdict: Verdict,
    pub(crate) summary: String,
    pub(crate) unit: Unit,
    /// The time that the verdict rests on, in `unit`.
    pub(crate) observed: f64,
    /// How much longer a `too-early` verdict needs, in `unit`.
    pub(crate) wait: Option<f64>,
    pub(crate) seconds_to_limit: Option<f64>,
    /// The most growth first.
    pub(crate) suspects: Vec<Suspect>,
    pub(crate) levelled_off: Vec<Plateau>,
    pub(crate) notes: Vec<String>,
    pub(crate) limit: Option<u64>,
    /// One for each snapshot, oldest first.
    pub(crate) history: Vec<HistoryPoint>,
    /// For the summary: why a history that is long enough still gets no verdict.
    #[serde(skip)]
    pub(super) doubt: Option<String>,
    /// How fast all that counts against the limit grows, if it leaks.
    #[serde(skip)]
    pub(super) total_rate: Option<f64>,
}

/// A reason not to say `none`.
pub(crate) struct Doubt {
    pub(crate) cause: String,
    /// When to ask again, in the report's unit.
    pub(crate) wait: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct HistoryPoint {
    /// In the report's unit, from the first snapshot.
    pub(crate) at: f64,
    pub(crate) heap: u64,
    /// The memory that counted against the limit.
    pub(crate) used: Option<u64>,
}

/// What suspects and plateaus have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GrowingSite {
    /// For a part of memory, its name in brackets.
    pub(crate) function: String,
    /// If it is a part of memory and no function: its key in `/memory`, and what to do.
    #[serde(default)]
    pub(crate) part: Option<String>,
    #[serde(default)]
    pub(crate) advice: Option<String>,
    /// `file:line`.
    pub(crate) location: Option<String>,
    pub(crate) span: Option<String>,
    /// The stack that grew most, innermost first.
    pub(crate) stack: Vec<String>,
    /// The same stack, with source lines. An older service does not send it.
    #[serde(default)]
    pub(crate) frames: Vec<TraceFrame>,
    /// Live now.
    pub(crate) bytes: u64,
    pub(crate) growth: u64,
    /// Live bytes at each moment of the report's history.
    pub(crate) series: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Suspect {
    #[serde(flatten)]
    pub(crate) site: GrowingSite,
    /// One of the two rates is given, as the report's unit says.
    pub(crate) bytes_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bytes_per_dump: Option<f64>,
    /// The margin of error of the rate.
    pub(crate) margin: f64,
    pub(crate) growing_for: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plateau {
    #[serde(flatten)]
    pub(crate) site: GrowingSite,
    pub(crate) flat_for: f64,
}

impl Unit {
    /// `2 min 30 s` or `4 dumps`.
    pub(crate) fn format(self, time: f64) -> String {
        match (self, time.round()) {
            (Self::Seconds, whole) => format_duration(Duration::from_secs((whole as u64).max(1))),
            (Self::Dumps, 1.0) => "1 dump".to_owned(),
            (Self::Dumps, whole) => format!("{whole} dumps"),
        }
    }
}

impl GrowingSite {
    pub(super) fn new(function: &str, series: &[f64], growth: f64) -> Self {
        let series: Vec<u64> = series.iter().map(|bytes| *bytes as u64).collect();
        let bytes = series.last().copied().unwrap_or(0);
        Self {
            function: function.to_owned(),
            bytes,
            growth: bytes.min(growth as u64),
            series,
            ..Self::default()
        }
    }

    pub(crate) fn lacks_its_line(&self) -> bool {
        self.location.is_none() && self.part.is_none()
    }

    /// Empty for a part of memory.
    pub(crate) fn trace(&self) -> Vec<TraceFrame> {
        if !self.frames.is_empty() || self.part.is_some() {
            return self.frames.clone();
        }
        let blamed = self.stack.iter().position(|function| *function == self.function);
        let frame = |(at, function): (usize, &String)| {
            let blamed = Some(at) == blamed;
            let location = self.location.clone().filter(|_| blamed);
            TraceFrame { function: function.clone(), location, own: false, blamed }
        };
        self.stack.iter().enumerate().map(frame).collect()
    }

    /// What to do where there is no line of the user's to fix.
    pub(crate) fn caveat(&self) -> Option<&str> {
        self.advice.as_deref().or(self.is_in_a_library().then_some(
            "A library allocated this by itself. Look for code of yours that keeps what the library hands it, \
             or a slice of that.",
        ))
    }

    fn is_in_a_library(&self) -> bool {
        self.frames.iter().any(|frame| frame.blamed && !frame.own && frame.location.is_some())
    }
}

impl Suspect {
    fn headline(&self) -> String {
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
        format!("{} is leaking {}{source}.", short_name(&self.site.function), self.format_rate())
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

    /// Adds the time left until `pressure`'s limit, at the rate of all suspects or, if that is faster, of all memory.
    pub(crate) fn add_time_to_limit(&mut self, pressure: Pressure) {
        let rate: f64 = self.suspects.iter().filter_map(|suspect| suspect.bytes_per_second).sum();
        let rate = rate.max(self.total_rate.unwrap_or(0.0));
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

    /// Says what was looked at, and does not let a full container pass for a safe one.
    fn describe_calm(&self) -> String {
        let Some(used) = self.history.last().and_then(|point| point.used) else {
            return "nothing in the heap keeps growing beyond noise.".to_owned();
        };
        let is_near = |limit: &u64| used >= limit - limit / 10;
        let warning = self.limit.filter(is_near).map(|limit| {
            let percent = 100.0 * used as f64 / limit as f64;
            format!(" But memory is at {percent:.0}% of the {} limit.", format_bytes(limit))
        });
        format!("nothing keeps growing beyond noise.{}", warning.unwrap_or_default())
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

/// `cart.rs:7`, or `cart/mod.rs:7`: enough to tell the file, if that fits a headline.
fn end_of_path(location: &str) -> Option<&str> {
    const MAX_LENGTH: usize = 32;
    let mut ends = location.rmatch_indices('/').map(|(at, _)| &location[at + 1..]).chain([location]);
    let end = ends.find(|end| !["mod.rs", "lib.rs", "src/"].iter().any(|common| end.starts_with(common)));
    end.or(location.rsplit('/').next()).filter(|end| end.chars().count() <= MAX_LENGTH)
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
