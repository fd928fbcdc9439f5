//! A view as one self-contained SVG. It is readable without its script, which adds zoom and search.

mod decimal;
mod fold;
mod graph;
#[cfg(feature = "inferno")]
mod inferno;
mod layout;
mod svg;

use self::graph::Graph;
pub(crate) use self::graph::Style;
use crate::error::{Error, Result};
use crate::profile::View;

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
            // inferno fails on an empty profile. Our renderer draws that one, with the notes that explain it.
            #[cfg(feature = "inferno")]
            Self::Inferno if graph.total_width > 0 => inferno::render(&graph),
            _ => Ok(svg::render(&graph)),
        }
    }
}

/// Draws with heaplens' own renderer, which cannot fail.
pub(crate) fn render(view: &View, style: &Style) -> String {
    svg::render(&Graph::new(view, style))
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
