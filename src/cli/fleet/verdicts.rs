//! One verdict from those of many replicas.
//!
//! It is `leak` if any replica leaks, and `none` only if every replica has answered `none`.

use serde::Serialize;

use super::replica::{Answer, Replica, count_replicas, merge_notes};
use super::sites::file_to_tell_apart;
use crate::analysis::leaks::{LeakReport, Suspect, Verdict};
use crate::profile::short_path;

/// What `heaplens leaks --json` gives for many replicas.
#[derive(Serialize)]
pub(crate) struct FleetVerdict<'a> {
    pub(crate) verdict: Verdict,
    summary: String,
    #[serde(skip)]
    pub(crate) headline: String,
    /// The rest of the summary. It may be empty.
    #[serde(skip)]
    pub(crate) details: String,
    /// The fastest first.
    pub(crate) suspects: Vec<SharedSuspect<'a>>,
    pub(crate) replicas: Vec<Answer<'a, LeakReport>>,
    pub(crate) notes: Vec<String>,
}

/// A function that leaks in one replica or more.
#[derive(Serialize)]
pub(crate) struct SharedSuspect<'a> {
    /// Sizes and rates are sums. The rest is from the replica in which it leaks fastest, but for the series.
    #[serde(flatten)]
    pub(crate) total: Suspect,
    /// Builds may have it on different lines.
    locations: Vec<String>,
    /// The fastest first.
    #[serde(serialize_with = "super::replica::urls")]
    pub(crate) replicas: Vec<&'a Replica>,
}

impl<'a> FleetVerdict<'a> {
    pub(crate) fn merge(replicas: Vec<Answer<'a, LeakReport>>) -> Self {
        let reports = || replicas.iter().filter_map(|it| Some((it.replica, it.outcome.as_ref().ok()?)));
        let count = |verdict| reports().filter(|(_, report)| report.verdict == verdict).count();
        let [leaking, healthy, early] = [Verdict::Leak, Verdict::None, Verdict::TooEarly].map(count);
        let (all, silent) = (replicas.len(), replicas.len() - reports().count());
        let suspects = merge_suspects(reports());
        let notes =
            merge_notes(reports().flat_map(|(replica, it)| it.notes.iter().map(move |it| (replica, &**it))));

        let (verdict, headline) = if leaking > 0 {
            let cause = suspects.first().map(|first| format!(" {}", first.headline())).unwrap_or_default();
            (Verdict::Leak, format!("A leak in {leaking} of {}.{cause}", count_replicas(all)))
        } else if healthy == all {
            (Verdict::None, format!("No leak in {}.", count_replicas(all)))
        } else {
            (
                Verdict::TooEarly,
                format!("A leak cannot be ruled out in {} of {}.", all - healthy, count_replicas(all)),
            )
        };
        let counts = [("No leak in", healthy), ("Too early to tell in", early), ("No answer from", silent)];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0 && verdict != Verdict::None);
        let mut details: Vec<String> = counts.map(|(words, count)| format!("{words} {count}.")).collect();
        let soonest = reports().filter_map(|(replica, it)| Some((it.seconds_to_limit?, replica, it)));
        if let Some((seconds, replica, report)) = soonest.min_by(|a, b| a.0.total_cmp(&b.0)) {
            details.push(match report.format_time_to_limit().filter(|_| seconds >= 1.0) {
                Some(time) => format!("The first to reach its limit is {}, in about {time}.", replica.name()),
                None => format!("{} has reached its limit.", replica.name()),
            });
        }
        let nearly_full =
            reports().filter(|(_, it)| share_of_limit(it).is_some_and(|share| share >= 0.9)).count();
        details.extend(
            (nearly_full > 0).then(|| format!("Memory is at 90% of the limit or more in {nearly_full}.")),
        );
        let details = details.join(" ");
        let summary = format!("{headline} {details}").trim_end().to_owned();
        Self { verdict, summary, headline, details, suspects, replicas, notes }
    }

    /// Those that leak come first, the nearest to its limit or else the fastest at the top. Then come those that did
    /// not answer, and the rest, the fullest first.
    pub(crate) fn most_urgent_first(&self) -> Vec<&Answer<'a, LeakReport>> {
        let urgency = |answer: &Answer<'_, LeakReport>| match &answer.outcome {
            Ok(report) if report.verdict == Verdict::Leak => {
                (0, report.seconds_to_limit.unwrap_or(f64::INFINITY), -report.rate_towards_limit())
            }
            Err(_) => (1, 0.0, 0.0),
            Ok(report) => {
                let heap = report.history.last().map_or(0, |point| point.heap);
                (
                    2 + u8::from(report.verdict == Verdict::None),
                    -share_of_limit(report).unwrap_or(0.0),
                    -(heap as f64),
                )
            }
        };
        let mut sorted: Vec<_> = self.replicas.iter().collect();
        sorted.sort_by(|a, b| {
            let (a, b) = (urgency(a), urgency(b));
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.total_cmp(&b.2))
        });
        sorted
    }
}

pub(crate) fn share_of_limit(report: &LeakReport) -> Option<f64> {
    Some(report.history.last()?.used? as f64 / report.limit.filter(|limit| *limit > 0)? as f64)
}

fn merge_suspects<'a: 'b, 'b>(
    reports: impl Iterator<Item = (&'a Replica, &'b LeakReport)>,
) -> Vec<SharedSuspect<'a>> {
    let rate = |suspect: &Suspect| suspect.bytes_per_second.unwrap_or(0.0);
    let mut all: Vec<_> =
        reports.flat_map(|(replica, it)| it.suspects.iter().map(move |it| (replica, it))).collect();
    all.sort_by(|a, b| rate(b.1).total_cmp(&rate(a.1)));
    let mut merged: Vec<SharedSuspect<'a>> = Vec::new();
    for (replica, suspect) in all {
        let Some(shared) = merged.iter_mut().find(|shared| identity(&shared.total) == identity(suspect))
        else {
            let mut total = suspect.clone();
            total.site.series.clear();
            let locations = suspect.site.location.iter().cloned().collect();
            merged.push(SharedSuspect { total, locations, replicas: vec![replica] });
            continue;
        };
        let (total, site) = (&mut shared.total, &suspect.site);
        total.site.bytes = total.site.bytes.saturating_add(site.bytes);
        total.site.growth = total.site.growth.saturating_add(site.growth);
        total.bytes_per_second = Some(rate(total) + rate(suspect));
        total.margin = total.margin.hypot(suspect.margin);
        total.site.span.take_if(|span| site.span.as_ref() != Some(span));
        total.site.location = total.site.location.take().or_else(|| site.location.clone());
        shared
            .locations
            .extend(site.location.clone().filter(|location| !shared.locations.contains(location)));
        if !shared.replicas.iter().any(|known| std::ptr::eq(*known, replica)) {
            shared.replicas.push(replica);
            // Those of the first would be credited with the sum.
            total.site.processes.clear();
        }
    }
    merged.sort_by(|a, b| rate(&b.total).total_cmp(&rate(&a.total)));
    merged
}

/// What stays the same from build to build.
fn identity(suspect: &Suspect) -> (&str, &str) {
    let location = suspect.site.location.as_deref().unwrap_or_default();
    let file = location.rsplit_once(':').map_or(location, |(file, _line)| file);
    (&suspect.site.function, file_to_tell_apart(&suspect.site.function, file))
}

impl SharedSuspect<'_> {
    fn headline(&self) -> String {
        match self.replicas.len() {
            1 => self.total.headline(),
            count => format!("{} That is the sum over {count}.", self.total.headline()),
        }
    }

    pub(crate) fn describe_location(&self) -> String {
        let first = self.locations.first().map_or("", |location| short_path(location));
        match self.locations.len() {
            0 | 1 => first.to_owned(),
            2 => format!("{first} and 1 more line"),
            count => format!("{first} and {} more lines", count - 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::error::Error;

    /// Each suspect is a function, its location and its rate.
    fn report(verdict: &str, suspects: &[(&str, &str, u64)]) -> Option<LeakReport> {
        let suspect = |(function, location, rate): &(&str, &str, u64)| {
            json!({"function": function, "location": location, "span": format!("{rate}"), "stack": [], "bytes": rate * 100, "processes": [{"pid": 7, "name": "shop"}],
                "growth": 0, "series": [], "bytes_per_second": rate, "margin": rate / 10, "growing_for": 60})
        };
        let report = json!({"verdict": verdict, "summary": "", "unit": "seconds", "observed": 60, "levelled_off": [],
            "suspects": suspects.iter().map(suspect).collect::<Vec<_>>(), "notes": ["It is late."], "history": []});
        Some(serde_json::from_value(report).unwrap())
    }

    fn merged(reports: Vec<Option<LeakReport>>) -> Value {
        let replicas = Replica::numbered(reports.len());
        let answer = |(replica, report): (_, Option<_>)| Answer {
            replica,
            outcome: report.ok_or(Error::busy("dead")),
        };
        serde_json::to_value(FleetVerdict::merge(replicas.iter().zip(reports).map(answer).collect())).unwrap()
    }

    #[test]
    fn no_leak_is_said_only_if_every_replica_has_said_so() {
        let (none, leak) = (report("none", &[]), report("leak", &[("shop::keep", "a.rs:1", 1)]));
        for (other, verdict) in [
            (none.clone(), "none"),
            (report("too-early", &[]), "too-early"),
            (None, "too-early"),
            (leak, "leak"),
        ] {
            assert_eq!(merged(vec![none.clone(), other])["verdict"], verdict);
        }
        let fleet = merged(vec![none.clone(), None, none]);
        assert_eq!(
            fleet["summary"],
            "A leak cannot be ruled out in 1 of 3 replicas. No leak in 2. No answer from 1."
        );
        assert_eq!(fleet["replicas"][1], json!({"url": "http://r1:1", "error": "dead"}));
        assert_eq!(fleet["notes"], json!(["In 2 replicas: It is late."]));
    }

    #[test]
    fn a_function_is_one_suspect_in_every_build_but_two_static_ones_are_two() {
        let fleet = merged(vec![
            report("leak", &[("shop::keep", "/v1/src/cart.rs:7", 300), ("init", "/v1/a.c:1", 500)]),
            report("leak", &[("shop::keep", "/v2/src/cart.rs:9", 400), ("init", "/v2/b.c:1", 20)]),
            report("leak", &[("init", "/v3/a.c:4", 10), ("init", "/v3/a.c:4", 10)]),
        ]);
        let fields = ["function", "bytes_per_second", "bytes", "span", "locations", "replicas"];
        let suspects = fleet["suspects"].as_array().unwrap().iter().map(|it| fields.map(|field| &it[field]));
        assert_eq!(
            json!(suspects.collect::<Vec<_>>()),
            json!([
                [
                    "shop::keep",
                    700.0,
                    70_000,
                    null,
                    ["/v2/src/cart.rs:9", "/v1/src/cart.rs:7"],
                    ["http://r1:1", "http://r0:1"]
                ],
                ["init", 520.0, 52_000, null, ["/v1/a.c:1", "/v3/a.c:4"], ["http://r0:1", "http://r2:1"]],
                ["init", 20.0, 2_000, "20", ["/v2/b.c:1"], ["http://r1:1"]],
            ])
        );
        assert_eq!(fleet["suspects"][0]["margin"], 50.0);
        assert_eq!([0, 2].map(|nth| fleet["suspects"][nth]["processes"][0]["pid"] == 7), [false, true]);
    }
}
