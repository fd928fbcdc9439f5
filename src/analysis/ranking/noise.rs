//! The sampling error of a sum of samples, or of the change in such a sum.

use crate::profile::{Profile, Sample, View, sampling};

/// Variances, which add up over samples.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Noise {
    /// The sum of both profiles' variances. It is right if they have no block in common.
    independent: f64,
    /// The later variance minus the earlier. It is right if blocks were only allocated, or only freed.
    net: f64,
    /// The variance of the blocks that were allocated or freed in between. Those that stayed are the same in
    /// both profiles, and cancel.
    turnover: Option<f64>,
}

impl Noise {
    /// Gives a sample's noise, if the profile says how it was sampled. `is_continued` says that the view
    /// is one of a pair for which [`Profile::continues`] holds.
    pub(super) fn estimator(view: &View, is_continued: bool) -> Option<impl Fn(Sample<'_>) -> Self> {
        let (profile, name) = (&view.profile, &view.metric().name);
        // The noise in a change of live memory comes from the two heaps, which a profile of changes lacks.
        let is_change = profile.duration.is_some() && name.starts_with("inuse_")
            || profile.samples.iter().any(|sample| sample.values[view.metric] < 0);
        let variance = profile.variance(view.metric).filter(|_| !is_change)?;
        let cumulative = profile.metric_index(&name.replace("inuse_", "alloc_"));
        let cumulative_variance =
            cumulative.filter(|_| is_continued).and_then(|metric| profile.variance(metric));
        Some(move |sample: Sample<'_>| {
            let live = variance(sample);
            // Every allocation so far, plus every free.
            Self {
                independent: live,
                net: live,
                turnover: cumulative_variance
                    .as_ref()
                    .map(|cumulative_variance| 2.0 * cumulative_variance(sample) - live),
            }
        })
    }

    /// This noise as the earlier profile's part in a comparison.
    pub(super) fn subtracted(self) -> Self {
        Self { net: -self.net, turnover: self.turnover.map(|turnover| -turnover), ..self }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.independent += other.independent;
        self.net += other.net;
        if let Some(turnover) = other.turnover {
            *self.turnover.get_or_insert_default() += turnover;
        }
    }

    pub(super) fn margin(self) -> i64 {
        // Less turnover than change means that the counts were cleared in between. The slack is for rounding.
        let turnover = self.turnover.filter(|turnover| *turnover >= 0.9 * self.net.abs());
        sampling::margin(turnover.map_or(self.independent, |turnover| turnover.min(self.independent)))
    }
}

impl Profile {
    /// Gives the sampling variance of a sample's `metric`, or `None` if the profile does not say how
    /// it was sampled.
    fn variance(&self, metric: usize) -> Option<impl Fn(Sample<'_>) -> f64 + use<>> {
        let period = self.period.as_ref().filter(|period| period.value > 0)?;
        let interval = period.value as u64;
        let heap = self.objects_and_bytes(metric).filter(|_| period.metric.unit == "bytes");
        if heap.is_none() && period.metric.unit != self.metrics[metric].unit {
            return None;
        }
        Some(move |sample: Sample<'_>| {
            let value = sample.values[metric] as f64;
            let Some((objects, bytes)) = heap else {
                return value.abs() * interval as f64;
            };
            let (objects, bytes) = (sample.values[objects] as f64, sample.values[bytes] as f64);
            if bytes == 0.0 {
                0.0
            } else {
                sampling::byte_variance(objects, bytes, interval) * (value / bytes).powi(2)
            }
        })
    }

    /// The object count and the byte count that `metric` is one of.
    pub(super) fn objects_and_bytes(&self, metric: usize) -> Option<(usize, usize)> {
        let (family, _) = self.metrics[metric].name.split_once('_')?;
        Some((
            self.metric_index(&format!("{family}_objects"))?,
            self.metric_index(&format!("{family}_space"))?,
        ))
    }

    /// Whether this is a later heap of the same process, which has counted its allocations all along.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        let is_same_generation = self.identity.zip(earlier.identity).is_none_or(|(now, then)| now == then);
        let allocated = |profile: &Self| Some(profile.total(profile.metric_index("alloc_space")?));
        self.is_same_process(earlier) == Some(true)
            && is_same_generation
            && self.period == earlier.period
            && allocated(self).zip(allocated(earlier)).is_some_and(|(now, then)| now >= then)
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::ranking::{Amount, RankedSite, SiteOptions};
    use crate::profile::{
        Identity, Location, Metric, Period, ProcessId, Profile, View, ViewOptions, sampling,
    };

    const INTERVAL: u64 = 512 * 1024;
    const SIZE: u64 = 65_536;

    fn view_of(ever: u64, live: u64) -> View {
        let mut profile = Profile::new(Metric::whole_heap());
        profile.period = Some(Period::bytes(INTERVAL));
        profile.identity = Some(Identity { process: ProcessId { pid: 1, random: 1 }, generation: 0 });
        let [ever, live] = [ever, live].map(|samples| sampling::scale(samples, samples * SIZE, INTERVAL));
        let stack = [profile.add_location(Location::named("cache"))];
        profile.samples.add(&stack, &[], &[ever.0, ever.1, live.0, live.1]);
        View::new(&profile, &ViewOptions::default()).unwrap()
    }

    #[test]
    fn a_steady_cache_passes_its_margin_one_time_in_twenty_however_much_is_replaced() {
        let mut random = fastrand::Rng::with_seed(5);
        let chance = sampling::chance(SIZE as f64, INTERVAL);
        let mut sampled = |blocks: u64| (0..blocks).filter(|_| random.f64() < chance).count() as u64;
        for (kept, replaced, short_lived) in [(1_800, 200, 0), (0, 1_000, 0), (0, 1_000, 2_000)] {
            let is_false_alarm = |_: &u32| {
                let (kept, old, new, brief) =
                    (sampled(kept), sampled(replaced), sampled(replaced), sampled(short_lived));
                let (before, after) =
                    (view_of(kept + old, kept + old), view_of(kept + old + brief + new, kept + new));
                let amount = Amount::of(&RankedSite::all(&after, Some(&before), &SiteOptions::default()));
                amount.change().abs() > amount.margin().unwrap()
            };
            let alarms = (0..600).filter(is_false_alarm).count();
            assert!((15..=45).contains(&alarms), "{alarms} of 600 with {replaced} replaced");
        }
    }
}
