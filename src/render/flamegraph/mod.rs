//! A view as one self-contained SVG. It reads without its script, which adds zoom and search.

mod fold;
#[cfg(feature = "inferno")]
mod inferno;
mod layout;

use std::fmt::{self, Write};

use self::fold::Folds;
use self::layout::{Block, Content};
use super::Escaped;
use crate::error::{Error, Result};
use crate::profile::names::NamedStacks;
use crate::profile::trace::describe_run;
use crate::profile::{Origin, View};
use crate::units;

// zoom.js repeats these four.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const CHARACTER_WIDTH: f64 = 6.7;
const ROW_HEIGHT: usize = 18;
const NOTE_COLUMNS: usize = 170;

#[derive(Clone, Debug, Default)]
pub(crate) struct Style {
    pub(crate) title: Option<String>,
    /// Start from the allocating function, and branch out to its callers.
    pub(crate) reverse: bool,
    /// The values are changes, even if none is negative.
    pub(crate) is_change: bool,
}

/// What draws the graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Renderer {
    #[default]
    Heaplens,
    #[cfg(feature = "inferno")]
    Inferno,
}

impl Renderer {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        match text {
            "heaplens" => Ok(Self::Heaplens),
            #[cfg(feature = "inferno")]
            "inferno" => Ok(Self::Inferno),
            #[cfg(not(feature = "inferno"))]
            "inferno" => Err(Error::unavailable("this build has no inferno").with_fix(
                "turn on heaplens' `inferno` feature, or draw it elsewhere with `heaplens flame URL \
             --renderer inferno`",
            )),
            _ => Err(Error::invalid_option(format!("{text:?} is not a renderer"))
                .with_fix("choose heaplens or inferno")),
        }
    }

    pub(crate) fn draw(self, view: &View, style: &Style) -> Result<String> {
        let graph = Graph::new(view, style);
        match self {
            // inferno takes an empty profile for an error, where ours says why it is empty.
            #[cfg(feature = "inferno")]
            Self::Inferno if graph.whole > 0 => {
                inferno::render(view, &graph.stacks, graph.title(), &graph.summary())
            }
            _ => Ok(graph.svg()),
        }
    }
}

/// The root is at the top, so that a deep graph opens on its total rather than on empty space.
pub(crate) fn render(view: &View, style: &Style) -> String {
    Graph::new(view, style).svg()
}

struct Graph<'a> {
    view: &'a View,
    style: &'a Style,
    stacks: NamedStacks<'a>,
    is_change: bool,
    whole: u128,
}

impl<'a> Graph<'a> {
    fn new(view: &'a View, style: &'a Style) -> Self {
        let stacks = NamedStacks::new(view, style.reverse);
        Self {
            view,
            style,
            is_change: style.is_change || stacks.rows.iter().any(|row| row.value < 0),
            whole: stacks.rows.iter().map(|row| u128::from(row.value.unsigned_abs())).sum(),
            stacks,
        }
    }

    fn svg(&self) -> String {
        let mut svg = String::new();
        // Writing to a `String` cannot fail.
        let _ = self.write(&mut svg, &layout::lay_out(&self.stacks, layout::THINNEST_SHARE));
        svg
    }

    fn write(&self, svg: &mut String, blocks: &[Block]) -> fmt::Result {
        let folds =
            if self.view.options.all_frames { Folds::none(blocks) } else { Folds::of(blocks, &self.stacks) };
        let notes: Vec<String> = self.view.profile.notes.iter().flat_map(|note| wrap(note)).collect();
        let top = 84 + 16 * notes.len();
        let height = top + ROW_HEIGHT * (folds.rows.iter().max().unwrap_or(&0) + 2);
        writeln!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="flamegraph" viewBox="0 0 {WIDTH} {height}" width="100%" style="--height: {:.1}vw" preserveAspectRatio="xMinYMin" data-total="{}">"#,
            100.0 * height as f64 / WIDTH,
            self.view.total()
        )?;
        writeln!(svg, "<style>{}</style>", include_str!("style.css"))?;
        writeln!(svg, r#"<rect class="paper" width="{WIDTH}" height="{height}"/>"#)?;
        writeln!(svg, r#"<text class="heading" x="{MARGIN}" y="26">{}</text>"#, Escaped(self.title()))?;
        writeln!(svg, r#"<text class="quiet" x="{MARGIN}" y="46">{}</text>"#, Escaped(&self.summary()))?;
        self.write_legend(svg)?;
        for (line, note) in notes.iter().enumerate() {
            writeln!(
                svg,
                r#"<text class="note" x="{MARGIN}" y="{}">{}</text>"#,
                64 + 16 * line,
                Escaped(note)
            )?;
        }
        writeln!(svg, r#"<text id="details" class="quiet" x="{MARGIN}" y="{}"> </text>"#, top - 10)?;
        writeln!(svg, r#"<g id="frames">"#)?;
        let y_of = |id: usize| top + folds.rows[id] * ROW_HEIGHT;
        for (id, block) in blocks.iter().enumerate().filter(|(id, _)| !folds.is_folded[*id]) {
            self.write_block(svg, block, self.name_of(block), y_of(id), "")?;
        }
        // A fold's frames follow it, for the script to show in its place.
        for run in &folds.runs {
            let names: Vec<(String, Origin)> = run.iter().map(|&id| self.name_of(&blocks[id])).collect();
            let heading = format!("[+] {}", describe_run(names.iter().map(|(name, _)| name.as_str())));
            let origin = names.iter().map(|(_, origin)| *origin).max().unwrap_or(Origin::Dependency);
            self.write_block(svg, &blocks[run[0]], (heading, origin), y_of(run[0]), r#" class="fold""#)?;
            for (&id, name) in run.iter().zip(names) {
                self.write_block(svg, &blocks[id], name, y_of(id), r#" class="folded" display="none""#)?;
            }
        }
        writeln!(svg, "</g>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("zoom.js"))
    }

    fn title(&self) -> &str {
        if let Some(title) = &self.style.title {
            return title;
        }
        match self.view.metric().name.as_str() {
            _ if self.is_change => "What grew and what was released",
            "inuse_space" => "Live heap",
            "inuse_objects" => "Live objects",
            "alloc_space" => "Bytes allocated",
            "alloc_objects" => "Objects allocated",
            "cpu" => "CPU time",
            _ => "Flamegraph",
        }
    }

    fn summary(&self) -> String {
        let (profile, metric, total) = (&self.view.profile, self.view.metric(), self.view.total());
        let mut summary = match self.is_change {
            true => {
                format!("Net {}{} of {}", if total < 0 { "" } else { "+" }, metric.format(total), metric.name)
            }
            false => format!("{} of {}", metric.format(total), metric.name),
        };
        if let Some(duration) = profile.duration {
            summary += &format!(" over {}", units::format_duration(duration));
        }
        if let Some(period) = profile.period.as_ref().filter(|period| period.value > 1) {
            summary += &format!(", estimated from one sample every {}", period.metric.format(period.value));
        }
        summary
    }

    fn write_legend(&self, svg: &mut String) -> fmt::Result {
        let keys = match self.is_change {
            true => [
                ("grew", "grew"),
                ("grew faint", "in libraries"),
                ("shrank", "released"),
                ("shrank faint", "in libraries"),
            ],
            false => [
                ("own", "your code"),
                ("dependency", "dependency"),
                ("standard", "std, libc"),
                ("unnamed", "other"),
            ],
        };
        for ((class, label), x) in keys.into_iter().zip((770..).step_by(110)) {
            writeln!(svg, r#"<rect class="{class}" x="{x}" y="36" width="12" height="12" rx="2"/>"#)?;
            writeln!(svg, r#"<text class="quiet" x="{}" y="46">{label}</text>"#, x + 17)?;
        }
        Ok(())
    }

    fn name_of(&self, block: &Block) -> (String, Origin) {
        match block.content {
            Content::Root if block.is_release => ("released".to_owned(), Origin::Application),
            Content::Root if self.is_change => ("grew".to_owned(), Origin::Application),
            Content::Root => ("all".to_owned(), Origin::Unnamed),
            Content::Remainder(count) => (format!("[{count} smaller]"), Origin::Unnamed),
            Content::Function(id) => {
                let (name, origin) = &self.stacks.names[id as usize];
                (name.chars().take(layout::LONGEST_NAME).collect(), *origin)
            }
        }
    }

    fn write_block(
        &self,
        svg: &mut String,
        block: &Block,
        (name, origin): (String, Origin),
        y: usize,
        attributes: &str,
    ) -> fmt::Result {
        let (sign, class) = match (self.is_change, block.is_release, origin) {
            (true, true, Origin::Application) => ("-", "shrank"),
            (true, true, _) => ("-", "shrank faint"),
            (true, false, Origin::Application) => ("+", "grew"),
            (true, false, _) => ("+", "grew faint"),
            (false, _, Origin::Application) => ("", "own"),
            (false, _, Origin::Dependency) => ("", "dependency"),
            (false, _, Origin::Standard) => ("", "standard"),
            (false, _, Origin::Unnamed) => ("", "unnamed"),
        };
        let share = |value: u128| value as f64 / self.whole.max(1) as f64;
        // An empty graph still shows its root.
        let width_share = if self.whole == 0 && !block.is_release { 1.0 } else { share(block.width) };
        let (x, width) =
            (MARGIN + share(block.start) * (WIDTH - 2.0 * MARGIN), width_share * (WIDTH - 2.0 * MARGIN));
        let value =
            format!("{sign}{}", self.view.metric().format(i64::try_from(block.width).unwrap_or(i64::MAX)));
        write!(
            svg,
            "<g{attributes}><title>{} ({}, {:.2}%)</title>",
            Escaped(&name),
            Escaped(&value),
            100.0 * width_share
        )?;
        write!(svg, r#"<rect class="{class}" x="{x:.3}" y="{y}" width="{width:.3}" height="17"/>"#)?;
        if let Some(label) = fit(&name, &value, width) {
            write!(svg, r#"<text x="{:.1}" y="{}">{}</text>"#, x + 3.0, y + 12, Escaped(&label))?;
        }
        writeln!(svg, "</g>")
    }
}

/// As much as fits in `width`. A name is cut at its start, since its end says most.
fn fit(name: &str, value: &str, width: f64) -> Option<String> {
    let columns = ((width - 6.0) / CHARACTER_WIDTH) as usize;
    let length = name.chars().count();
    if length + 2 + value.chars().count() <= columns {
        Some(format!("{name} {value}"))
    } else if length <= columns {
        Some(name.to_owned())
    } else if let Some(count) = name.strip_prefix("[+] ").and_then(|rest| rest.split(' ').next()) {
        [format!("[+] {count} frames"), "[+]".to_owned()].into_iter().find(|label| label.len() <= columns)
    } else {
        (columns >= 4).then(|| std::iter::once('…').chain(name.chars().skip(length - columns + 1)).collect())
    }
}

fn wrap(note: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in note.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < NOTE_COLUMNS => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Profile, ViewOptions};

    fn draw(stacks: &[(&str, i64)], style: &Style) -> String {
        render(&View::new(&Profile::of_stacks(stacks), &ViewOptions::default()).unwrap(), style)
    }

    fn titles(svg: &str) -> Vec<String> {
        titles_in(&roxmltree::Document::parse(svg).unwrap())
    }

    pub(super) fn titles_in(document: &roxmltree::Document<'_>) -> Vec<String> {
        let titles = document.descendants().filter(|node| node.has_tag_name("title"));
        let mut titles: Vec<String> = titles.map(|node| node.text().unwrap().to_owned()).collect();
        titles.sort();
        titles
    }

    #[test]
    fn an_empty_heap_is_a_valid_graph() {
        assert_eq!(titles(&draw(&[], &Style::default())), ["all (0 B, 100.00%)"]);
    }

    #[test]
    fn growth_and_release_do_not_cancel() {
        let svg = draw(&[("p;a", 20), ("p;b", 20), ("p;gone", -40)], &Style::default());
        let expected = [
            "a (+20 B, 25.00%)",
            "b (+20 B, 25.00%)",
            "gone (-40 B, 50.00%)",
            "grew (+40 B, 50.00%)",
            "p (+40 B, 50.00%)",
            "p (-40 B, 50.00%)",
            "released (-40 B, 50.00%)",
        ];
        assert_eq!(titles(&svg), expected);
    }

    #[test]
    fn reverse_merges_by_leaf() {
        let svg =
            draw(&[("a;leaf", 1 << 20), ("b;leaf", 1 << 20)], &Style { reverse: true, ..Style::default() });
        assert!(titles(&svg).contains(&"leaf (2.0 MiB, 100.00%)".to_owned()));
    }

    #[test]
    fn thin_frames_merge_into_a_remainder_with_their_bytes() {
        let svg = draw(&[("p;big", 1 << 20), ("p;x", 3), ("p;y;z", 4)], &Style::default());
        assert!(titles(&svg).contains(&"[2 smaller] (7 B, 0.00%)".to_owned()));
    }

    #[test]
    fn a_run_of_dependency_frames_takes_one_row_unless_something_branches_off() {
        let run = "hyper::a;tower::b;tower::c;tower::d";
        let stacks =
            [(&*format!("{run};shop::add;{run};alloc::vec::push"), 3), (&format!("{run};shop::keep"), 1)];
        let svg = draw(&stacks, &Style::default());
        let document = roxmltree::Document::parse(&svg).unwrap();
        let shown = document.descendants().filter(|node| node.has_tag_name("title"));
        let mut rows: Vec<(u32, &str)> = (shown
            .filter(|title| !title.parent().unwrap().has_attribute("display")))
        .map(|title| {
            let y: u32 = title.next_sibling().unwrap().attribute("y").unwrap().parse().unwrap();
            ((y - 84) / 18, title.text().unwrap().split(" (").next().unwrap())
        })
        .collect();
        rows.sort_unstable();
        let expected = [
            (0, "all"),
            (1, "[+] 4 frames in tower, hyper"),
            (2, "shop::add"),
            (2, "shop::keep"),
            (3, "hyper::a"),
            (4, "[+] 3 frames in tower"),
            (5, "alloc::vec::push"),
        ];
        assert_eq!(rows, expected);
    }

    #[test]
    fn markup_in_names_and_titles_stays_text() {
        let hostile = "</title><script>&\"]]>\u{1}";
        let svg = draw(&[(hostile, 1)], &Style { title: Some(hostile.to_owned()), ..Style::default() });
        assert_eq!(titles(&svg)[0], "</title><script>&\"]]>\u{fffd} (1 B, 100.00%)");
        assert_eq!(svg.matches("<script>").count(), 1);
    }

    #[test]
    fn the_size_is_bounded_however_many_frames_are_wide_enough() {
        let tail = vec!["<T as a_long_module_path::Trait>::method".repeat(4); 60].join(";");
        let stacks: Vec<String> = (0..2_000).map(|index| format!("f{index};{tail}")).collect();
        let svg =
            draw(&stacks.iter().map(|stack| (stack.as_str(), 1)).collect::<Vec<_>>(), &Style::default());
        assert!((1_000_000..5_000_000).contains(&svg.len()), "{}", svg.len());
    }
}
