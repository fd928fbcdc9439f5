//! Strings that are asked for in any order, and then read in the order of their sections.

use std::rc::Rc;

use gimli::{AttributeValue, DebugStrOffsetsBase, Format, Section as _};
use hashbrown::HashMap;

use super::sections::Dwarf;
use crate::symbols::file::Reader;
use crate::symbols::lookup_budget::{LookupBudget, Reservation};

#[derive(Clone, Copy)]
pub(super) struct StringId(u32);

/// What is needed to resolve a unit's string indexes.
pub(super) type StringBase = (Format, DebugStrOffsetsBase);

pub(super) struct DwarfStrings<'a> {
    all: Vec<Option<Rc<str>>>,
    unread: HashMap<(usize, usize), (Reader<'a>, StringId)>,
    reservation: Reservation,
}

impl<'a> DwarfStrings<'a> {
    pub(super) fn new(budget: &LookupBudget) -> Self {
        Self { all: Vec::new(), unread: HashMap::new(), reservation: budget.reserve() }
    }

    pub(super) fn add(
        &mut self,
        dwarf: &Dwarf<'a>,
        base: StringBase,
        value: AttributeValue<Reader<'a>>,
    ) -> Option<StringId> {
        let id = StringId(self.all.len() as u32);
        let (section, offset) = match value {
            // Read it now, while its page is cached.
            AttributeValue::String(inline) => {
                let text = self.read(inline)?;
                self.all.push(Some(text));
                return Some(id);
            }
            AttributeValue::DebugStrRef(offset) => (dwarf.debug_str.reader(), offset.0),
            AttributeValue::DebugStrRefSup(offset) => {
                let Some(supplement) = dwarf.sup() else {
                    // There is a string, though it cannot be read.
                    self.all.push(None);
                    return Some(id);
                };
                (supplement.debug_str.reader(), offset.0)
            }
            AttributeValue::DebugLineStrRef(offset) => (dwarf.debug_line_str.reader(), offset.0),
            AttributeValue::DebugStrOffsetsIndex(index) => (
                dwarf.debug_str.reader(),
                dwarf.debug_str_offsets.get_str_offset(base.0, base.1, index).ok()?.0,
            ),
            _ => return None,
        };
        let reader = section.at(offset).ok()?;
        if let Some(&(_, known)) = self.unread.get(&reader.position()) {
            return Some(known);
        }
        self.reservation.grow_for::<((usize, usize), Reader<'_>, StringId)>(1).ok()?;
        self.unread.insert(reader.position(), (reader, id));
        self.all.push(None);
        Some(id)
    }

    pub(super) fn read_all(&mut self) {
        let mut unread: Vec<_> = std::mem::take(&mut self.unread).into_values().collect();
        unread.sort_unstable_by_key(|(reader, _)| reader.position());
        for (reader, id) in unread {
            self.all[id.0 as usize] = self.read(reader);
        }
    }

    /// `None` before `read_all`, and for a string that could not be read.
    pub(super) fn get(&self, id: Option<StringId>) -> Option<&str> {
        self.all[id?.0 as usize].as_deref()
    }

    fn read(&mut self, reader: Reader<'_>) -> Option<Rc<str>> {
        let text = reader.text().ok()?;
        self.reservation.grow(text.len() + 4 * size_of::<Rc<str>>()).ok()?;
        Some(text.into())
    }
}
