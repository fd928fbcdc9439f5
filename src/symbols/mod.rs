//! Gives addresses their names: resolves each once, keeps the answer, and drops the debug info.

mod budget;
mod elf;
mod find;
#[cfg(feature = "cli")]
mod layout;
#[cfg(feature = "cli")]
mod linkage;
mod names;
#[cfg(feature = "cli")]
mod offline;
mod resolve;

use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;

use self::budget::DwarfBudget;
pub(crate) use self::elf::Elf;
pub(crate) use self::find::{Finder, ModuleFiles, ProcessFiles};
#[cfg(feature = "cli")]
pub(crate) use self::linkage::Linkage;
#[cfg(feature = "cli")]
pub(crate) use self::offline::{Offline, Provenance, Search};
use self::resolve::Strings;
#[cfg(all(profiling, feature = "cli"))]
pub(crate) use self::{elf::Parsed, linkage::loader_of, linkage::needed_libraries};
use crate::error::Result;
use crate::profile::{Frame, Mapping, Profile};
use crate::units::format_bytes;

/// Past this many remembered addresses, the cache starts afresh.
const MOST_ANSWERS: usize = 200_000;
/// Starts the note about a module whose file could not be used.
const NO_NAMES: &str = "No names from";
/// Stands in the note about a module whose DWARF there was no room for.
pub(crate) const WITHOUT_LINES: &str = "symbol table, without lines";

pub(crate) struct Symbolizer {
    finder: Box<dyn Finder>,
    /// By module, then by file offset, so that answers hold wherever the module is loaded.
    answers: HashMap<ModuleKey, HashMap<u64, Answer>>,
    strings: Strings,
    budget: Option<DwarfBudget>,
    dwarf_loads: u64,
}

/// A path, an inode and a build ID.
type ModuleKey = (String, u64, Option<String>);

struct Answer {
    frames: Arc<[Frame]>,
    /// From the symbol table alone, while DWARF had to wait.
    is_provisional: bool,
}

/// Whether one call may read DWARF.
#[derive(Clone, Copy)]
struct Allowance {
    has_time: bool,
    room: Option<u64>,
}

impl Symbolizer {
    /// For a command, which may take the time it needs.
    pub(crate) fn new(finder: Box<dyn Finder>) -> Self {
        Self { finder, answers: HashMap::new(), strings: Strings::default(), budget: None, dwarf_loads: 0 }
    }

    /// For a live service, where DWARF is loaded only now and then.
    pub(crate) fn rationed(finder: Box<dyn Finder>) -> Self {
        Self { budget: Some(DwarfBudget::new(Instant::now())), ..Self::new(finder) }
    }

    pub(crate) fn dwarf_loads(&self) -> u64 {
        self.dwarf_loads
    }

    /// Names the locations that have no name yet. `room` is how much memory may be used, if that is
    /// limited. Whatever falls short becomes a note on the profile.
    pub(crate) fn symbolize(&mut self, profile: &mut Profile, room: Option<u64>) {
        if self.answers.values().map(HashMap::len).sum::<usize>() > MOST_ANSWERS {
            (self.answers, self.strings) = Default::default();
        }
        let mut unnamed: Vec<Vec<usize>> = vec![Vec::new(); profile.mappings.len()];
        for (index, location) in profile.locations.iter().enumerate().filter(|(_, at)| at.frames.is_empty()) {
            if let Some(locations) = location.mapping.and_then(|mapping| unnamed.get_mut(mapping)) {
                locations.push(index);
            }
        }

        let (started, loads_before) = (Instant::now(), self.dwarf_loads);
        let has_time = self.budget.as_mut().is_none_or(|budget| budget.allows_a_load(started));
        for (index, locations) in unnamed.iter().enumerate().filter(|(_, locations)| !locations.is_empty()) {
            let mapping = profile.mappings[index].clone();
            if mapping.path.is_empty() || mapping.path.starts_with('[') {
                continue;
            }
            let offsets: Vec<u64> = locations
                .iter()
                .map(|&index| mapping.file_offset(profile.locations[index].address))
                .collect();
            match self.learn(&mapping, &offsets, Allowance { has_time, room }) {
                Ok(None) => {}
                Ok(Some(shortfall)) => profile.note(shortfall),
                Err(error) => profile.note(format!("{NO_NAMES} {}: {error}.", mapping.file_name())),
            }
            let Some(answers) = self.answers.get(&module_key(&mapping)) else { continue };
            for (&index, offset) in locations.iter().zip(&offsets) {
                if let Some(answer) = answers.get(offset) {
                    profile.locations[index].frames = answer.frames.clone();
                }
            }
        }
        if let Some(budget) = self.budget.as_mut().filter(|_| self.dwarf_loads > loads_before) {
            budget.charge(started.elapsed());
        }
    }

    /// Fills the cache for `offsets`, and says why if lines had to be left out.
    fn learn(&mut self, mapping: &Mapping, offsets: &[u64], allowance: Allowance) -> Result<Option<String>> {
        let answers = self.answers.entry(module_key(mapping)).or_default();
        if offsets.iter().all(|offset| answers.get(offset).is_some_and(|answer| !answer.is_provisional)) {
            return Ok(None);
        }
        let files = self.finder.find(mapping)?;
        let need = files.dwarf_memory();
        let shortfall = need.and_then(|need| allowance.shortfall(need, mapping));
        let use_dwarf = need.is_some() && shortfall.is_none();

        let mut wanted: Vec<(u64, u64)> = offsets
            .iter()
            .filter(|offset| answers.get(*offset).is_none_or(|answer| answer.is_provisional && use_dwarf))
            .filter_map(|&offset| Some((files.binary.address_of(offset)?, offset)))
            .collect();
        if !wanted.is_empty() {
            wanted.sort_unstable();
            let addresses: Vec<u64> = wanted.iter().map(|&(address, _)| address).collect();
            self.dwarf_loads += u64::from(use_dwarf);
            let resolved = resolve::resolve(&files, &addresses, use_dwarf, &mut self.strings)?;
            for ((_, offset), frames) in wanted.into_iter().zip(resolved) {
                answers.insert(offset, Answer { frames, is_provisional: shortfall.is_some() });
            }
        }
        Ok(shortfall)
    }
}

impl Allowance {
    fn shortfall(self, need: u64, mapping: &Mapping) -> Option<String> {
        let module = mapping.file_name();
        match self.room {
            Some(room) if need > room => Some(format!(
                "Names in {module} come from its {WITHOUT_LINES}: its DWARF needs about {}, and only {} \
                 can be spared under the memory limit. For lines, run `heaplens flame` on /hprof with the binary.",
                format_bytes(need),
                format_bytes(room)
            )),
            _ if !self.has_time => Some(format!(
                "The newest stacks in {module} have names but no lines yet, because DWARF is loaded only now and then."
            )),
            _ => None,
        }
    }
}

fn module_key(mapping: &Mapping) -> ModuleKey {
    (mapping.path.clone(), mapping.inode, mapping.build_id.clone())
}

#[cfg(all(test, profiling))]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::profile::Location;

    #[inline(never)]
    fn landmark() -> u32 {
        line!()
    }

    fn profile_of_landmark() -> Profile {
        let mut profile = Profile::default();
        profile.add_location(Location { address: landmark as *const () as u64, ..Location::default() });
        profile.set_mappings(crate::format::maps::read(&std::fs::read_to_string("/proc/self/maps").unwrap()));
        profile
    }

    #[test]
    fn lines_wait_for_room_and_are_then_loaded_once() {
        let mut symbolizer = Symbolizer::rationed(Box::new(ProcessFiles::new(Path::new("/proc/self"))));
        let mut cramped = profile_of_landmark();
        symbolizer.symbolize(&mut cramped, Some(1 << 20));
        assert_eq!(*cramped.locations[0].frames, [Frame::named("heaplens::symbols::tests::landmark")]);
        assert!(cramped.notes[0].contains("symbol table, without lines"));

        for _ in 0..2 {
            let mut roomy = profile_of_landmark();
            symbolizer.symbolize(&mut roomy, None);
            let frame = &roomy.locations[0].frames[0];
            assert!(frame.file.ends_with(file!()) && frame.line.abs_diff(landmark()) <= 1, "{frame:?}");
            assert_eq!((symbolizer.dwarf_loads(), roomy.notes.len()), (1, 0));
        }
    }
}
