//! What the stack of an allocation says about the block: whose line it is, and what kind of container.

use hashbrown::HashMap;

use crate::profile::name_parts::{scope_and_name, split_impl};
use crate::profile::trace::called_dependency;
use crate::profile::{Blame, Frame, LocationId, ProcessAddress, Profile, end_of_path};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Block,
    Box,
    Arc,
    Rc,
    Vector,
    String,
    Buffer,
    Queue,
    Table,
    Tree,
    List,
    Channel,
}

const KINDS: &[(&str, Kind)] = &[
    ("alloc::boxed::", Kind::Box),
    ("alloc::sync::", Kind::Arc),
    ("alloc::rc::", Kind::Rc),
    ("alloc::vec::", Kind::Vector),
    ("smallvec::", Kind::Vector),
    ("alloc::string::", Kind::String),
    ("alloc::str::", Kind::String),
    ("alloc::fmt::", Kind::String),
    ("bytes::", Kind::Buffer),
    ("alloc::collections::vec_deque::", Kind::Queue),
    ("alloc::collections::binary_heap::", Kind::Queue),
    ("hashbrown::", Kind::Table),
    ("indexmap::", Kind::Table),
    ("slab::", Kind::Table),
    ("alloc::collections::btree::", Kind::Tree),
    ("alloc::collections::linked_list::", Kind::List),
    ("std::sync::mpmc::", Kind::Channel),
    ("tokio::sync::mpsc::", Kind::Channel),
    ("tokio::sync::broadcast::", Kind::Channel),
    ("crossbeam_channel::", Kind::Channel),
    ("futures_channel::mpsc::", Kind::Channel),
    ("async_channel::", Kind::Channel),
    ("flume::", Kind::Channel),
];
const GROWING_FUNCTIONS: &[&str] =
    &["push", "insert", "extend", "reserve", "grow", "resize", "send", "entry"];
/// Their first type argument is what the pointer points to.
const CONSTRUCTORS: &[&str] = &["new", "default", "pin", "new_cyclic"];

/// A line, and the kind of block that it allocated.
#[derive(Clone, Debug)]
pub(super) struct Site {
    pub(super) frame: Frame,
    pub(super) kind: Kind,
    pub(super) has_grown: bool,
    constructor: Option<InlinedCall>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct InlinedCall {
    pub(super) address: ProcessAddress,
    /// Its place among the frames at that address, and their number.
    pub(super) frame: (usize, usize),
}

/// A crate that allocated on behalf of a site.
#[derive(Clone)]
pub(super) struct Dependency {
    pub(super) name: String,
    /// As in `store.rs:198`.
    pub(super) line: Option<String>,
}

pub(super) type SiteId = usize;

pub(super) struct Sites {
    pub(super) all: Vec<Site>,
    /// For each of the profile's samples.
    pub(super) of_stack: Vec<SiteId>,
    /// For each that made a `Box`, an `Arc` or an `Rc`: the call whose name has its type. One line may make many types.
    pub(super) constructors: Vec<Option<InlinedCall>>,
    /// For each sample too, since one call of the user's may lead to many lines of a dependency.
    pub(super) dependencies: Vec<Option<Dependency>>,
}

impl Kind {
    /// Of one block, and of several.
    pub(super) fn words(self) -> [&'static str; 2] {
        match self {
            Self::Block => ["a block", "blocks"],
            Self::Box => ["a Box", "Boxes"],
            Self::Arc => ["an Arc", "Arcs"],
            Self::Rc => ["an Rc", "Rcs"],
            Self::Vector => ["a vector", "vectors"],
            Self::String => ["a string", "strings"],
            Self::Buffer => ["a buffer", "buffers"],
            Self::Queue => ["a queue", "queues"],
            Self::Table => ["a table", "tables"],
            Self::Tree => ["a tree", "trees"],
            Self::List => ["a list", "lists"],
            Self::Channel => ["a channel", "channels"],
        }
    }

    fn of(function: &str) -> Option<Self> {
        let (subject, _) = split_impl(function);
        KINDS.iter().find(|(path, _)| subject.starts_with(path)).map(|(_, kind)| *kind)
    }

    /// Whether the block that a `part` was called for is this one's own, and not that of one of its elements.
    fn is_made_of(self, part: Self) -> bool {
        match part {
            Self::Block => true,
            Self::Box => matches!(self, Self::Arc | Self::Rc | Self::Tree | Self::List | Self::Channel),
            Self::Arc | Self::Queue => self == Self::Channel,
            Self::Vector => matches!(self, Self::String | Self::Buffer | Self::Queue | Self::Table),
            _ => false,
        }
    }
}

impl Sites {
    pub(super) fn new(stacks: &Profile) -> Self {
        let (blame, mut ids, mut all) = (Blame::new(stacks, None), HashMap::new(), Vec::new());
        let id = |stack: &[LocationId]| {
            let site = Site::new(stacks, stack, blame.frame(stack));
            let constructor = site.constructor;
            let id = *ids.entry((site.frame.clone(), site.kind)).or_insert_with(|| {
                all.push(site);
                all.len() - 1
            });
            (id, constructor)
        };
        let (of_stack, constructors) = stacks.samples.iter().map(|sample| sample.stack).map(id).unzip();
        let dependency = |stack: &[LocationId]| {
            let frames = blame.trace(stack);
            let (name, at) = called_dependency(&frames)?;
            Some(Dependency {
                name,
                line: frames[at].location.as_deref().and_then(end_of_path).map(Into::into),
            })
        };
        let dependencies = stacks.samples.iter().map(|sample| dependency(sample.stack)).collect();
        Self { all, of_stack, constructors, dependencies }
    }
}

impl Site {
    fn new(stacks: &Profile, stack: &[LocationId], blamed: Frame) -> Self {
        let mut site = Self { frame: blamed.clone(), kind: Kind::Block, has_grown: false, constructor: None };
        let locations = stack.iter().map(|&id| stacks.location(id));
        let frames =
            locations.flat_map(|at| at.frames.iter().enumerate().map(move |(nth, frame)| (at, nth, frame)));
        for (location, nth, frame) in frames {
            if let Some(kind) = Kind::of(&frame.function) {
                let (_, name) = scope_and_name(&frame.function);
                if kind != site.kind && !kind.is_made_of(site.kind) || name.starts_with("clone") {
                    break;
                }
                if kind != site.kind {
                    (site.kind, site.constructor) = (kind, None);
                }
                site.has_grown |= GROWING_FUNCTIONS.iter().any(|start| name.starts_with(start));
                if matches!(kind, Kind::Box | Kind::Arc | Kind::Rc) && CONSTRUCTORS.contains(&name) {
                    let call = InlinedCall { address: location.address, frame: (nth, location.frames.len()) };
                    site.constructor = site.constructor.or(Some(call));
                }
            }
            if *frame == blamed {
                break;
            }
        }
        site
    }
}
