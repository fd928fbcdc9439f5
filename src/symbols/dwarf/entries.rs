//! Reads the DWARF entries that name functions: their origins and declarations, and for C++ their enclosing
//! scopes.

use std::collections::BTreeSet;

use gimli::{AttributeValue, DwTag, Result, UnitOffset};
use hashbrown::{HashMap, HashSet};

use super::compile_units::{Root, Units};
use super::sections::{Dwarf, Unit};
use super::strings::{DwarfStrings, StringId};
use crate::symbols::file::Reader;
use crate::symbols::lookup_budget::Reservation;

/// Each round follows references one step backwards, and any number forwards.
const MAX_ROUNDS: usize = 24;
const MAX_DEPTH: usize = 1024;

/// An entry's place in `.debug_info`. Those of a `dwz` supplement sort last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId {
    is_in_supplement: bool,
    offset: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::symbols) enum Naming {
    /// The linkage name, or else the function's own with its scopes.
    Whole,
    /// Only `DW_AT_name`. In Rust it has the type arguments, which a linkage name may lack.
    Own,
}

pub(super) struct NameEntry {
    pub(super) tag: DwTag,
    pub(super) name: Option<StringId>,
    pub(super) linkage_name: Option<StringId>,
    /// The entry that this one completes or is an instance of.
    pub(super) origin: Option<EntryId>,
    /// The line and column of its declaration.
    pub(super) position: (u32, u32),
    pub(super) is_cpp: bool,
}

pub(super) struct NameEntries {
    pub(super) all: HashMap<EntryId, NameEntry>,
    /// The namespace, class or function that encloses an entry, if any.
    pub(super) scopes: HashMap<EntryId, Option<EntryId>>,
    /// By unit, its classes that have methods and no name. Nearly all are lambdas.
    pub(super) closures: HashMap<EntryId, Vec<EntryId>>,
    naming: Naming,
    unread: BTreeSet<EntryId>,
    unscoped: BTreeSet<EntryId>,
    reservation: Reservation,
}

/// A scope whose children are being walked.
struct OpenScope {
    id: EntryId,
    depth: isize,
    is_unnamed_class: bool,
}

impl EntryId {
    pub(super) fn in_unit(unit: Unit<'_, '_>, is_in_supplement: bool, offset: UnitOffset) -> Self {
        Self { is_in_supplement, offset: unit.header.offset().0.saturating_add(offset.0) }
    }

    pub(super) fn of(
        unit: Unit<'_, '_>,
        is_in_supplement: bool,
        value: AttributeValue<Reader<'_>>,
    ) -> Option<Self> {
        match value {
            AttributeValue::UnitRef(offset) => Some(Self::in_unit(unit, is_in_supplement, offset)),
            AttributeValue::DebugInfoRef(offset) => Some(Self { is_in_supplement, offset: offset.0 }),
            AttributeValue::DebugInfoRefSup(offset) => {
                Some(Self { is_in_supplement: true, offset: offset.0 })
            }
            _ => None,
        }
    }
}

impl NameEntries {
    pub(super) fn read<'a>(
        units: Units<'a>,
        wanted: impl Iterator<Item = EntryId>,
        naming: Naming,
        strings: &mut DwarfStrings<'a>,
    ) -> Self {
        let mut entries = Self {
            all: HashMap::new(),
            scopes: HashMap::new(),
            closures: HashMap::new(),
            naming,
            unread: wanted.collect(),
            unscoped: BTreeSet::new(),
            reservation: units.budget.reserve(),
        };
        let supplement = units.dwarf.sup().map(|dwarf| Units::new(dwarf, &units.budget));
        let mut files = [Some(units), supplement];
        for _ in 0..MAX_ROUNDS {
            for (units, is_in_supplement) in files.iter_mut().flatten().zip([false, true]) {
                entries.read_pass(units, is_in_supplement, strings);
            }
        }
        entries
    }

    fn read_pass<'a>(
        &mut self,
        units: &mut Units<'a>,
        is_in_supplement: bool,
        strings: &mut DwarfStrings<'a>,
    ) {
        let id = |offset| EntryId { is_in_supplement, offset };
        // Scopes take a walk of the whole unit, so they wait until no more can be asked for.
        let is_for_scopes = self.unread.range(id(0)..=id(usize::MAX)).next().is_none();
        let mut from = 0;
        loop {
            let pending = if is_for_scopes { &mut self.unscoped } else { &mut self.unread };
            let Some(&first) = pending.range(id(from)..=id(usize::MAX)).next() else { return };
            let Ok(header) = units.header_around(first.offset) else {
                return pending.retain(|other| !(first..=id(usize::MAX)).contains(other));
            };
            from = header.offset().0 + header.length_including_self();
            let Ok((unit, root)) = units.open(header) else {
                pending.retain(|other| !(first..id(from)).contains(other));
                continue;
            };
            if is_for_scopes {
                let wanted: HashSet<EntryId> = pending.range(first..id(from)).copied().collect();
                pending.retain(|other| !wanted.contains(other));
                let _ = self.find_scopes(unit.unit_ref(units.dwarf), is_in_supplement, wanted);
                continue;
            }
            let mut at = first;
            while let Some(&next) = self.unread.range(at..id(from)).next() {
                self.unread.remove(&next);
                let is_cpp = self.naming == Naming::Whole && may_be_cpp(&root);
                let _ = self.read_entry((units.dwarf, &unit), next, is_cpp, strings);
                at = next;
            }
        }
    }

    fn read_entry<'a>(
        &mut self,
        (dwarf, unit): (&Dwarf<'a>, &gimli::Unit<Reader<'a>>),
        id: EntryId,
        is_cpp: bool,
        strings: &mut DwarfStrings<'a>,
    ) -> Result<()> {
        self.reservation.grow_for::<(EntryId, NameEntry)>(1)?;
        let raw = unit.entry(UnitOffset(id.offset - unit.header.offset().0))?;
        let base = (unit.header.format(), unit.str_offsets_base);
        let either = |first, second| raw.attr_value(first).or_else(|| raw.attr_value(second));
        let number = |name| raw.attr(name).and_then(gimli::Attribute::udata_value).unwrap_or(0) as u32;
        let position = (number(gimli::DW_AT_decl_line), number(gimli::DW_AT_decl_column));
        let mut entry =
            NameEntry { tag: raw.tag(), name: None, linkage_name: None, origin: None, position, is_cpp };
        if raw.tag() == gimli::DW_TAG_subprogram && self.naming == Naming::Whole {
            let linkage_name = either(gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name);
            entry.linkage_name = linkage_name.and_then(|value| strings.add(dwarf, base, value));
        }
        if entry.linkage_name.is_none() {
            entry.name = raw.attr_value(gimli::DW_AT_name).and_then(|value| strings.add(dwarf, base, value));
            entry.origin = either(gimli::DW_AT_abstract_origin, gimli::DW_AT_specification)
                .and_then(|value| EntryId::of(unit.unit_ref(dwarf), id.is_in_supplement, value));
            match (entry.origin, self.scopes.get(&id)) {
                (Some(next), _) | (None, Some(&Some(next))) => self.ask_for(next),
                (None, None) if is_cpp => _ = self.unscoped.insert(id),
                (None, _) => {}
            }
        }
        self.all.insert(id, entry);
        Ok(())
    }

    fn ask_for(&mut self, id: EntryId) {
        if !self.all.contains_key(&id) {
            self.unread.insert(id);
        }
    }

    /// No entry points to its parent, so the unit is walked from its start.
    fn find_scopes(
        &mut self,
        unit: Unit<'_, '_>,
        is_in_supplement: bool,
        mut wanted: HashSet<EntryId>,
    ) -> Result<()> {
        let unit_id = EntryId::in_unit(unit, is_in_supplement, UnitOffset(0));
        let (mut entries, mut open) = (unit.entries_raw(None)?, Vec::<OpenScope>::new());
        // A lambda's number depends on the others, wherever they are in the unit.
        let (mut closures, mut needs_closures) = (Vec::new(), false);
        while !entries.is_empty() && (needs_closures || !wanted.is_empty()) {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            while open.pop_if(|open| open.depth >= depth).is_some() {}
            let tag = abbreviation.tag();
            if !is_class(tag) && !matches!(tag, gimli::DW_TAG_subprogram | gimli::DW_TAG_namespace) {
                continue;
            }
            let id = EntryId::in_unit(unit, is_in_supplement, offset);
            if let [outer @ .., class] = &open[..]
                && class.is_unnamed_class
                && tag == gimli::DW_TAG_subprogram
                && closures.last().is_none_or(|&(last, _)| last != class.id)
            {
                self.reservation.grow_for::<(EntryId, Option<EntryId>)>(2)?;
                closures.push((class.id, outer.last().map(|open| open.id)));
            }
            let is_named = |spec: &gimli::AttributeSpecification| {
                matches!(spec.name(), gimli::DW_AT_name | gimli::DW_AT_specification | gimli::DW_AT_signature)
            };
            let is_unnamed_class = is_class(tag) && !abbreviation.attributes().iter().any(is_named);
            if open.len() < MAX_DEPTH {
                open.push(OpenScope { id, depth, is_unnamed_class });
            }
            if wanted.remove(&id) {
                needs_closures |=
                    open.iter().any(|open| open.is_unnamed_class) && !self.closures.contains_key(&unit_id);
                self.reservation.grow_for::<(EntryId, Option<EntryId>)>(open.len())?;
                let parents = [None].into_iter().chain(open.iter().map(|open| Some(open.id)));
                self.scopes.extend(open.iter().map(|open| open.id).zip(parents));
                open.iter().for_each(|open| self.ask_for(open.id));
            }
        }
        if needs_closures {
            closures.sort_unstable();
            closures.dedup();
            closures.iter().for_each(|&(id, _)| self.ask_for(id));
            self.closures.insert(unit_id, closures.iter().map(|&(id, _)| id).collect());
            self.scopes.extend(closures);
        }
        Ok(())
    }
}

pub(super) fn is_class(tag: DwTag) -> bool {
    matches!(tag, gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type)
}

/// The partial units that `dwz` makes state no language.
fn may_be_cpp(root: &Root<'_>) -> bool {
    const CPP: [gimli::DwLang; 7] = [
        gimli::DW_LANG_C_plus_plus,
        gimli::DW_LANG_C_plus_plus_03,
        gimli::DW_LANG_C_plus_plus_11,
        gimli::DW_LANG_C_plus_plus_14,
        gimli::DW_LANG_C_plus_plus_17,
        gimli::DW_LANG_C_plus_plus_20,
        gimli::DW_LANG_ObjC_plus_plus,
    ];
    let Some(AttributeValue::Language(language)) = root.attr_value(gimli::DW_AT_language) else {
        return true;
    };
    CPP.contains(&language)
}
