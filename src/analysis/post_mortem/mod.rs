//! What was growing in a process, from what it left in the dump directory.
//!
//! The answer is never `none`, since nothing shows what happened after the last file was written. Nor does it ask for
//! more history. It is the process's own verdict, if that is a leak and accounts for the last climb. Otherwise it is
//! whatever grew in that climb.

mod growth;
pub(crate) mod moment;
#[cfg(test)]
mod tests;

pub(crate) use self::moment::{Moment, NAMES_PENDING, describe_level, level_note};
use super::history::History;
use super::last_record::{DatedVerdict, LastRecord};
use super::leaks::{self, HistoryPoint, LeakReport, Suspect, Unit, Verdict, VerdictOptions};
use crate::calendar::Utc;
use crate::profile::short_name;
use crate::units::format_bytes;

/// A process that finds no leak this many seconds after a climb has got over it.
const SETTLED_AFTER: f64 = 60.0;
/// Above this share of the limit, memory may be flat only because the kernel holds the process back.
const STUCK_ABOVE: f64 = 0.95;

pub(crate) struct PostMortem {
    /// When this was, and how near the limit.
    pub(crate) circumstances: String,
    pub(crate) report: LeakReport,
}

/// `profiles` are of one process.
pub(crate) fn examine(profiles: Vec<Moment>, record: LastRecord) -> PostMortem {
    let latest = profiles.iter().max_by(|a, b| a.time.total_cmp(&b.time));
    let mut circumstances = latest.map_or_else(|| "No profile of the process was read.".to_owned(), describe);
    let moments = last_climb(profiles, &record);
    let mut report = report_on(&moments);
    let suspects = growth::suspects(&moments);
    let last = moments.last();
    let (mut has_settled, mut said) = (false, None);

    if let Some(DatedVerdict { time, report: mut saved }) = record.verdict {
        let date = Utc::of_unix(time);
        if saved.verdict == Verdict::Leak && accounts_for(&saved.suspects, &suspects) {
            // That forecast has run out.
            saved.seconds_to_limit = None;
            saved.conclude();
            circumstances += &format!(" This is its last verdict, from {date}.");
            return PostMortem { circumstances, report: saved };
        }
        let used = saved.history.last().and_then(|point| point.used);
        let is_stuck =
            used.zip(saved.limit).is_some_and(|(used, limit)| used as f64 > STUCK_ABOVE * limit as f64);
        let is_later = last.is_some_and(|last| time >= last.time + SETTLED_AFTER);
        has_settled = saved.verdict == Verdict::None && is_later && !is_stuck;
        said = match (saved.verdict, saved.suspects.first()) {
            (Verdict::Leak, Some(slower)) => Some(format!(
                "Its last verdict, from {date}, named slower growth: {}, at {}.",
                short_name(&slower.site.function),
                slower.format_rate()
            )),
            _ if has_settled => {
                Some(format!("Later, at {date}, it found no leak. Nothing is known after that."))
            }
            _ => None,
        };
    }
    circumstances.extend(said.map(|said| format!(" {said}")));

    match suspects.first() {
        Some(top) if has_settled => {
            let (function, growth) = (short_name(&top.site.function), format_bytes(top.site.growth));
            report.summary = format!("{function} grew by {growth}, and then memory levelled off.");
        }
        Some(_) => {
            report.suspects = suspects;
            if moments.len() == 2 {
                report
                    .notes
                    .push("The rate is a mean between two moments, and may have been far higher.".to_owned());
            }
            report.conclude();
        }
        None => report.summary = describe_without_suspect(&moments),
    }
    PostMortem { circumstances, report }
}

/// Oldest first, each with the parts that the record has for it.
fn last_climb(mut moments: Vec<Moment>, record: &LastRecord) -> Vec<Moment> {
    moments.sort_by(|a, b| a.time.total_cmp(&b.time));
    for moment in &mut moments {
        if let Some(usage) = record.marks.iter().find(|usage| (usage.time - moment.time).abs() < 1e-4) {
            (moment.used, moment.limit, moment.parts) =
                (Some(usage.parts.total()), usage.limit, Some(usage.parts));
        }
    }
    // A mark that is crossed again leaves the profiles of higher marks from an earlier climb.
    let dip = moments.windows(2).rposition(|pair| pair[1].used < pair[0].used);
    moments.drain(..dip.map_or(0, |before| before + 1));
    if moments.iter().filter(|moment| !moment.lacks_names).count() >= 2 {
        moments.retain(|moment| !moment.lacks_names);
    }
    if let Some(before) = record.before.as_ref().map(Moment::of_outline)
        && let Some(place) = moments.iter().position(|moment| moment.time > before.time)
        // What grew before the first mark may have been a cache that filled.
        && (place > 0 || moments.len() == 1)
    {
        moments.insert(place, before);
    }
    moments
}

/// Without a conclusion yet: `too-early`, with nothing to wait for.
fn report_on(moments: &[Moment]) -> LeakReport {
    let options = VerdictOptions { unit: Unit::Seconds, min_span: 0.0, spacing: 1.0 };
    let mut report = leaks::judge(&History::default(), options, None);
    let start = moments.first().map_or(0.0, |first| first.time);
    let at = |moment: &Moment| ((moment.time - start) * 1e3).round() / 1e3;
    report.history =
        moments.iter().map(|it| HistoryPoint { at: at(it), heap: it.heap, used: it.used }).collect();
    report.observed = moments.last().map_or(0.0, at);
    (report.wait, report.limit) = (None, moments.last().and_then(|last| last.limit));
    report
}

/// A slow leak does not account for a surge of something else.
fn accounts_for(saved: &[Suspect], climbers: &[Suspect]) -> bool {
    let rate = |suspects: &[Suspect]| suspects.iter().filter_map(|it| it.bytes_per_second).sum::<f64>();
    !saved.is_empty() && 3.0 * rate(saved) >= rate(climbers)
}

fn describe(last: &Moment) -> String {
    let level =
        last.used.zip(last.limit).map_or("its limit".to_owned(), |(used, limit)| describe_level(used, limit));
    format!("The process saved its last profile at {}, at {level}.", Utc::of_unix(last.time))
}

fn describe_without_suspect(moments: &[Moment]) -> String {
    match moments {
        [] => "Nothing that was saved shows what grew.".to_owned(),
        [only] => format!("One profile cannot show what grew, but {}.", only.describe_top_site()),
        [first, .., last] => format!(
            "No growth in the live heap explains that: it went from {} to {}, and {}.",
            format_bytes(first.heap),
            format_bytes(last.heap),
            last.describe_top_site()
        ),
    }
}
