//! Holders for a terminal.

use super::table::{Printable, Tone};
use crate::render::holders::{Paragraph, Piece};

/// A line is broken between its hops and clauses to stay within this, and never inside a name.
const WIDTH: usize = 110;

/// With an empty line between the paragraphs.
pub(crate) fn render(paragraphs: &[Paragraph<'_>], indent: usize, colour: bool) -> String {
    let paragraph = |lines: &Paragraph<'_>| {
        let indents = [indent].into_iter().chain(std::iter::repeat(indent + 2));
        lines.iter().zip(indents).map(|(line, own)| wrap(line, own, colour)).collect::<String>()
    };
    paragraphs.iter().map(paragraph).collect::<Vec<_>>().join("\n")
}

fn wrap(line: &[Piece<'_>], indent: usize, colour: bool) -> String {
    let (mut text, mut column) = (" ".repeat(indent), indent);
    for (index, phrase) in line.split(|piece| matches!(piece, Piece::Gap)).enumerate() {
        let length: usize = phrase.iter().map(|piece| piece.text().chars().count()).sum();
        if index > 0 && column + 1 + length > WIDTH {
            text += &format!("\n{:indent$}  ", "");
            column = indent + 2;
        } else if index > 0 {
            text.push(' ');
            column += 1;
        }
        column += length;
        text.extend(
            phrase.iter().map(|piece| tone(piece).paint(&Printable(&piece.text()).to_string(), colour)),
        );
    }
    text + "\n"
}

fn tone(piece: &Piece<'_>) -> Tone {
    match piece {
        Piece::Size(_) => Tone::Strong,
        Piece::Location(_) | Piece::Arrow => Tone::Quiet,
        _ => Tone::Plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::holders::{Holder, Hop, Undecided};
    use crate::render::holders::paragraphs;
    use crate::units::MIB;

    fn holder(entries: u64, reachable: bool, cycle: bool, hops: &[&str]) -> Holder {
        let hop = |name: &&str| Hop { name: (*name).to_owned(), location: None };
        let (function, location) = ("shop::load".to_owned(), Some("model.rs:4".to_owned()));
        let path = hops.iter().map(hop).collect();
        Holder { bytes: MIB, objects: 1_200, entries, reachable, cycle, path, function, location }
    }

    fn text(holder: Holder) -> String {
        render(&paragraphs(&[holder], &[], 0, 1), 0, false)
    }

    #[test]
    fn each_kind_of_holder_has_its_words() {
        let by = "by shop::load (model.rs:4)";
        for (holder, expected) in [
            (
                holder(2, true, false, &["a", "b"]),
                format!("in 2 entries, allocated {by}, held through\n  a -> b"),
            ),
            (holder(1, true, false, &["a"]), format!("in 1,200 blocks, allocated {by}, held through\n  a")),
            (holder(0, true, false, &[]), format!("in 1,200 blocks, allocated {by}")),
            (
                holder(7_800, false, true, &["a", "b", "c"]),
                format!("unreachable: a cycle of a, b and c\n  7,800 cycles, allocated mostly {by}"),
            ),
            (
                holder(1, false, true, &["a"]),
                format!("unreachable: a cycle of a\n  1 cycle, allocated mostly {by}"),
            ),
            (
                holder(3, false, false, &["a"]),
                format!("unreachable: nothing points to a\n  3 such blocks, allocated mostly {by}"),
            ),
            (
                holder(0, false, false, &[]),
                format!("unreachable: nothing points to it\n  allocated mostly {by}"),
            ),
        ] {
            assert_eq!(text(holder), format!("1.0 MiB {expected}\n"));
        }
    }

    #[test]
    fn a_long_path_is_broken_before_an_arrow() {
        let name = "x".repeat(45);
        let text = text(holder(2, true, false, &[name.as_str(); 4]));
        assert!(text.ends_with(&format!("\n  {name} -> {name}\n    -> {name} -> {name}\n")), "{text}");
    }

    #[test]
    fn the_middle_of_a_very_long_path_is_counted() {
        let end =
            |hops: &[&str]| text(holder(2, true, false, hops)).lines().last().unwrap().trim().to_owned();
        assert_eq!(end(&["a", "b", "c", "d", "e", "f"]), "a -> b -> c -> d -> e -> f");
        assert_eq!(end(&["a", "b", "c", "d", "e", "f", "g"]), "a -> (2 hops) -> d -> e -> f -> g");
        assert_eq!(end(&["a", "Arc<B>", "c", "d", "e", "Arc<F>", "g"]), "a -> (4 hops) -> Arc<F> -> g");
    }

    #[test]
    fn every_byte_is_accounted_for_whatever_the_numbers() {
        let mut holders = vec![holder(2, true, false, &[]); 3];
        let text = render(&paragraphs(&holders, &[], 8 * MIB, 1), 0, false);
        let rest = "\n2.0 MiB more is in 2 smaller holders\n\n5.0 MiB more is spread too thin to list\n";
        assert!(text.ends_with(rest), "{text}");
        holders.iter_mut().for_each(|holder| holder.bytes = u64::MAX);
        assert_eq!(paragraphs(&holders, &[], 1, 2).len(), 3);
        assert_eq!(render(&paragraphs(&[], &[], 0, 1), 2, false), "  The scan found no holder.\n");
    }

    #[test]
    fn no_name_can_command_the_terminal() {
        let hostile = || "x\x1b[2J\r\n\u{202e}".to_owned();
        let path = vec![Hop { name: hostile(), location: Some(hostile()) }];
        let holders = [true, false].map(|reachable| Holder {
            reachable,
            path: path.clone(),
            function: hostile(),
            location: Some(hostile()),
            ..Holder::default()
        });
        let undecided =
            [Undecided { function: hostile(), location: Some(hostile()), ..Undecided::default() }];
        let text = render(&paragraphs(&holders, &undecided, 0, 9), 0, false);
        assert_eq!(text.matches("x\u{fffd}[2J\u{fffd}\u{fffd}\u{fffd}").count(), 10, "{text}");
    }
}
