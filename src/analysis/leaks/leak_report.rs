//! The verdict as `/leaks` and `heaplens leaks --json` give it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::analysis::holders::{Holder, Undecided};
use crate::profile::trace::TraceFrame;
use crate::units::format_duration;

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
    /// For the summary: about the least that a site must gain to stand out from sampling noise.
    #[serde(skip)]
    pub(super) least_visible: Option<u64>,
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
    /// Under `run` and `attach`: the processes in which it has grown, the most first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) processes: Vec<Process>,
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
    /// Both are given only on request, for a function, and if the scan succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) holders: Option<Vec<Holder>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) undecided: Option<Vec<Undecided>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plateau {
    #[serde(flatten)]
    pub(crate) site: GrowingSite,
    pub(crate) flat_for: f64,
}

impl Verdict {
    /// As in JSON.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::None => "none",
            Self::TooEarly => "too-early",
        }
    }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    /// `None` for a label that stands for several.
    pub(crate) pid: Option<u32>,
    pub(crate) name: String,
}

impl Process {
    /// From a sample's label, as in `4242 (nginx)`.
    pub(super) fn of(label: &str) -> Self {
        let parts = label.strip_suffix(')').and_then(|label| label.split_once(" ("));
        let known = parts.and_then(|(pid, name)| Some((pid.parse().ok()?, name)));
        Self { pid: known.map(|(pid, _)| pid), name: known.map_or(label, |(_, name)| name).to_owned() }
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

    /// As in `4242 (nginx) and 3 more`.
    pub(crate) fn name_processes(&self) -> Option<String> {
        let (first, others) = self.processes.split_first()?;
        let first = first.pid.map_or(first.name.clone(), |pid| format!("{pid} ({})", first.name));
        Some(if others.is_empty() { first } else { format!("{first} and {} more", others.len()) })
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

    pub(super) fn is_in_a_library(&self) -> bool {
        self.frames.iter().any(|frame| frame.blamed && !frame.own && frame.location.is_some())
    }
}
