//! The classic flamegraph, drawn by inferno.
//!
//! inferno takes folded text, which repeats every name and can be a hundred times the size of the profile.
//! So it is given the tree that our own layout has pruned, with the thin frames merged in place.

use std::fmt::Write;

use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use super::layout::{self, Block, Content};
use crate::error::{Error, Result};
use crate::profile::View;
use crate::profile::names::NamedStacks;

const MAX_FOLDED_BYTES: usize = 4 << 20;

pub(super) fn render(view: &View, stacks: &NamedStacks<'_>, title: &str, summary: &str) -> Result<String> {
    let mut thinnest = layout::THINNEST_SHARE;
    let folded = loop {
        match fold(&layout::lay_out(stacks, thinnest), stacks) {
            Some(folded) => break folded,
            // Past the whole width, only the roots and their remainders are left.
            None => thinnest *= 2.0,
        }
    };
    let mut options = Options::default();
    options.title = printable(title);
    options.subtitle = Some(printable(&[summary, &view.profile.notes.join(" ")].join(". ")));
    options.count_name = printable(&view.metric().unit);
    options.text_truncate_direction = TextTruncateDirection::Left;
    options.deterministic = true;
    options.min_width = 0.0;
    let mut svg = Vec::new();
    from_lines(&mut options, folded.lines(), &mut svg)
        .map_err(|cause| Error::io("draw with inferno", &cause))?;
    Ok(String::from_utf8_lossy(&svg).into_owned())
}

/// `None` if the text is too long. inferno has no negative values, so growth and release keep their roots.
fn fold(blocks: &[Block], stacks: &NamedStacks<'_>) -> Option<String> {
    let has_release = blocks.iter().any(|block| block.is_release);
    let name = |block: &Block| match block.content {
        Content::Root => has_release.then(|| if block.is_release { "released" } else { "grew" }.to_owned()),
        Content::Remainder(count) => Some(format!("[{count} smaller]")),
        // A space could make the end of a name read as a count, or its start as a comment.
        Content::Function(id) => {
            let name: String = stacks.names[id as usize].0.chars().take(layout::LONGEST_NAME).collect();
            let is_unsafe = name.starts_with('#') || name.ends_with(|c: char| c.is_ascii_digit() || c == '.');
            Some(printable(&name).replace(';', ":").replace(' ', if is_unsafe { "\u{a0}" } else { " " }))
        }
    };
    let names: Vec<Option<String>> = blocks.iter().map(name).collect();
    let mut own: Vec<u128> = blocks.iter().map(|block| block.width).collect();
    blocks.iter().for_each(|block| block.parent.into_iter().for_each(|parent| own[parent] -= block.width));

    let mut text = String::new();
    for (id, value) in own.into_iter().enumerate().filter(|(_, value)| *value > 0) {
        let path = std::iter::successors(Some(id), |&id| blocks[id].parent);
        let mut path: Vec<&str> = path.filter_map(|id| names[id].as_deref()).collect();
        path.reverse();
        let _ = writeln!(text, "{} {value}", path.join(";"));
        if text.len() > MAX_FOLDED_BYTES {
            return None;
        }
    }
    Some(text)
}

/// XML has no way to write the rest.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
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
