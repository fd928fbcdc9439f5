//! Writes heaplens' own flamegraph as SVG. It uses `write!` instead of templates, because speed matters here.

use std::borrow::Cow;
use std::fmt::{self, Write};

use hashbrown::HashMap;

use super::decimal::Decimal;
use super::fold::Folds;
use super::graph::Graph;
use super::layout::{self, Block, Content};
use crate::profile::Origin;
use crate::profile::trace::describe_run;
use crate::render::escape::Escaped;

// zoom.js has copies of these four constants. Keep them equal.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const CHARACTER_WIDTH: f64 = 6.7;
const ROW_HEIGHT: usize = 18;

const MAX_NOTE_COLUMNS: usize = 170;

/// The root is at the top, so that the first screen of a deep graph shows the total and not empty space.
pub(super) fn render(graph: &Graph<'_>) -> String {
    let blocks = layout::lay_out(&graph.stacks, layout::MIN_WIDTH_SHARE, graph.max_bytes());
    let mut svg = String::with_capacity(blocks.len() * layout::BYTES_PER_FRAME);
    // Writing to a `String` cannot fail.
    let _ = write_graph(graph, &mut svg, &blocks);
    svg
}

fn write_graph(graph: &Graph<'_>, svg: &mut String, blocks: &[Block]) -> fmt::Result {
    let folds =
        if graph.view.options.all_frames { Folds::none(blocks) } else { Folds::of(blocks, &graph.stacks) };
    let notes: Vec<String> = graph.view.profile.notes.iter().flat_map(|note| wrap_note(note)).collect();
    let top = 84 + 16 * notes.len();
    let height = top + ROW_HEIGHT * (folds.rows.iter().max().unwrap_or(&0) + 2);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" class="flamegraph" viewBox="0 0 {WIDTH} {height}" width="100%" style="--height: {:.1}vw" preserveAspectRatio="xMinYMin" data-total="{}">"#,
        100.0 * height as f64 / WIDTH,
        graph.view.total()
    )?;
    writeln!(svg, "<style>{}</style>", include_str!("style.css"))?;
    writeln!(svg, r#"<rect class="paper" width="{WIDTH}" height="{height}"/>"#)?;
    writeln!(svg, r#"<text class="heading" x="{MARGIN}" y="26">{}</text>"#, Escaped(graph.title()))?;
    writeln!(svg, r#"<text class="quiet" x="{MARGIN}" y="46">{}</text>"#, Escaped(&graph.summary()))?;
    write_legend(graph, svg)?;
    for (line, note) in notes.iter().enumerate() {
        writeln!(svg, r#"<text class="note" x="{MARGIN}" y="{}">{}</text>"#, 64 + 16 * line, Escaped(note))?;
    }
    writeln!(svg, r#"<text id="details" class="quiet" x="{MARGIN}" y="{}"> </text>"#, top - 10)?;
    writeln!(svg, r#"<g id="frames">"#)?;
    let mut values = HashMap::new();
    let mut write_block = |block: &Block, name, y, attributes| {
        // Many blocks are equally wide.
        let value = values.entry((block.width, block.is_release)).or_insert_with(|| value_of(graph, block));
        write_block(graph, svg, block, name, value, y, attributes)
    };
    let y_of = |id: usize| top + folds.rows[id] * ROW_HEIGHT;
    for (id, block) in blocks.iter().enumerate().filter(|(id, _)| !folds.is_folded[*id]) {
        write_block(block, name_of(graph, block), y_of(id), "")?;
    }
    // Each fold is followed by its frames, hidden. The script shows them when the fold is opened.
    for run in &folds.runs {
        let names: Vec<(Cow<'_, str>, Origin)> = run.iter().map(|&id| name_of(graph, &blocks[id])).collect();
        let heading = format!("[+] {}", describe_run(names.iter().map(|(name, _)| &**name)));
        let origin = names.iter().map(|(_, origin)| *origin).max().unwrap_or(Origin::Dependency);
        write_block(&blocks[run[0]], (heading.into(), origin), y_of(run[0]), r#" class="fold""#)?;
        for (&id, name) in run.iter().zip(names) {
            write_block(&blocks[id], name, y_of(id), r#" class="folded" display="none""#)?;
        }
    }
    writeln!(svg, "</g>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("zoom.js"))
}

fn write_legend(graph: &Graph<'_>, svg: &mut String) -> fmt::Result {
    let entries = if graph.is_change {
        [
            ("grew", "grew"),
            ("grew faint", "in libraries"),
            ("shrank", "released"),
            ("shrank faint", "in libraries"),
        ]
    } else {
        [("own", "your code"), ("dependency", "dependency"), ("standard", "std, libc"), ("unnamed", "other")]
    };
    for ((class, label), x) in entries.into_iter().zip((770..).step_by(110)) {
        writeln!(svg, r#"<rect class="{class}" x="{x}" y="36" width="12" height="12" rx="2"/>"#)?;
        writeln!(svg, r#"<text class="quiet" x="{}" y="46">{label}</text>"#, x + 17)?;
    }
    Ok(())
}

fn name_of<'a>(graph: &'a Graph<'_>, block: &Block) -> (Cow<'a, str>, Origin) {
    match block.content {
        Content::Root if block.is_release => ("released".into(), Origin::Application),
        Content::Root if graph.is_change => ("grew".into(), Origin::Application),
        Content::Root => ("all".into(), Origin::Unnamed),
        Content::Remainder(count) => (format!("[{count} smaller]").into(), Origin::Unnamed),
        Content::Function(id) => match &graph.stacks.names[id as usize] {
            (name, origin) if name.len() <= layout::MAX_NAME_CHARS => (Cow::Borrowed(name), *origin),
            (name, origin) => (name.chars().take(layout::MAX_NAME_CHARS).collect(), *origin),
        },
    }
}

fn value_of(graph: &Graph<'_>, block: &Block) -> String {
    let sign = match (graph.is_change, block.is_release) {
        (false, _) => "",
        (true, false) => "+",
        (true, true) => "-",
    };
    format!("{sign}{}", graph.view.metric().format(i64::try_from(block.width).unwrap_or(i64::MAX)))
}

fn write_block(
    graph: &Graph<'_>,
    svg: &mut String,
    block: &Block,
    (name, origin): (Cow<'_, str>, Origin),
    value: &str,
    y: usize,
    attributes: &str,
) -> fmt::Result {
    let class = match (graph.is_change, block.is_release, origin) {
        (true, true, Origin::Application) => "shrank",
        (true, true, _) => "shrank faint",
        (true, false, Origin::Application) => "grew",
        (true, false, _) => "grew faint",
        (false, _, Origin::Application) => "own",
        (false, _, Origin::Dependency) => "dependency",
        (false, _, Origin::Standard) => "standard",
        (false, _, Origin::Unnamed) => "unnamed",
    };
    let share = |value: u128| value as f64 / graph.total_width.max(1) as f64;
    // An empty graph still shows its root.
    let width_share = if graph.total_width == 0 && !block.is_release { 1.0 } else { share(block.width) };
    let (x, width) =
        (MARGIN + share(block.start) * (WIDTH - 2.0 * MARGIN), width_share * (WIDTH - 2.0 * MARGIN));
    write!(
        svg,
        r#"<g{attributes}><title>{} ({}, {}%)</title><rect class="{class}" x="{}" y="{y}" width="{}" height="17"/>"#,
        Escaped(&name),
        Escaped(value),
        Decimal::<2>(100.0 * width_share),
        Decimal::<3>(x),
        Decimal::<3>(width)
    )?;
    if let Some(label) = fit_label(&name, value, width) {
        write!(svg, r#"<text x="{}" y="{}">{}</text>"#, Decimal::<1>(x + 3.0), y + 12, Escaped(&label))?;
    }
    writeln!(svg, "</g>")
}

/// The longest label that fits in `width` pixels. A long name loses its start, as the end is more specific.
fn fit_label(name: &str, value: &str, width: f64) -> Option<String> {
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

fn wrap_note(note: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in note.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < MAX_NOTE_COLUMNS => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
