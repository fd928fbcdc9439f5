//! Folds each run of library frames into one row. A run ends where the stacks branch.

use super::layout::{Block, Content};
use crate::profile::Origin;
use crate::profile::named_stacks::NamedStacks;

/// Shorter runs are not folded, as that would save too little space.
const MIN_RUN_LENGTH: usize = 3;

/// Where each block is drawn while every fold is closed.
pub(super) struct Folds {
    pub(super) rows: Vec<usize>,
    /// The blocks of each run, starting with the one nearest the root. They share a row.
    pub(super) runs: Vec<Vec<usize>>,
    pub(super) is_folded: Vec<bool>,
}

impl Folds {
    pub(super) fn none(blocks: &[Block]) -> Self {
        let rows = blocks.iter().map(|block| block.depth).collect();
        Self { rows, runs: Vec::new(), is_folded: vec![false; blocks.len()] }
    }

    /// Never folds the root, the last frame of a stack, or a frame that the user's code calls directly.
    pub(super) fn of(blocks: &[Block], stacks: &NamedStacks<'_>) -> Self {
        let origin = |block: &Block| match block.content {
            Content::Function(name) => stacks.names[name as usize].1,
            _ => Origin::Unnamed,
        };
        let (mut only_child, mut has_child) = (vec![None; blocks.len()], vec![false; blocks.len()]);
        for (id, block) in blocks.iter().enumerate() {
            let Some(parent) = block.parent else { continue };
            has_child[parent] = true;
            if block.width == blocks[parent].width {
                only_child[parent] = Some(id);
            }
        }
        let may_fold = |&id: &usize| {
            let is_library = |block| matches!(origin(block), Origin::Standard | Origin::Dependency);
            let follows_own =
                blocks[id].parent.is_some_and(|parent| origin(&blocks[parent]) == Origin::Application);
            is_library(&blocks[id]) && has_child[id] && !follows_own
        };

        let mut folds = Self::none(blocks);
        // A block comes after its parent.
        for (id, block) in blocks.iter().enumerate() {
            let Some(parent) = block.parent.filter(|_| !folds.is_folded[id]) else { continue };
            folds.rows[id] = folds.rows[parent] + 1;
            let run: Vec<usize> =
                std::iter::successors(Some(id), |&id| only_child[id]).take_while(may_fold).collect();
            if run.len() >= MIN_RUN_LENGTH {
                for &member in &run {
                    (folds.rows[member], folds.is_folded[member]) = (folds.rows[id], true);
                }
                folds.runs.push(run);
            }
        }
        folds
    }
}
