//! Stacks of names as one tree, in which each name is stored once.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::profile::Origin;

/// A longer name is cut, as in a flamegraph.
const MAX_NAME_CHARS: usize = 400;
/// In JSON, within an attribute of the page.
const BYTES_PER_FRAME: usize = 14;
const BYTES_PER_FUNCTION: usize = 40;

#[derive(Default)]
pub(super) struct CallTree {
    pub(super) functions: Vec<(String, Origin)>,
    pub(super) frames: Vec<(Option<usize>, usize)>,
    /// About how many bytes it adds to the page.
    pub(super) size: usize,
    function_ids: HashMap<Arc<str>, usize>,
    frame_ids: HashMap<(Option<usize>, usize), usize>,
}

impl CallTree {
    /// The frame of `name` under `caller`.
    pub(super) fn frame(&mut self, caller: Option<usize>, name: &Arc<str>, origin: Origin) -> usize {
        let function = *self.function_ids.entry(name.clone()).or_insert_with(|| {
            let name = cut(name);
            self.size += BYTES_PER_FUNCTION + name.len() + 5 * name.matches(['<', '>', '&', '"']).count();
            self.functions.push((name, origin));
            self.functions.len() - 1
        });
        *self.frame_ids.entry((caller, function)).or_insert_with(|| {
            self.size += BYTES_PER_FRAME;
            self.frames.push((caller, function));
            self.frames.len() - 1
        })
    }
}

pub(super) fn cut(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).collect()
}
