//! Places the frames of a flamegraph. Frames too thin to see merge into a labelled remainder.

use std::collections::BinaryHeap;

use crate::profile::named_stacks::{NamedStacks, Row};

/// A frame narrower than this share of the graph is under a third of a pixel.
pub(super) const MIN_WIDTH_SHARE: f64 = 1.0 / 4_000.0;
/// What a frame adds to the SVG, apart from its name.
pub(super) const BYTES_PER_FRAME: usize = 190;
const MAX_SVG_BYTES: usize = 3 << 20;
/// A longer name is cut.
pub(super) const MAX_NAME_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// The root of all positive stacks, or of all negative ones.
    Root,
    /// An index into [`NamedStacks::names`].
    Function(u32),
    /// This many frames that were too thin to draw.
    Remainder(usize),
}

/// One rectangle of the graph. `start` and `width` are in the metric's unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub(super) content: Content,
    /// The parent's index in the list of blocks. A parent always comes before its children.
    pub(super) parent: Option<usize>,
    pub(super) depth: usize,
    pub(super) start: u128,
    pub(super) width: u128,
    pub(super) is_release: bool,
}

/// Positive and negative stacks grow from separate roots, so that they cannot cancel in a parent.
/// The widest frames get their children first, until the SVG would exceed `max_bytes` or [`MAX_SVG_BYTES`].
pub(super) fn lay_out(stacks: &NamedStacks, min_width_share: f64, max_bytes: usize) -> Vec<Block> {
    let (grown, released): (Vec<&Row>, Vec<&Row>) = stacks.rows.iter().partition(|row| row.value > 0);
    let min_width = (width_of(&grown) + width_of(&released)) as f64 * min_width_share;
    let root = |rows, start, is_release| Block {
        content: Content::Root,
        parent: None,
        depth: 0,
        start,
        width: width_of(rows),
        is_release,
    };
    let mut placed = vec![(root(&grown, 0, false), &grown[..])];
    if !released.is_empty() {
        placed.push((root(&released, width_of(&grown), true), &released[..]));
    }

    let mut pending: BinaryHeap<(u128, usize)> =
        placed.iter().zip(0..).map(|((root, _), id)| (root.width, id)).collect();
    let (mut bytes, mut name_lengths) = (0, vec![None; stacks.names.len()]);
    while let Some((_, id)) = pending.pop() {
        let (parent, rows) = placed[id];
        let name_of = |row: &Row| stacks.name_at(row, parent.depth);
        let mut next = Block { parent: Some(id), depth: parent.depth + 1, ..parent };
        let (mut thin_frames, mut thin_width) = (0, 0);
        let mut rest = rows;
        while let Some(name) = rest.first().map(|row| name_of(row)) {
            // Most frames have one child, and that needs no search.
            let count = match rest {
                [_, between @ .., last] if name_of(last) != name => {
                    1 + between.partition_point(|row| name_of(row) == name)
                }
                _ => rest.len(),
            };
            let rows;
            (rows, rest) = rest.split_at(count);
            let Some(name) = name else { continue };
            let width = width_of(rows);
            // Reserve bytes for one remainder under each pending frame.
            if (width as f64) < min_width
                || bytes + pending.len() * BYTES_PER_FRAME > max_bytes.min(MAX_SVG_BYTES)
            {
                thin_frames += 1;
                thin_width += width;
                continue;
            }
            let name_length = || max_escaped_length(&stacks.names[name as usize].0);
            bytes += BYTES_PER_FRAME + *name_lengths[name as usize].get_or_insert_with(name_length);
            pending.push((width, placed.len()));
            placed.push((Block { content: Content::Function(name), width, ..next }, rows));
            next.start += width;
        }
        if thin_frames > 0 {
            bytes += BYTES_PER_FRAME;
            placed.push((Block { content: Content::Remainder(thin_frames), width: thin_width, ..next }, &[]));
        }
    }
    placed.into_iter().map(|(block, _)| block).collect()
}

fn width_of(rows: &[&Row]) -> u128 {
    rows.iter().map(|row| u128::from(row.value.unsigned_abs())).sum()
}

/// An upper bound on the bytes that `name` takes in the SVG.
fn max_escaped_length(name: &str) -> usize {
    let length =
        |character: char| if character.is_ascii_alphanumeric() || ":_ ".contains(character) { 1 } else { 6 };
    name.chars().take(MAX_NAME_CHARS).map(length).sum()
}
