//! The parameters and formats that every flamegraph route shares.

use std::io::{self, Write};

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

    pub(super) fn draw(&self, app: &App, profile: Profile) -> Result<Reply> {
        let mut view = View::new(&profile, &self.options).map_err(|error| error.about("metric"))?;
        drop(profile);
        Ok(match self.format {
            Format::Svg => {
                Reply::new("image/svg+xml; charset=utf-8", self.renderer.draw(&view, &self.style)?)
            }
            Format::Pprof => {
                view.profile.default_metric = Some(view.metric().name.clone());
                Reply::pprof(pprof::write(&view.profile))
            }
            Format::Folded => {
                let budget = app
                    .profiler
                    .room()
                    .map_or(MAX_FOLDED_BYTES, |room| (room / 2).clamp(MIB, MAX_FOLDED_BYTES));
                Reply::new(TEXT, fold_within(view, self.style.reverse, budget))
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
            _ => Err(Error::invalid_option(format!("{text:?} is not a format; choose svg, folded or pprof"))),
        }
    }
}

/// Folded text repeats every name, so it is measured first, and the smallest stacks merge until it fits.
fn fold_within(mut view: View, reverse: bool, budget: u64) -> Vec<u8> {
    loop {
        let mut length = Length(0);
        let _ = folded::write_to(&view, reverse, &mut length);
        let stacks = view.profile.samples.len();
        if length.0 <= budget || stacks <= 1 {
            let mut text = Vec::with_capacity(length.0 as usize);
            let _ = folded::write_to(&view, reverse, &mut text);
            return text;
        }
        view.profile = view.profile.largest((0.9 * stacks as f64 * budget as f64 / length.0 as f64) as usize);
    }
}

struct Length(u64);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folded_text_fits_its_budget_and_keeps_its_total() {
        let names: Vec<String> = (0..500).map(|index| format!("main;{index:040}")).collect();
        let stacks: Vec<(&str, i64)> = names.iter().map(String::as_str).zip(1..).collect();
        let view = View::new(&Profile::of_stacks(&stacks), &ViewOptions::default()).unwrap();
        let text = String::from_utf8(fold_within(view, false, 5_000)).unwrap();
        let total: i64 =
            text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum();
        assert!((2_500..=5_000).contains(&text.len()) && text.contains(&names[499]));
        assert_eq!(total, 500 * 501 / 2);
    }
}
