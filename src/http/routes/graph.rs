//! The parameters and formats that every flamegraph route shares.

use crate::error::{Error, Result};
use crate::format::{folded, pprof};
use crate::http::App;
use crate::http::params::Params;
use crate::http::reply::{Reply, TEXT};
use crate::profile::{Pattern, Profile, View, ViewOptions};
use crate::render::flamegraph::{Renderer, Style};
use crate::units::MIB;

pub(super) const PARAMS: &[&str] = &[
    "format",
    "metric",
    "focus",
    "ignore",
    "skip",
    "reverse",
    "all_frames",
    "title",
    "group_by",
    "renderer",
];
const MAX_FOLDED_BYTES: u64 = 64 * MIB;

pub(super) struct Graph {
    pub(super) format: Format,
    pub(super) options: ViewOptions,
    pub(super) style: Style,
    renderer: Renderer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Svg,
    Folded,
    Pprof,
}

/// Also for the routes that take no other option of a view.
pub(super) fn skip(params: &Params) -> Result<Option<Pattern>> {
    params.parsed("skip", Pattern::new)
}

impl Graph {
    pub(super) fn asked_by(params: &Params) -> Result<Self> {
        let mut graph =
            Self::in_format(params.parsed("format", Format::parse)?.unwrap_or(Format::Svg), params)?;
        graph.options.group_by = params.parsed("group_by", ViewOptions::parse_group)?;
        Ok(graph)
    }

    /// Leaves `format` and `group_by` to the caller.
    pub(super) fn in_format(format: Format, params: &Params) -> Result<Self> {
        let options = ViewOptions {
            metric: params.text("metric").map(str::to_owned),
            focus: params.parsed("focus", Pattern::new)?,
            ignore: params.parsed("ignore", Pattern::new)?,
            skip: skip(params)?,
            all_frames: params.flag("all_frames")?,
            group_by: None,
        };
        let title = params.text("title").map(str::to_owned);
        Ok(Self {
            format,
            options,
            style: Style { title, reverse: params.flag("reverse")?, ..Style::default() },
            renderer: params.parsed("renderer", Renderer::parse)?.unwrap_or_default(),
        })
    }

    /// Whether it asks for a pprof file with nothing left out or changed.
    pub(super) fn is_plain_pprof(&self) -> bool {
        self.format == Format::Pprof
            && matches!(
                self.options,
                ViewOptions {
                    metric: None,
                    focus: None,
                    ignore: None,
                    skip: None,
                    all_frames: true,
                    group_by: None
                }
            )
    }

    pub(super) fn draw(&self, app: &App, profile: Profile) -> Result<Reply> {
        let (profile, budget) = (app.profiler().fit_to_budget(profile)?, app.profiler().budget());
        self.draw_view(
            budget,
            View::consuming(profile, &self.options).map_err(|error| error.about("metric"))?,
        )
    }

    pub(super) fn draw_view(&self, budget: Option<u64>, mut view: View) -> Result<Reply> {
        Ok(match self.format {
            Format::Svg => Reply::new(
                "image/svg+xml; charset=utf-8",
                self.renderer.draw(&view, &Style { budget, ..self.style.clone() })?,
            ),
            Format::Pprof => {
                view.profile.default_metric = Some(view.metric().name.clone());
                Reply::pprof(pprof::write(&view.profile))
            }
            Format::Folded => {
                let max_bytes = MAX_FOLDED_BYTES.min(budget.unwrap_or(u64::MAX) / 2);
                Reply::new(TEXT, folded::write_within(&view, self.style.reverse, max_bytes))
            }
        })
    }
}

impl Format {
    pub(super) fn parse(text: &str) -> Result<Self> {
        match text {
            "svg" => Ok(Self::Svg),
            "folded" => Ok(Self::Folded),
            "pprof" => Ok(Self::Pprof),
            _ => Err(Error::invalid_option(format!("{text:?} is not a format"))
                .with_fix("choose svg, folded or pprof")),
        }
    }
}
