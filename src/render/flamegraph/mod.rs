//! A view as one self-contained SVG. It reads without its script, which adds zoom and search.

mod layout;

use std::fmt::{self, Write};

use self::layout::{Block, Content};
use super::Escaped;
use crate::profile::names::NamedStacks;
use crate::profile::{Origin, View};
use crate::units;

// zoom.js repeats the width, the margin and the character width.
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

/// The root is at the top, so that a deep graph opens on its total rather than on empty space.
pub(crate) fn render(view: &View, style: &Style) -> String {
    let stacks = NamedStacks::new(view, style.reverse);
    let blocks = layout::lay_out(&stacks);
    let graph = Graph {
        view,
        style,
        is_change: style.is_change || blocks.iter().any(|block| block.is_release),
        whole: blocks.iter().filter(|block| block.content == Content::Root).map(|root| root.width).sum(),
        stacks,
    };
    let mut svg = String::new();
    // Writing to a `String` cannot fail.
    let _ = graph.write(&mut svg, &blocks);
    svg
}

struct Graph<'a> {
    view: &'a View,
    style: &'a Style,
    stacks: NamedStacks<'a>,
    is_change: bool,
    whole: u128,
}

impl Graph<'_> {
    fn write(&self, svg: &mut String, blocks: &[Block]) -> fmt::Result {
        let notes: Vec<String> = self.view.profile.notes.iter().flat_map(|note| wrap(note)).collect();
        let top = 84 + 16 * notes.len();
        let height = top + ROW_HEIGHT * (blocks.iter().map(|block| block.depth).max().unwrap_or(0) + 2);
        let title = self.style.title.as_deref().unwrap_or(self.default_title());
        writeln!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="flamegraph" viewBox="0 0 {WIDTH} {height}" width="100%" style="--height: {:.1}vw" preserveAspectRatio="xMinYMin" data-total="{}">"#,
            100.0 * height as f64 / WIDTH,
            self.view.total()
        )?;
        writeln!(svg, "<style>{}</style>", include_str!("style.css"))?;
        writeln!(svg, r#"<rect class="paper" width="{WIDTH}" height="{height}"/>"#)?;
        writeln!(svg, r#"<text class="heading" x="{MARGIN}" y="26">{}</text>"#, Escaped(title))?;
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
        blocks.iter().try_for_each(|block| self.write_block(svg, block, top))?;
        writeln!(svg, "</g>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("zoom.js"))
    }

    fn default_title(&self) -> &str {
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

    fn write_block(&self, svg: &mut String, block: &Block, top: usize) -> fmt::Result {
        let (name, origin) = match block.content {
            Content::Root if block.is_release => ("released".to_owned(), Origin::Application),
            Content::Root if self.is_change => ("grew".to_owned(), Origin::Application),
            Content::Root => ("all".to_owned(), Origin::Unnamed),
            Content::Remainder(count) => (format!("[{count} smaller]"), Origin::Unnamed),
            Content::Function(id) => {
                let (name, origin) = &self.stacks.names[id as usize];
                (name.chars().take(layout::LONGEST_NAME).collect(), *origin)
            }
        };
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
        let y = top + block.depth * ROW_HEIGHT;
        let value =
            format!("{sign}{}", self.view.metric().format(i64::try_from(block.width).unwrap_or(i64::MAX)));
        write!(
            svg,
            "<g><title>{} ({}, {:.2}%)</title>",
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
        let document = roxmltree::Document::parse(svg).unwrap();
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
