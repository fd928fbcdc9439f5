//! Puts each hop into words.

use hashbrown::HashMap;

use super::groups::{Forest, Group, merge};
use super::sites::{Dependency, Kind};
use super::type_names::{short_type, task_name, type_arguments};
use crate::profile::{Frame, ProcessAddress, short_name};
use crate::scan::{Label, Node};
use crate::units::format_bytes;

/// Reads the program's symbols. Each call gives one answer for each question.
pub(crate) trait Symbols {
    fn statics(&self, addresses: &[ProcessAddress]) -> Vec<Option<String>>;

    /// By their offsets in the program's own.
    fn thread_locals(&self, offsets: &[u64]) -> Vec<Option<String>>;

    /// The functions at each address, innermost first and with their type arguments.
    fn generic_names(&self, addresses: &[ProcessAddress]) -> Vec<Vec<String>>;
}

pub(super) struct Namer<'a> {
    forest: &'a Forest<'a>,
    roots: &'a RootNames,
    generic_names: HashMap<ProcessAddress, Vec<String>>,
}

/// The symbols of the statics and the thread-locals that point into the heap.
pub(super) struct RootNames(HashMap<Label, String>);

impl RootNames {
    pub(super) fn new(forest: &Forest<'_>, symbols: &dyn Symbols) -> Self {
        let (mut statics, mut locals) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
        for label in forest.children_of(Node::TOP).iter().map(|&id| &forest.node(id).label) {
            match *label {
                Label::Static(address) => statics.extend([(label.clone(), ProcessAddress(address))]),
                Label::ThreadLocal(_, Some(offset)) => locals.extend([(label.clone(), offset)]),
                _ => {}
            }
        }
        let statics = statics.0.into_iter().zip(symbols.statics(&statics.1));
        let named = statics.chain(locals.0.into_iter().zip(symbols.thread_locals(&locals.1)));
        Self(named.filter_map(|(label, name)| Some((label, name?))).collect())
    }

    /// The roots of the reachable memory, merged by name.
    pub(super) fn groups(&self, forest: &Forest<'_>) -> Vec<Group> {
        let roots = forest.children_of(Node::TOP).iter().map(|&id| forest.group(id));
        let roots = roots.filter(|root| !matches!(root.label, Label::Lost | Label::Moved | Label::Spare));
        merge(roots.collect(), |root| self.name(&root.label).ok_or_else(|| root.label.clone()))
    }

    /// Whether it is one of heaplens' own statics, or of the allocator's.
    pub(super) fn is_own(&self, root: &Group) -> bool {
        let is_own = |name: &String| {
            ["heaplens::", "heaplens_", "_rjem_", "je_"].iter().any(|it| name.starts_with(it))
        };
        self.0.get(&root.label).is_some_and(is_own)
    }

    fn name(&self, label: &Label) -> Option<String> {
        Some(match (label, self.0.get(label)) {
            (Label::Static(_), Some(name)) => format!("static {name}"),
            (Label::Static(_), None) => "a static".to_owned(),
            (Label::ThreadLocal(thread, _), Some(name)) => format!("thread-local {name} of {thread}"),
            (Label::ThreadLocal(thread, _), None) => format!("a thread-local of {thread}"),
            (Label::Thread(thread), _) => format!("thread {thread}"),
            (Label::UnknownMemory, _) => "memory outside the heap".to_owned(),
            (Label::Rest, _) => "other blocks".to_owned(),
            _ => return None,
        })
    }
}

impl<'a> Namer<'a> {
    /// It can name these `hops`.
    pub(super) fn new<'g>(
        forest: &'a Forest<'a>,
        roots: &'a RootNames,
        hops: impl Iterator<Item = &'g Group>,
        symbols: &dyn Symbols,
    ) -> Self {
        let address = |hop: &Group| match hop.label {
            Label::Task(function) | Label::Object(function) => Some(ProcessAddress(function)),
            _ => Some(forest.constructor(hop)?.address),
        };
        let mut addresses: Vec<ProcessAddress> = hops.filter_map(address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        let generic_names = addresses.iter().copied().zip(symbols.generic_names(&addresses)).collect();
        Self { forest, roots, generic_names }
    }

    /// As a frame, with the line that allocated the hop's blocks.
    pub(super) fn frame(&self, hop: &Group) -> Frame {
        if let Some(name) = self.roots.name(&hop.label) {
            return Frame::named(&name);
        }
        let site = hop.site.map(|site| &self.forest.sites.all[site]);
        let dependency = self.forest.dependency(hop);
        let name = match (&hop.label, self.type_of(hop), site) {
            (Label::Task(_), Some(future), _) => format!("task {}", task_name(future)),
            (Label::Task(_), None, Some(site)) => {
                format!("task spawned at {}", short_name(&site.frame.function))
            }
            (Label::Task(_), None, None) => "a task".to_owned(),
            (_, Some(name), _) => {
                let by = dependency.map(|it| format!(" made by {}", it.name)).unwrap_or_default();
                self.with_pointer(hop, &short_type(name)) + &by
            }
            (_, None, Some(site)) => {
                let verb = if site.has_grown { "grown" } else { "allocated" };
                let by = match dependency {
                    Some(Dependency { name, line: Some(line) }) => format!(" by {name} ({line})"),
                    Some(Dependency { name, line: None }) => format!(" by {name}"),
                    None => String::new(),
                };
                format!("{} {verb}{by} at {}", self.noun(hop), short_name(&site.frame.function))
            }
            // A hop that is newer than the scan has no size.
            (_, None, None) if hop.blocks == 0 => self.noun(hop).to_owned(),
            (_, None, None) if hop.is_linked() => {
                format!("{} of {} each", self.noun(hop), format_bytes(hop.bytes / hop.blocks))
            }
            (_, None, None) => format!("{} of {}", self.noun(hop), format_bytes(hop.bytes / hop.blocks)),
        };
        Frame { function: name.into(), ..site.map(|site| site.frame.clone()).unwrap_or_default() }
    }

    fn noun(&self, hop: &Group) -> &'static str {
        match self.forest.kind(hop) {
            Kind::Channel if hop.is_linked() => "a channel's queue",
            Kind::Tree => Kind::Tree.words()[usize::from(hop.heads > 1)],
            // It is entered at both ends.
            Kind::List => Kind::List.words()[usize::from(hop.heads > 2)],
            _ if hop.is_linked() => "linked blocks",
            kind => kind.words()[usize::from(hop.heads > 1)],
        }
    }

    fn with_pointer(&self, hop: &Group, pointee: &str) -> String {
        let name = match self.forest.kind(hop) {
            kind @ (Kind::Box | Kind::Arc | Kind::Rc) => format!("{kind:?}<{pointee}>"),
            _ => pointee.to_owned(),
        };
        if hop.is_linked() { format!("linked {name}") } else { name }
    }

    fn type_of(&self, hop: &Group) -> Option<&str> {
        let name = if let Label::Task(function) | Label::Object(function) = hop.label {
            let expected = if matches!(hop.label, Label::Task(_)) { "poll<" } else { "drop_in_place<" };
            self.generic_names
                .get(&ProcessAddress(function))?
                .last()
                .filter(|name| name.contains(expected))?
        } else {
            let call = self.forest.constructor(hop)?;
            let names = self.generic_names.get(&call.address).filter(|names| names.len() == call.frame.1)?;
            &names[call.frame.0]
        };
        // A symbol has only the parameter's name.
        type_arguments(name).first().copied().filter(|name| name.len() > 1)
    }
}
