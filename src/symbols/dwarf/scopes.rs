//! Puts a function's name together from the entries that were read.
//!
//! gcc gives no linkage name to a C++ function that cannot be seen from outside its file, such as a lambda
//! or a method in an anonymous namespace. Its own name may be just `operator()`, so its scopes are added.

use std::rc::Rc;

use hashbrown::HashMap;

use super::entries::{EntryId, NameEntries, is_class};
use super::strings::DwarfStrings;
use crate::symbols::lookup_budget::Reservation;
use crate::symbols::names;

/// The limit on a chain of origins, or of scopes.
const MAX_STEPS: usize = 32;
const MAX_NAME_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(in crate::symbols) enum Name {
    /// From a linkage name.
    Demangled(Rc<str>),
    /// From a C++ function's name and its scopes.
    Scoped(Rc<str>),
    /// All that C has, and all that Rust's line tables keep.
    Bare(Rc<str>),
}

pub(super) struct Namer<'a> {
    entries: &'a NameEntries,
    strings: &'a DwarfStrings<'a>,
    names: HashMap<EntryId, Option<Name>>,
    /// Each closure's number, counted from 1 in the order of the source.
    numbers: HashMap<EntryId, usize>,
    reservation: &'a mut Reservation,
}

impl Name {
    pub(in crate::symbols) fn text(&self) -> &str {
        let (Self::Demangled(text) | Self::Scoped(text) | Self::Bare(text)) = self;
        text
    }
}

impl<'a> Namer<'a> {
    pub(super) fn new(
        entries: &'a NameEntries,
        strings: &'a DwarfStrings<'a>,
        reservation: &'a mut Reservation,
    ) -> Self {
        let mut namer =
            Self { entries, strings, names: HashMap::new(), numbers: HashMap::new(), reservation };
        for closures in entries.closures.values() {
            namer.number(closures);
        }
        namer
    }

    pub(super) fn name(&mut self, id: EntryId) -> Option<Name> {
        self.name_within(id, MAX_STEPS)
    }

    /// Closures are counted by their scope's name, not its entry, so that overloads of a function do not
    /// each have a first. Outer ones come first, since their numbers are in the inner ones' scopes.
    fn number(&mut self, closures: &[EntryId]) {
        let entries = self.entries;
        let position = |id: &EntryId| entries.all.get(id).map(|entry| entry.position);
        let mut closures = closures.to_vec();
        closures.sort_by_key(position);
        let mut counts = HashMap::<Option<String>, usize>::new();
        for id in closures {
            let scope = self.scope(id, MAX_STEPS).map(|scope| scope.text().to_owned());
            let count = counts.entry(scope).or_default();
            *count += 1;
            self.numbers.insert(id, *count);
        }
        self.names.clear();
    }

    fn scope(&mut self, id: EntryId, steps: usize) -> Option<Name> {
        self.name_within((*self.entries.scopes.get(&id)?)?, steps.checked_sub(1)?)
    }

    fn name_within(&mut self, id: EntryId, steps: usize) -> Option<Name> {
        if let Some(known) = self.names.get(&id) {
            return known.clone();
        }
        let name = self.build(id, steps).filter(|name| name.text().len() <= MAX_NAME_BYTES);
        let bytes = name.as_ref().map_or(0, |name| name.text().len());
        self.reservation.grow(bytes + 2 * size_of::<(EntryId, Name)>()).ok()?;
        self.names.insert(id, name.clone());
        name
    }

    fn build(&mut self, mut id: EntryId, steps: usize) -> Option<Name> {
        let (mut entry, mut own) = (self.entries.all.get(&id)?, None);
        for _ in 0..MAX_STEPS {
            if let Some(linkage_name) = self.strings.get(entry.linkage_name) {
                return Some(Name::Demangled(names::demangle(linkage_name).into()));
            }
            own = own.or(self.strings.get(entry.name));
            let Some(origin) = entry.origin.and_then(|id| self.entries.all.get_key_value(&id)) else { break };
            (id, entry) = (*origin.0, origin.1);
        }
        let own = match own {
            Some(own) if names::is_mangled(own) => return Some(Name::Demangled(names::demangle(own).into())),
            Some(own) if !entry.is_cpp => return Some(Name::Bare(own.into())),
            Some(own) => own.to_owned(),
            None if entry.name.is_some() => return None,
            None if entry.tag == gimli::DW_TAG_namespace => "(anonymous namespace)".to_owned(),
            None if is_class(entry.tag) => format!("{{unnamed type#{}}}", self.numbers.get(&id)?),
            None => return None,
        };
        let Some(scope) = self.scope(id, steps) else { return Some(Name::Scoped(own.into())) };
        let scope = scope.text();
        let closure = scope.rsplit_once("{unnamed type#").filter(|(_, number)| !number.contains(':'));
        Some(Name::Scoped(match closure {
            Some((outer, number)) if own.starts_with("operator()") => {
                format!("{outer}{{lambda#{number}").into()
            }
            Some((outer, number)) if own == "_FUN" || own.contains("<lambda>") => {
                format!("{outer}{{lambda#{number}::{own}").into()
            }
            _ => format!("{scope}::{own}").into(),
        }))
    }
}
