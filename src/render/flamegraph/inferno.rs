//! The classic flamegraph, drawn by inferno.
//!
//! inferno takes folded text, which repeats every name and can be a hundred times the size of the profile.
//! So it is given the tree that our own layout has pruned, with the thin frames merged in place.

use std::fmt::Write;

use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use super::graph::Graph;
use super::layout::{self, Block, Content};
use crate::error::{Error, Result};
use crate::profile::named_stacks::NamedStacks;
use crate::render::escape::replace_unprintable;

const MAX_FOLDED_BYTES: usize = 4 << 20;

pub(super) fn render(graph: &Graph<'_>) -> Result<String> {
    let Graph { view, stacks, .. } = graph;
    let mut min_width_share = layout::MIN_WIDTH_SHARE;
    let folded = loop {
        match folded_text(
            &layout::lay_out(stacks, min_width_share, graph.max_bytes()),
            stacks,
            graph.max_bytes(),
        ) {
            Some(folded) => break folded,
            // This ends: once the share is above 1, only the roots and their remainders are left.
            None => min_width_share *= 2.0,
        }
    };
    let mut options = Options::default();
    options.title = replace_unprintable(graph.title());
    options.subtitle = Some(replace_unprintable(&[graph.summary(), view.profile.notes.join(" ")].join(". ")));
    options.count_name = replace_unprintable(&view.metric().unit);
    options.text_truncate_direction = TextTruncateDirection::Left;
    options.deterministic = true;
    options.min_width = 0.0;
    let mut svg = Vec::new();
    from_lines(&mut options, folded.lines(), &mut svg)
        .map_err(|cause| Error::io("draw with inferno", &cause))?;
    Ok(String::from_utf8_lossy(&svg).into_owned())
}

/// `None` if the text is too long.
///
/// inferno has no negative values, so growth and release go under roots named `grew` and `released`.
fn folded_text(blocks: &[Block], stacks: &NamedStacks<'_>, max_bytes: usize) -> Option<String> {
    let has_release = blocks.iter().any(|block| block.is_release);
    let name = |block: &Block| match block.content {
        Content::Root => has_release.then(|| if block.is_release { "released" } else { "grew" }.to_owned()),
        Content::Remainder(count) => Some(format!("[{count} smaller]")),
        // inferno would read `worker 7` as a name and a count, and `# a` as a comment. A no-break space
        // prevents both.
        Content::Function(id) => {
            let name: String = stacks.names[id as usize].0.chars().take(layout::MAX_NAME_CHARS).collect();
            let is_ambiguous =
                name.starts_with('#') || name.ends_with(|c: char| c.is_ascii_digit() || c == '.');
            Some(
                replace_unprintable(&name)
                    .replace(';', ":")
                    .replace(' ', if is_ambiguous { "\u{a0}" } else { " " }),
            )
        }
    };
    let names: Vec<Option<String>> = blocks.iter().map(name).collect();
    let mut self_widths: Vec<u128> = blocks.iter().map(|block| block.width).collect();
    blocks
        .iter()
        .for_each(|block| block.parent.into_iter().for_each(|parent| self_widths[parent] -= block.width));

    let mut text = String::new();
    for (id, value) in self_widths.into_iter().enumerate().filter(|(_, value)| *value > 0) {
        let path = std::iter::successors(Some(id), |&id| blocks[id].parent);
        let mut path: Vec<&str> = path.filter_map(|id| names[id].as_deref()).collect();
        path.reverse();
        let _ = writeln!(text, "{} {value}", path.join(";"));
        if text.len() > max_bytes.min(MAX_FOLDED_BYTES) {
            return None;
        }
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use crate::profile::{Profile, View, ViewOptions};
    use crate::render::flamegraph::tests::titles_in;
    use crate::render::flamegraph::{Renderer, Style};

    fn titles(stacks: &[(&str, i64)]) -> Vec<String> {
        let view = View::new(&Profile::of_stacks(stacks), &ViewOptions::default()).unwrap();
        let style = Style { title: Some("</text>--><x>\u{1}".to_owned()), ..Style::default() };
        let svg = Renderer::Inferno.draw(&view, &style).unwrap();
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        titles_in(&roxmltree::Document::parse_with_options(&svg, options).unwrap())
    }

    #[test]
    fn every_byte_is_drawn_and_names_stay_text() {
        let expected = [
            "#\u{a0}a (30,000 bytes, 100.00%)",
            "</title>&\u{fffd} (9,999 bytes, 33.33%)",
            "[1 smaller] (1 bytes, 0.00%)",
            "all (30,000 bytes, 100%)",
            "worker\u{a0}7 (20,000 bytes, 66.67%)",
        ];
        let drawn = titles(&[("# a;worker 7", 20_000), ("# a;</title>&\u{1}", 9_999), ("# a;thin", 1)]);
        assert_eq!(drawn, expected);
    }

    #[test]
    fn growth_and_release_do_not_cancel_and_nothing_is_no_error() {
        let drawn = titles(&[("a", 30), ("b", -10)]);
        assert!(drawn.contains(&"released (10 bytes, 25.00%)".to_owned()), "{drawn:?}");
        assert_eq!(titles(&[]), ["all (0 B, 100.00%)"]);
    }

    #[test]
    fn deep_and_wide_stacks_are_pruned_until_their_text_fits() {
        let trunk = vec!["a_long_module_path::function".repeat(8); 100].join(";");
        let stacks: Vec<String> = (0..1_000).map(|index| format!("{trunk};f{index}")).collect();
        let drawn = titles(&stacks.iter().map(|stack| (stack.as_str(), 1)).collect::<Vec<_>>());
        assert!(drawn.contains(&"[1000 smaller] (1,000 bytes, 100.00%)".to_owned()));
    }
}
