//! What tracking found, as `/tracking?format=json` gives it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::profile::trace::TraceFrame;
use crate::profile::{Blame, Importer, Label, Profile, SPAN_LABEL, Sample, THREAD_LABEL, View, ViewOptions};
use crate::target::{Holding, TrackedBlocks, TrackingOptions};

const MAX_LISTED_SITES: usize = 1000;
/// A frame's name is kept twice, beside its line, and all that again as JSON.
const BYTES_PER_FRAME: u64 = 1024;
/// A site or a report with a deep stack.
pub(super) const BYTES_PER_DEEP_SITE: u64 = 128 * BYTES_PER_FRAME;
/// Tells a site's samples from those of sites that look the same once tidied.
const INDEX_LABEL: &str = "index";

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) active: bool,
    #[serde(flatten)]
    pub(crate) options: TrackingOptions,
    pub(crate) seconds: f64,
    pub(crate) missed_objects: u64,
    pub(crate) missed_bytes: u64,
    pub(crate) reports: Vec<Report>,
    pub(crate) reports_dropped: usize,
    pub(crate) bytes: u64,
    pub(crate) objects: u64,
    /// Largest first.
    pub(crate) sites: Vec<TrackedSite>,
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TrackedSite {
    #[serde(flatten)]
    pub(crate) details: SiteDetails,
    #[serde(flatten)]
    pub(crate) holding: Holding,
}

/// A site grew by another `backtrace_every`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub(crate) details: SiteDetails,
    pub(crate) bytes: u64,
    pub(crate) after_seconds: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SiteDetails {
    pub(crate) function: String,
    pub(crate) location: Option<String>,
    /// Innermost first.
    pub(crate) stack: Vec<String>,
    /// The same, with lines. An older service does not send it.
    #[serde(default)]
    pub(crate) frames: Vec<TraceFrame>,
    pub(crate) span: Option<String>,
    pub(crate) thread: Option<String>,
}

impl Listing {
    pub(super) fn with_sites(
        self,
        blocks: &TrackedBlocks,
        options: &ViewOptions,
        budget: Option<u64>,
    ) -> Result<Self> {
        let view = indexed_view(&blocks.profile, options)?;
        let mut by_site: BTreeMap<_, (Sample<'_>, Holding)> = BTreeMap::new();
        for (index, sample) in indexed_samples(&view) {
            let (key, holding) = (
                (sample.stack, sample.label(SPAN_LABEL), sample.label(THREAD_LABEL)),
                blocks.holdings[index],
            );
            by_site.entry(key).and_modify(|(_, held)| held.add(holding)).or_insert((sample, holding));
        }
        let mut ranked: Vec<_> = by_site.into_values().collect();
        ranked.sort_by_key(|(_, holding)| Reverse(holding.bytes));
        let blame = view.blame();
        let site = |&(sample, holding): &(Sample<'_>, Holding)| TrackedSite {
            details: SiteDetails::of(sample, &blame),
            holding,
        };
        let mut frames_left = budget.map_or(u64::MAX, |bytes| bytes / 3 / BYTES_PER_FRAME);
        let fits = |site: &TrackedSite| {
            let is_room_left = frames_left > 0;
            frames_left = frames_left.saturating_sub(site.details.frames.len() as u64 + 1);
            is_room_left
        };
        let sites: Vec<_> = ranked.iter().take(MAX_LISTED_SITES).map(site).take_while(fits).collect();
        let is_cut = sites.len() < ranked.len().min(MAX_LISTED_SITES);
        let cut = is_cut.then(|| "Memory is short, so only the largest sites are listed.".to_owned());
        Ok(Self {
            bytes: ranked.iter().map(|(_, holding)| holding.bytes).sum(),
            objects: ranked.iter().map(|(_, holding)| holding.objects).sum(),
            sites,
            notes: view.profile.notes.iter().map(|note| note.text.clone()).chain(cut).collect(),
            ..self
        })
    }
}

/// A view in which every sample still says which one of `profile`'s it was.
pub(super) fn indexed_view(profile: &Profile, options: &ViewOptions) -> Result<View> {
    let mut indexed = profile.emptied();
    let mut importer = Importer::new(&indexed, profile);
    for (index, sample) in profile.samples.iter().enumerate() {
        let labels = [sample.labels, &[Label::new(INDEX_LABEL, &index.to_string())]].concat();
        importer.add(sample.stack, &labels, sample.values, &mut indexed);
    }
    View::new(&indexed, &ViewOptions { group_by: None, ..options.clone() })
}

pub(super) fn indexed_samples(view: &View) -> impl Iterator<Item = (usize, Sample<'_>)> {
    view.profile.samples.iter().filter_map(|sample| Some((sample.label(INDEX_LABEL)?.parse().ok()?, sample)))
}

impl SiteDetails {
    pub(super) fn of(sample: Sample<'_>, blame: &Blame<'_>) -> Self {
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
