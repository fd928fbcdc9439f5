//! The sites of many replicas, added up, and those that are far larger in some replicas than in the rest.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use serde::Serialize;

use super::asking::Fleet;
use super::replica::{Answer, Replica, merge_notes};
use crate::analysis::ranking::{Amount, RankedSite, SiteOptions};
use crate::cli::input::fetch::{named_profile, read_profile};
use crate::cli::input::url::Url;
use crate::error::{Error, Result};
use crate::profile::{Metric, View, ViewOptions};

/// A site is far larger in a replica if it holds this many times the median,
const FACTOR: i64 = 3;
/// and exceeds it by this share of a replica's median total,
const MIN_SHARE: f64 = 0.05;
/// and by this many margins. One would let noise through, among hundreds of sites in hundreds of replicas.
const MIN_MARGINS: f64 = 2.0;

pub(crate) struct FleetSites<'a> {
    /// `None` if no replica has answered.
    pub(crate) metric: Option<Metric>,
    /// Sums over the replicas, the largest first.
    pub(crate) sites: Vec<RankedSite>,
    /// The greatest excess first.
    pub(crate) outliers: Vec<Outlier<'a>>,
    pub(crate) replicas: Vec<Answer<'a, Total>>,
    pub(crate) notes: Vec<String>,
}

/// A site that is far larger in some replicas.
pub(crate) struct Outlier<'a> {
    /// Its index among the sites.
    pub(crate) site: usize,
    pub(crate) median: i64,
    /// With what it holds in each, the most first.
    pub(crate) replicas: Vec<(&'a Replica, i64)>,
}

#[derive(Serialize)]
pub(crate) struct Total {
    total: i64,
    margin: Option<i64>,
}

/// All that is kept of a replica's profile.
struct Heap {
    metric: Metric,
    sites: Vec<RankedSite>,
    notes: Vec<String>,
}

/// A site across the replicas.
struct Shared {
    /// Its line is the one that holds most in any replica.
    sum: RankedSite,
    largest: u64,
    lines: HashSet<u32>,
    /// For each replica that has it: that one's index, and what it holds there.
    amounts: Vec<(usize, Amount)>,
}

/// The file's name, where the function's own does not tell it from others. Directories and lines differ from build
/// to build, and a stripped build has no files.
pub(super) fn file_to_tell_apart<'a>(function: &str, file: &'a str) -> &'a str {
    if function.contains("::") { "" } else { file_name(file) }
}

fn file_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}

impl<'a> FleetSites<'a> {
    /// `moment` turns a replica's URL into that of the moment that is wanted.
    pub(crate) fn ask(
        fleet: &'a Fleet,
        moment: impl Fn(&Url) -> Result<Url> + Sync,
        view: &ViewOptions,
        options: &SiteOptions,
    ) -> Self {
        let route = |url: &Url| moment(url).map(|url| named_profile(&url));
        let read = |body: &[u8]| Ok(Heap::of(&View::consuming(read_profile(body, view)?, view)?, options));
        Self::merge(fleet.ask("a profile", route, read), options)
    }

    fn merge(mut answers: Vec<Answer<'a, Heap>>, options: &SiteOptions) -> Self {
        let metric = answers.iter().find_map(|answer| Some(answer.outcome.as_ref().ok()?.metric.clone()));
        for answer in &mut answers {
            if let Some(heap) =
                answer.outcome.as_ref().ok().filter(|heap| Some(&heap.metric) != metric.as_ref())
            {
                let error =
                    Error::invalid_data(format!("it measures {}, and the first does not", heap.metric.name));
                answer.outcome = Err(error.with_fix("give the same route of each"));
            }
        }
        let heaps: Vec<(&Replica, &Heap)> =
            answers.iter().filter_map(|it| Some((it.replica, it.outcome.as_ref().ok()?))).collect();
        let notes = merge_notes(
            heaps.iter().flat_map(|&(replica, it)| it.notes.iter().map(move |it| (replica, &**it))),
        );
        let shared = Shared::all(heaps.iter().map(|(_, heap)| &heap.sites[..]), options);
        let typical_total = median(heaps.iter().map(|(_, heap)| Amount::of(&heap.sites)).collect()).value;
        let mut outliers: Vec<Outlier<'a>> = Vec::new();
        for (site, shared) in shared.iter().enumerate() {
            let (median, larger) = shared.far_larger(heaps.len(), typical_total);
            let replicas: Vec<_> = larger.into_iter().map(|(index, value)| (heaps[index].0, value)).collect();
            outliers.extend((!replicas.is_empty()).then_some(Outlier { site, median, replicas }));
        }
        outliers.sort_by_key(|outlier| Reverse(outlier.replicas[0].1.saturating_sub(outlier.median)));
        let total = |heap: Heap| {
            let amount = Amount::of(&heap.sites);
            Total { total: amount.value, margin: amount.margin() }
        };
        let replicas =
            answers.into_iter().map(|it| Answer { replica: it.replica, outcome: it.outcome.map(total) });
        let sites = shared.into_iter().map(|shared| shared.sum).collect();
        Self { metric, sites, outliers, replicas: replicas.collect(), notes }
    }
}

impl Outlier<'_> {
    /// The replicas, each with what it holds.
    pub(crate) fn describe_replicas(&self, metric: &Metric, max_count: usize) -> String {
        let named = self.replicas.iter().take(max_count);
        let named: Vec<_> =
            named.map(|(replica, value)| format!("{} ({})", replica.name(), metric.format(*value))).collect();
        match self.replicas.len() - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }
}

impl Heap {
    fn of(view: &View, options: &SiteOptions) -> Self {
        let notes = view.profile.notes.iter().map(|note| note.text.clone()).collect();
        Self { metric: view.metric().clone(), sites: RankedSite::all(view, None, options), notes }
    }
}

impl Shared {
    /// The largest first.
    fn all<'a>(replicas: impl Iterator<Item = &'a [RankedSite]>, options: &SiteOptions) -> Vec<Self> {
        let mut by_name = HashMap::new();
        for (index, sites) in replicas.enumerate() {
            for site in sites {
                let (function, file) = (&*site.frame.function, &*site.frame.file);
                let key = if options.by_line {
                    (function, file_name(file), site.frame.line, site.group.clone())
                } else {
                    (function, file_to_tell_apart(function, file), 0, site.group.clone())
                };
                by_name.entry(key).or_insert_with(|| Self::empty(site)).add(index, site);
            }
        }
        let mut all: Vec<Self> = by_name.into_values().collect();
        all.sort_unstable_by(|a, b| a.sum.rank().cmp(&b.sum.rank()));
        all
    }

    fn empty(like: &RankedSite) -> Self {
        let (frame, group) = (like.frame.clone(), like.group.clone());
        let sum = RankedSite { frame, group, other_lines: 0, amount: Amount::default() };
        Self { sum, largest: 0, lines: HashSet::new(), amounts: Vec::new() }
    }

    fn add(&mut self, replica: usize, site: &RankedSite) {
        self.sum.amount.add(site.amount);
        if !site.frame.file.is_empty() {
            self.lines.insert(site.frame.line);
            if site.amount.value.unsigned_abs() > self.largest {
                (self.sum.frame, self.largest) = (site.frame.clone(), site.amount.value.unsigned_abs());
            }
        }
        self.sum.other_lines =
            self.sum.other_lines.max(site.other_lines).max(self.lines.len().saturating_sub(1));
        match self.amounts.last_mut() {
            Some((last, amount)) if *last == replica => amount.add(site.amount),
            _ => self.amounts.push((replica, site.amount)),
        }
    }

    /// The median of all `count` replicas, and the indexes and values of those far above it, the largest first.
    fn far_larger(&self, count: usize, typical_total: i64) -> (i64, Vec<(usize, i64)>) {
        let mut amounts: Vec<Amount> = self.amounts.iter().map(|(_, amount)| *amount).collect();
        amounts.resize(count, Amount::default());
        let median = median(amounts);
        let margin = |amount: &Amount| amount.margin().unwrap_or(0) as f64;
        let is_far_larger = |(_, amount): &&(usize, Amount)| {
            let noise = MIN_MARGINS * margin(amount).hypot(margin(&median));
            let excess = amount.value.saturating_sub(median.value) as f64;
            amount.value >= median.value.saturating_abs().saturating_mul(FACTOR)
                && excess > noise.max(MIN_SHARE * typical_total.saturating_abs() as f64)
        };
        let mut larger: Vec<_> =
            self.amounts.iter().filter(is_far_larger).map(|(at, it)| (*at, it.value)).collect();
        larger.sort_by_key(|(_, value)| Reverse(*value));
        (median.value, larger)
    }
}

/// The lower one of an even number, so that one replica of two can stand out.
fn median(mut amounts: Vec<Amount>) -> Amount {
    amounts.sort_unstable_by_key(|amount| amount.value);
    amounts.get(amounts.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Frame, Location, Period, Profile, sampling};

    const INTERVAL: u64 = 512 << 10;

    /// Each site is a function, its file and line, and how many small blocks were sampled there.
    fn heap(sites: &[(&str, &str, u32, u64)], options: &SiteOptions) -> Heap {
        let mut profile =
            Profile { period: Some(Period::bytes(INTERVAL)), ..Profile::new(Metric::live_heap()) };
        for &(function, file, line, samples) in sites {
            let frames = [Frame { file: file.into(), line, ..Frame::named(function) }].into();
            let place = profile.add_location(Location { frames, ..Location::default() });
            profile.samples.add(
                &[place],
                &[],
                &<[i64; 2]>::from(sampling::scale(samples, samples * 64, INTERVAL)),
            );
        }
        Heap::of(&View::new(&profile, &ViewOptions::default()).unwrap(), options)
    }

    fn merged<'a>(replicas: &'a [Replica], heaps: Vec<Heap>, options: &SiteOptions) -> FleetSites<'a> {
        let answers = replicas.iter().zip(heaps).map(|(replica, heap)| Answer { replica, outcome: Ok(heap) });
        FleetSites::merge(answers.collect(), options)
    }

    #[test]
    fn a_function_is_one_site_in_every_build_unless_lines_are_asked_for() {
        let replicas = Replica::numbered(3);
        let rows = |by_line| {
            let options = SiteOptions { by_line, group_by: None };
            let builds = [("", 0, 40), ("/v1/src/a.rs", 7, 10), ("/v2/src/a.rs", 9, 20)];
            let heaps =
                builds.map(|(file, line, samples)| heap(&[("shop::keep", file, line, samples)], &options));
            let sites = merged(&replicas, heaps.into(), &options).sites;
            sites.iter().map(|it| (it.frame.line, it.other_lines, it.amount.value >> 19)).collect::<Vec<_>>()
        };
        assert_eq!(rows(false), [(9, 1, 70)]);
        assert_eq!(rows(true), [(0, 0, 40), (9, 0, 20), (7, 0, 10)]);
    }

    #[test]
    fn among_two_hundred_noisy_replicas_only_the_two_with_a_leak_stand_out() {
        let (replicas, options) = (Replica::numbered(200), SiteOptions::default());
        let names: Vec<String> = (0..50).map(|nth| format!("shop::f{nth}")).collect();
        let mut random = fastrand::Rng::with_seed(3);
        // From a tenth of a sample to five: the sizes at which noise is largest beside the median.
        let mut sampled = |nth: usize| (0..1_000).filter(|_| random.usize(..10_000) <= nth).count() as u64;
        let heaps = (0..200).map(|replica| {
            let mut sites: Vec<_> =
                names.iter().enumerate().map(|(nth, it)| (&**it, "", 0, sampled(nth))).collect();
            sites.extend(
                [(7, 60), (150, 90)]
                    .iter()
                    .filter(|it| it.0 == replica)
                    .map(|it| ("shop::keep", "", 0, it.1)),
            );
            heap(&sites, &options)
        });
        let fleet = merged(&replicas, heaps.collect(), &options);
        let [outlier] = &fleet.outliers[..] else { panic!("{} outliers", fleet.outliers.len()) };
        assert_eq!((&*fleet.sites[outlier.site].frame.function, outlier.median), ("shop::keep", 0));
        assert_eq!(
            outlier.describe_replicas(&Metric::inuse_space(), 3),
            "http://r150:1 (45.0 MiB), http://r7:1 (30.0 MiB)"
        );
    }

    #[test]
    fn a_replica_that_measures_something_else_is_not_added() {
        let (replicas, options) = (Replica::numbered(2), SiteOptions::default());
        let one = || heap(&[("shop::keep", "", 0, 2)], &options);
        let fleet = merged(
            &replicas,
            vec![one(), Heap { metric: Metric::new("cpu", "nanoseconds"), ..one() }],
            &options,
        );
        assert!(fleet.sites[0].amount.value >> 19 == 2 && fleet.replicas[1].outcome.is_err());
    }
}
