//! What tracking found, as a profile and as JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{Options, Run};
use crate::capture::Profiler;
use crate::capture::local::sites::{SHORT_OF_MEMORY, SiteReader, most_stacks};
use crate::error::Result;
use crate::profile::trace::TraceFrame;
use crate::profile::{
    Blame, Label, Location, Metric, Profile, REMAINDER, SPAN_LABEL, Sample, THREAD_LABEL, View, ViewOptions,
};
use crate::sys::sites::SiteId;
use crate::sys::tracker::{self, Crossing};
use crate::units::{format_bytes, format_count, format_duration};

/// The label that holds how old a sample's blocks are.
pub(crate) const AGE_LABEL: &str = "age";
/// Each band ends before its number of seconds.
const AGE_BANDS: [(u64, &str); 6] = [
    (1, "under 1 s"),
    (10, "1 s to 10 s"),
    (60, "10 s to 1 min"),
    (600, "1 min to 10 min"),
    (3600, "10 min to 1 h"),
    (u64::MAX, "over 1 h"),
];
const MAX_LISTED_SITES: usize = 1000;
/// Tells a site's samples from those of sites that look the same once tidied.
const ROW_LABEL: &str = "row";

/// The tracked blocks at one moment, by site and age band.
#[derive(Clone)]
pub(super) struct Census {
    at: Duration,
    holdings: BTreeMap<(SiteId, usize), Holding>,
    missed: [u64; 2],
}

#[derive(Clone, Copy, Serialize)]
struct Holding {
    bytes: u64,
    objects: u64,
    oldest_seconds: f64,
    newest_seconds: f64,
}

#[derive(Serialize)]
pub(crate) struct Tracked {
    active: bool,
    #[serde(flatten)]
    options: Options,
    seconds: f64,
    missed_objects: u64,
    missed_bytes: u64,
    reports: Vec<Report>,
    reports_dropped: usize,
    /// With names, and exact.
    #[serde(skip)]
    pub(crate) profile: Profile,
    /// One for each of the profile's samples.
    #[serde(skip)]
    holdings: Vec<Holding>,
}

#[derive(Serialize)]
struct Listing<'a> {
    #[serde(flatten)]
    tracked: &'a Tracked,
    bytes: u64,
    objects: u64,
    sites: Vec<Site>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct Site {
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    holding: Holding,
}

#[derive(Clone, Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    place: Place,
    bytes: u64,
    after_seconds: f64,
}

#[derive(Clone, Serialize)]
struct Place {
    function: String,
    location: Option<String>,
    /// Innermost first.
    stack: Vec<String>,
    /// The same, with lines.
    frames: Vec<TraceFrame>,
    span: Option<String>,
    thread: Option<String>,
}

impl Census {
    pub(super) fn take() -> Self {
        let (at, mut holdings) = (tracker::now(), BTreeMap::new());
        tracker::for_each_block(|block| {
            let age = at.saturating_sub(Duration::from_nanos(block.detail));
            let band = AGE_BANDS.iter().take_while(|(end, _)| age.as_secs() >= *end).count();
            let seconds = age.as_millis() as f64 / 1000.0;
            let one =
                Holding { bytes: block.bytes, objects: 1, oldest_seconds: seconds, newest_seconds: seconds };
            holdings.entry((block.site, band)).and_modify(|held: &mut Holding| held.add(one)).or_insert(one);
        });
        Self { at, holdings, missed: tracker::missed() }
    }
}

impl Holding {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.objects += other.objects;
        self.oldest_seconds = self.oldest_seconds.max(other.oldest_seconds);
        self.newest_seconds = self.newest_seconds.min(other.newest_seconds);
    }
}

impl Tracked {
    pub(super) fn new(run: &Run, profiler: &Profiler) -> Result<Self> {
        let census = run.last_census.clone().unwrap_or_else(Census::take);
        let (mut profile, mut reader) = (Profile::new(Metric::live_heap()), SiteReader::default());
        let mut holdings: Vec<Holding> = Vec::new();
        let mut ranked: Vec<_> = census.holdings.iter().collect();
        ranked.sort_by_key(|(_, holding)| Reverse(holding.bytes));
        let most = most_stacks(profiler.room());
        let remainder = (ranked.len() > most).then(|| {
            profile.note(SHORT_OF_MEMORY);
            profile.add_location(Location::named(REMAINDER))
        });
        for (rank, (&(site, band), &holding)) in ranked.into_iter().enumerate() {
            let (stack, labels) =
                if rank < most { reader.read(site, &mut profile) } else { (remainder.as_slice(), &[][..]) };
            let labels = [&[Label::new(AGE_LABEL, AGE_BANDS[band].1)], labels].concat();
            let index = profile.samples.add(stack, &labels, &[holding.objects as i64, holding.bytes as i64]);
            match holdings.get_mut(index) {
                Some(held) => held.add(holding),
                None => holdings.push(holding),
            }
        }
        let duration = census.at.saturating_sub(run.started);
        profile.duration = Some(duration);
        describe(&mut profile, run, &census, &holdings);
        profiler.stamp(&mut profile)?;
        profiler.symbolize(&mut profile);
        Ok(Self {
            active: run.is_active(),
            options: run.options,
            seconds: duration.as_millis() as f64 / 1000.0,
            missed_objects: census.missed[0],
            missed_bytes: census.missed[1],
            reports: run.reports.iter().cloned().collect(),
            reports_dropped: run.report_count - run.reports.len(),
            profile,
            holdings,
        })
    }

    /// The JSON form: the sites that `options` let through, largest first.
    pub(crate) fn listing(&self, options: &ViewOptions) -> Result<serde_json::Value> {
        let view = numbered_view(&self.profile, options)?;
        let mut by_site: BTreeMap<_, (Sample<'_>, Holding)> = BTreeMap::new();
        for (row, sample) in rows(&view) {
            let (key, holding) =
                ((sample.stack, sample.label(SPAN_LABEL), sample.label(THREAD_LABEL)), self.holdings[row]);
            by_site.entry(key).and_modify(|(_, held)| held.add(holding)).or_insert((sample, holding));
        }
        let mut ranked: Vec<_> = by_site.into_values().collect();
        ranked.sort_by_key(|(_, holding)| Reverse(holding.bytes));
        let blame = view.blame();
        let site =
            |&(sample, holding): &(Sample<'_>, Holding)| Site { place: Place::of(sample, &blame), holding };
        Ok(serde_json::json!(Listing {
            tracked: self,
            bytes: ranked.iter().map(|(_, holding)| holding.bytes).sum(),
            objects: ranked.iter().map(|(_, holding)| holding.objects).sum(),
            sites: ranked.iter().take(MAX_LISTED_SITES).map(site).collect(),
            notes: &view.profile.notes,
        }))
    }
}

fn describe(profile: &mut Profile, run: &Run, census: &Census, holdings: &[Holding]) {
    let oldest = holdings.iter().map(|holding| holding.oldest_seconds).fold(0.0, f64::max);
    profile.note(format!(
        "Exact: blocks of {} or more that were allocated or grew during tracking, and {}. The oldest is {} old; \
         group_by=age sorts them by age.",
        format_bytes(run.options.min_alloc_size),
        if run.is_active() { "are still live" } else { "were live when it stopped" },
        format_duration(Duration::from_secs_f64(oldest)),
    ));
    if let [objects @ (1..), bytes] = census.missed {
        profile.note(format!(
            "The table was full, so {} allocations ({}) were missed. Start again with a larger min_alloc_size.",
            format_count(objects),
            format_bytes(bytes)
        ));
    }
}

/// A view in which every sample still says which one of `profile`'s it was.
fn numbered_view(profile: &Profile, options: &ViewOptions) -> Result<View> {
    let mut numbered = Profile { locations: profile.locations.clone(), ..profile.emptied() };
    for (row, sample) in profile.samples.iter().enumerate() {
        let labels = [sample.labels, &[Label::new(ROW_LABEL, &row.to_string())]].concat();
        numbered.samples.add(sample.stack, &labels, sample.values);
    }
    View::new(&numbered, &ViewOptions { group_by: None, ..options.clone() })
}

fn rows(view: &View) -> impl Iterator<Item = (usize, Sample<'_>)> {
    view.profile.samples.iter().filter_map(|sample| Some((sample.label(ROW_LABEL)?.parse().ok()?, sample)))
}

impl Report {
    pub(super) fn of(crossings: &[Crossing], started: Duration, profiler: &Profiler) -> Vec<Self> {
        if crossings.is_empty() {
            return Vec::new();
        }
        let (mut profile, mut reader) = (Profile::new(vec![Metric::inuse_space()]), SiteReader::default());
        let add = |crossing: &Crossing| {
            let (stack, labels) = reader.read(crossing.site, &mut profile);
            profile.samples.add(stack, labels, &[1])
        };
        let row_of_crossing: Vec<usize> = crossings.iter().map(add).collect();
        if profiler.stamp(&mut profile).is_ok() {
            profiler.symbolize(&mut profile);
        }
        let Ok(view) = numbered_view(&profile, &ViewOptions::default()) else { return Vec::new() };
        let (blame, samples) = (view.blame(), rows(&view).collect::<BTreeMap<_, _>>());
        let report = |(crossing, row): (&Crossing, usize)| {
            let place = Place::of(*samples.get(&row)?, &blame);
            Some(Self {
                place,
                bytes: crossing.bytes,
                after_seconds: crossing.at.saturating_sub(started).as_secs_f64(),
            })
        };
        crossings.iter().zip(row_of_crossing).filter_map(report).collect()
    }

    #[cfg(feature = "tracing")]
    pub(super) fn emit(&self) {
        let Place { function, location, stack, span, .. } = &self.place;
        tracing::warn!(
            target: "heaplens",
            bytes = self.bytes,
            function,
            location,
            span,
            stack = stack.join(" < "),
            "{function} now holds {} in tracked blocks",
            format_bytes(self.bytes)
        );
    }
}

impl Place {
    fn of(sample: Sample<'_>, blame: &Blame<'_>) -> Self {
        let (blamed, frames) = (blame.frame(sample.stack), blame.whole_trace(sample.stack));
        Self {
            function: blamed.function.to_string(),
            location: blamed.source(),
            stack: frames.iter().map(|frame| frame.function.clone()).collect(),
            frames,
            span: sample.label(SPAN_LABEL).map(str::to_owned),
            thread: sample.label(THREAD_LABEL).map(str::to_owned),
        }
    }
}
