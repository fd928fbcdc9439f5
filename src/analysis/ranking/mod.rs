//! Sums a view by blamed function or line, and ranks the sums. `top`, `diff` and `Snapshot` give these.

mod align;
mod diff;
pub(crate) mod fingerprint;
mod noise;

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};

pub(crate) use self::align::align;
use self::noise::Noise;
use crate::error::Result;
use crate::profile::{Frame, Profile, View, ViewOptions};

/// How samples are grouped into sites.
#[derive(Clone, Debug, Default)]
pub(crate) struct SiteOptions {
    /// Each line of a function is a site of its own.
    pub(crate) by_line: bool,
    /// Each value of this label is a site of its own.
    pub(crate) group_by: Option<&'static str>,
}

/// A function, and what is credited to it.
pub(crate) struct RankedSite {
    /// The function's line that holds most, or that changed most.
    pub(crate) frame: Frame,
    pub(crate) other_lines: usize,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) amount: Amount,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount {
    /// In the view's metric.
    pub(crate) value: i64,
    /// The same in the earlier view of a comparison; otherwise zero.
    pub(crate) before: i64,
    /// Where the profile counts both, how many blocks and bytes lie behind `value`.
    pub(crate) objects_and_bytes: Option<(i64, i64)>,
    noise: Option<Noise>,
}

/// One site for each line. A profile may have millions, so each is held once, and sorted in place.
struct SitesByLine {
    sites: Vec<RankedSite>,
    indexes: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl SitesByLine {
    fn for_views<'a>(views: impl Iterator<Item = &'a View>) -> Self {
        let likely = views.map(|view| view.profile.samples.len().min(view.profile.locations.len())).max();
        Self {
            sites: Vec::with_capacity(likely.unwrap_or(0)),
            indexes: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
        }
    }

    fn add(&mut self, site: RankedSite) {
        let Self { sites, indexes, hasher } = self;
        let hash = |site: &RankedSite| hasher.hash_one((&site.frame, &site.group));
        let is_same = |&index: &u32| {
            sites[index as usize].frame == site.frame && sites[index as usize].group == site.group
        };
        let entry = indexes.entry(hash(&site), is_same, |&index| hash(&sites[index as usize]));
        let index = *entry.or_insert(sites.len() as u32).get() as usize;
        match sites.get_mut(index) {
            Some(known) => known.amount.add(site.amount),
            None => sites.push(site),
        }
    }
}

impl RankedSite {
    /// The sites of `view`, largest first; or with an `earlier` view, the greatest change first.
    pub(crate) fn all(view: &View, earlier: Option<&View>, options: &SiteOptions) -> Vec<Self> {
        let is_continued = earlier.is_some_and(|earlier| view.profile.continues(&earlier.profile));
        let mut lines = SitesByLine::for_views([view].into_iter().chain(earlier));
        credit(view, options, is_continued, |site| lines.add(site));
        if let Some(earlier) = earlier {
            credit(earlier, options, is_continued, |site| {
                let Amount { value, noise, .. } = site.amount;
                let amount =
                    Amount { before: value, noise: noise.map(Noise::subtracted), ..Amount::default() };
                lines.add(Self { amount, ..site });
            });
        }
        let mut sites = lines.sites;
        drop(lines.indexes);
        if !options.by_line {
            // In another build, the same line may have another number, and the same file another path.
            let are_lines_comparable = earlier.is_none() || is_continued;
            // A function's largest line comes first.
            sites.sort_unstable_by(|a, b| {
                a.function(are_lines_comparable)
                    .cmp(&b.function(are_lines_comparable))
                    .then_with(|| a.rank().cmp(&b.rank()))
            });
            sites.dedup_by(|next, kept| {
                let is_same = next.function(are_lines_comparable) == kept.function(are_lines_comparable)
                    && !(are_lines_comparable && next.frame.may_share_its_name());
                if is_same {
                    kept.amount.add(next.amount);
                    kept.other_lines += usize::from(next.amount.change() != 0);
                }
                is_same
            });
        }
        sites.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        sites
    }

    /// From an earlier profile to a later one: the total, and the sites that changed. `metric` is an index into the
    /// metrics that both have.
    pub(crate) fn changes(
        profiles: [Profile; 2],
        metric: usize,
        view: &ViewOptions,
        options: &SiteOptions,
    ) -> Result<(Amount, Vec<Self>)> {
        // Stacks that cancel in the graph must be credited alike here, whether they match as they were
        // taken or only once tidied, as when one profile was saved by `convert`.
        // Skipped frames stay until then: across processes, only they tell a caller's lines apart.
        let unskipped = ViewOptions { skip: None, ..view.clone() };
        let [before, after] = align(profiles)?.map(|profile| View::new(&profile, &unskipped));
        let tidy = align([before?.profile, after?.profile])?;
        let [before, after] = tidy.map(|profile| View { profile, metric, options: view.clone() });

        let mut sites = Self::all(&after, Some(&before), options);
        let total = Amount::of(&sites);
        sites.retain(|site| site.amount.change() != 0);
        Ok((total, sites))
    }

    /// Two C files may each have a static function of one name.
    fn function(&self, by_file: bool) -> impl Ord {
        (&self.frame.function, &self.group, by_file.then(|| self.frame.own_file()))
    }

    pub(crate) fn rank(&self) -> impl Ord {
        (
            Reverse(self.amount.change().unsigned_abs()),
            self.function(false),
            &self.frame.file,
            self.frame.line,
        )
    }
}

impl Amount {
    pub(crate) fn of(sites: &[RankedSite]) -> Self {
        let mut sum = Self::default();
        sites.iter().for_each(|site| sum.add(site.amount));
        sum
    }

    pub(crate) fn change(&self) -> i64 {
        self.value.saturating_sub(self.before)
    }

    /// Half the 95% interval of [`Amount::change`], if the profile says how it was sampled.
    pub(crate) fn margin(&self) -> Option<i64> {
        self.noise.map(Noise::margin)
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.before = self.before.saturating_add(other.before);
        if let Some((objects, bytes)) = other.objects_and_bytes {
            let sums = self.objects_and_bytes.get_or_insert_default();
            *sums = (sums.0.saturating_add(objects), sums.1.saturating_add(bytes));
        }
        if let Some(noise) = other.noise {
            self.noise.get_or_insert_default().add(noise);
        }
    }
}

fn credit(view: &View, options: &SiteOptions, is_continued: bool, mut add: impl FnMut(RankedSite)) {
    let profile = &view.profile;
    let blame = view.blame();
    let noise = Noise::estimator(view, is_continued);
    let heap = profile.objects_and_bytes(view.metric);
    for sample in profile.samples.iter().filter(|sample| is_continued || sample.values[view.metric] != 0) {
        let group = sample.labels.iter().find(|label| Some(&*label.key) == options.group_by);
        let amount = Amount {
            value: sample.values[view.metric],
            before: 0,
            objects_and_bytes: heap.map(|(objects, bytes)| (sample.values[objects], sample.values[bytes])),
            noise: noise.as_ref().map(|noise| noise(sample)),
        };
        let group = group.map(|label| label.value.clone());
        add(RankedSite { frame: blame.frame(sample.stack), other_lines: 0, group, amount });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Location;

    #[test]
    fn static_functions_of_one_name_stay_apart() {
        let mut heap = Profile::of_stacks(&[]);
        for (file, line) in [("a.c", 1), ("b.c", 2), ("a.c", 4)] {
            let frame = Frame { file: file.into(), line, ..Frame::named("init") };
            let place = heap.add_location(Location { frames: [frame].into(), ..Location::default() });
            heap.samples.add(&[place], &[], &[line.into()]);
        }
        let sites = RankedSite::all(
            &View::new(&heap, &ViewOptions::default()).unwrap(),
            None,
            &SiteOptions::default(),
        );
        assert_eq!(
            sites.iter().map(|site| (&*site.frame.file, site.amount.value)).collect::<Vec<_>>(),
            [("a.c", 5), ("b.c", 2)]
        );
    }

    #[test]
    fn lines_are_summed_unless_their_name_may_be_that_of_several_functions() {
        for (name, expected) in
            [("shop::cart::add", &[30][..]), ("cart::add", &[20, 10]), ("cart::{async_fn#0}", &[20, 10])]
        {
            let mut heap = Profile::of_stacks(&[]);
            for line in [10, 20] {
                let frame = Frame { file: "src/cart.rs".into(), line, ..Frame::named(name) };
                let place = heap.add_location(Location { frames: [frame].into(), ..Location::default() });
                heap.samples.add(&[place], &[], &[line.into()]);
            }
            let view = View::new(&heap, &ViewOptions::default()).unwrap();
            let sites = RankedSite::all(&view, None, &SiteOptions::default());
            assert_eq!(sites.iter().map(|site| site.amount.value).collect::<Vec<_>>(), expected);
        }
    }
}
