//! The timeline's part of the chart: a band for each of the largest sites, and a mark at the peak.

use maud::{Markup, html};

use super::plot::{Plot, coordinate};
use super::stack;
use crate::analysis::timeline::{Moment, Timeline};
use crate::profile::short_name;
use crate::units::format_bytes;

/// The style sheet has a colour for each.
const MAX_BANDS: usize = 7;
/// A site that never reaches this part of the highest snapshot would be too thin to see.
const MIN_PART: u64 = 100;

pub(super) struct Bands<'a> {
    timeline: &'a Timeline,
    /// From the bottom up.
    bands: Vec<Band<'a>>,
}

struct Band<'a> {
    /// `None` for all other sites.
    function: Option<&'a str>,
    class: String,
    /// For each snapshot.
    bytes: Vec<u64>,
}

impl<'a> Bands<'a> {
    /// The band of the function `suspect` lies lowest, where its slope is easiest to see.
    pub(super) fn of(timeline: &'a Timeline, suspect: Option<&str>) -> Self {
        let sums: Vec<Vec<u64>> = timeline.snapshots.iter().map(|moment| timeline.by_site(moment)).collect();
        let mut others: Vec<u64> = timeline.snapshots.iter().map(Moment::total).collect();
        let min_bytes = others.iter().max().map_or(0, |highest| highest / MIN_PART);
        let mut sites: Vec<usize> = (0..timeline.sites.len())
            .filter(|&site| sums.iter().any(|sums| sums[site] > min_bytes))
            .collect();
        // Functions in different files may share a name, and then it is not known which is meant.
        let namesakes = sites.iter().filter(|&&site| Some(&*timeline.sites[site].function) == suspect);
        let suspect = if let [&only] = Vec::from_iter(namesakes)[..] { Some(only) } else { None };
        sites.sort_by_key(|&site| Some(site) != suspect);

        let mut bands = Vec::new();
        for (rank, &site) in sites.iter().take(MAX_BANDS).enumerate() {
            let colour = rank.saturating_sub(usize::from(suspect.is_some()));
            let bytes: Vec<u64> = sums.iter().map(|sums| sums[site]).collect();
            others.iter_mut().zip(&bytes).for_each(|(rest, own)| *rest = rest.saturating_sub(*own));
            let class = if Some(site) == suspect { "suspect".to_owned() } else { format!("site-{colour}") };
            bands.push(Band { function: Some(&timeline.sites[site].function), class, bytes });
        }
        if others.iter().any(|&bytes| bytes > 0) {
            bands.push(Band { function: None, class: "other-sites".to_owned(), bytes: others });
        }
        Self { timeline, bands }
    }

    pub(super) fn has_suspect(&self) -> bool {
        self.bands.first().is_some_and(|band| band.class == "suspect")
    }

    /// The time of the latest thing that is drawn.
    pub(super) fn end(&self) -> f64 {
        let moments =
            self.timeline.snapshots.last().into_iter().chain(self.timeline.peak.iter().map(|it| &it.heap));
        moments.map(|moment| moment.at).fold(0.0, f64::max)
    }

    pub(super) fn peak_bytes(&self) -> Option<f64> {
        self.timeline.peak.as_ref().map(|it| it.peak.bytes as f64)
    }

    /// timeline.js reads the scale from the attributes.
    pub(super) fn draw(&self, plot: &Plot) -> Markup {
        let mut floor = vec![0.0; self.timeline.snapshots.len()];
        let edge = |heights: &[f64]| {
            let point =
                |(moment, bytes): (&Moment, &f64)| format!("{:.1},{:.1} ", plot.x(moment.at), plot.y(*bytes));
            self.timeline.snapshots.iter().zip(heights).map(point).collect::<Vec<_>>()
        };
        let outlines = self.bands.iter().map(|band| {
            let lower = edge(&floor);
            floor.iter_mut().zip(&band.bytes).for_each(|(height, bytes)| *height += *bytes as f64);
            (band, edge(&floor).into_iter().chain(lower.into_iter().rev()).collect::<String>())
        });
        html! {
            g id="bands" data-left=(plot.left) data-scale=(plot.x(1.0) - plot.left) data-top=(plot.top)
                data-bottom=(plot.bottom) {
                @for (band, outline) in outlines {
                    polygon class=(band.class) points=(outline) {
                        title { (band.function.map_or("Other sites".into(), short_name)) }
                    }
                }
            }
        }
    }

    /// A peak from before the first snapshot is drawn at the left edge, and one above the scale at the top.
    pub(super) fn mark_peak(&self, plot: &Plot) -> Markup {
        let Some(found) = &self.timeline.peak else { return html! {} };
        let (bytes, x) = (found.peak.bytes as f64, plot.x(found.heap.at.max(0.0)));
        let y = plot.y(bytes).max(plot.top + 6.0);
        let (label_x, anchor) = if x > plot.right - 220.0 { (x - 10.0, "end") } else { (x + 10.0, "start") };
        html! {
            g id="peak-mark" {
                line x1=(coordinate(x)) x2=(coordinate(x)) y1=(coordinate(y)) y2=(plot.bottom) {}
                circle cx=(coordinate(x)) cy=(coordinate(y)) r="5" {}
                text x=(coordinate(label_x)) y=(coordinate((y - 4.0).max(plot.top + 10.0))) text-anchor=(anchor) {
                    "peak " (format_bytes(found.peak.bytes))
                    @if bytes > plot.max_bytes { ", off the scale" }
                }
            }
        }
    }

    pub(super) fn legend(&self) -> Markup {
        html! {
            ul class="legend sites-legend" {
                @for band in &self.bands {
                    li class=(band.class) {
                        @if let Some(function) = band.function { (stack::function_name(function)) } @else { "Other sites" }
                    }
                }
            }
        }
    }
}
