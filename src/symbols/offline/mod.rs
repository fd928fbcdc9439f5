//! Names a saved profile's addresses, away from the process that it came from.

mod evidence;
mod search;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use hashbrown::HashMap;

pub(crate) use self::search::Search;
use super::budget::Budget;
use super::resolve::{self, Strings};
use super::{ModuleFiles, NO_NAMES, names};
use crate::error::{Error, Result};
use crate::profile::{Frame, Mapping, Profile};

const ADVICE: &str = "Give the deployed file with --binary, or its file tree with --sysroot.";

/// Where a profile came from.
#[derive(Default)]
pub(crate) struct Provenance {
    /// Binaries are often copied along with a dump.
    pub(crate) dir: Option<PathBuf>,
    pub(crate) written: Option<SystemTime>,
    /// Every address lies in a call.
    pub(crate) is_dump: bool,
}

pub(crate) struct Offline {
    search: Search,
    /// By file, then by address, so that a series of dumps loads DWARF about once.
    answers: HashMap<PathBuf, HashMap<u64, Arc<[Frame]>>>,
    strings: Strings,
    files_read: Vec<PathBuf>,
    /// Of the last profile that had addresses to name; `Some(None)` if it had no maps.
    program: Option<Option<Mapping>>,
}

/// A file as it was loaded.
struct Module {
    /// Neighbouring mappings of the file, joined.
    mapping: Mapping,
    is_program: bool,
    /// Whoever wrote the profile could read the file, and has named what can be named.
    has_names: bool,
    /// The locations without a name, and where in the file each is.
    locations: Vec<usize>,
    offsets: Vec<u64>,
}

impl Offline {
    pub(crate) fn new(search: Search) -> Self {
        Self {
            search,
            answers: HashMap::new(),
            strings: Strings::default(),
            files_read: Vec::new(),
            program: None,
        }
    }

    /// Whatever falls short becomes a note on the profile.
    pub(crate) fn symbolize(&mut self, profile: &mut Profile, provenance: &Provenance) {
        names::normalize(profile);
        if profile.locations.iter().all(|location| !location.frames.is_empty()) {
            return;
        }
        let has_maps = profile.mappings.iter().any(|mapping| mapping.start < mapping.end);
        if !has_maps {
            self.assume_link_addresses(profile);
        }
        let modules = modules_of(profile);
        let program = modules.iter().find(|module| module.is_program).filter(|_| has_maps);
        self.program = Some(program.map(|module| module.mapping.clone()));
        for module in modules {
            let prefix = format!("{NO_NAMES} {}: ", module.mapping.file_name());
            match self.name(&module, profile, provenance) {
                Ok(true) => profile.notes.retain(|note| !note.starts_with(&prefix)),
                Err(error)
                    if !module.has_names && !profile.notes.iter().any(|note| note.starts_with(&prefix)) =>
                {
                    profile.note(format!("{prefix}{error}. {ADVICE}"));
                }
                _ => {}
            }
        }
    }

    /// Fails if a `--binary` belongs to none of the profiles so far.
    pub(crate) fn check_binaries(&self) -> Result<()> {
        let unclaimed = self.search.given.iter().find(|(_, is_claimed)| !is_claimed);
        let (Some((file, _)), Some(program)) = (unclaimed, &self.program) else { return Ok(()) };
        let path = file.path.display();
        let cause = match program {
            Some(program) if program.build_id.is_some() => search::mismatch(file, program).to_string(),
            Some(_) => {
                format!("{path} does not match the profile: no file in its maps has that name or that code")
            }
            None => format!(
                "{path} does not match the profile: it has no maps to say where the program was loaded, and none \
                 of its addresses is in the file's code"
            ),
        };
        Err(Error::invalid_data(format!(
            "{cause}; give --binary the very build that was running, or leave it out"
        )))
    }

    pub(crate) fn files_read(&self) -> &[PathBuf] {
        &self.files_read
    }

    /// Without maps, only a program that runs at the addresses it was linked for can be placed.
    fn assume_link_addresses(&self, profile: &mut Profile) {
        let Some((file, _)) = self.search.given.iter().find(|(file, _)| file.is_program) else { return };
        let mut mappings = file.link_time_mappings();
        mappings
            .retain(|code| profile.locations.iter().any(|at| (code.start..code.end).contains(&at.address)));
        profile.set_mappings(mappings);
    }

    /// Says whether a file was read.
    fn name(&mut self, module: &Module, profile: &mut Profile, provenance: &Provenance) -> Result<bool> {
        let mapping = &module.mapping;
        let claimed = self.search.claim(module, provenance);
        let is_a_guess = mapping.build_id.is_none() && (module.has_names || mapping.path.is_empty());
        if module.locations.is_empty() || claimed.is_none() && is_a_guess {
            return Ok(false);
        }
        let (binary, evidence) = claimed.map_or_else(|| self.search.find(module, provenance), Ok)?;
        let (path, doubts) = (binary.path.display().to_string(), evidence.doubts.join("; "));
        let Some(binary) = binary.placed_as(mapping).filter(|_| !evidence.is_conclusive) else {
            let colon = if doubts.is_empty() { "" } else { ": " };
            return Err(Error::invalid_data(format!("{path} does not match the dump{colon}{doubts}")));
        };
        if !doubts.is_empty() {
            profile.note(format!(
                "{path} may not match the dump, so its names may be wrong: {doubts}. {ADVICE}"
            ));
        }
        let files = self.search.complete(binary, mapping);
        self.resolve(&files, module, profile).map(|()| true)
    }

    fn resolve(&mut self, files: &ModuleFiles, module: &Module, profile: &mut Profile) -> Result<()> {
        self.files_read.extend(files.debug.iter().chain([&files.binary]).map(|file| file.path.clone()));
        let answers = self.answers.entry_ref(files.binary.path.as_path()).or_default();
        let addresses: Vec<Option<u64>> =
            module.offsets.iter().map(|&at| files.binary.address_of(at)).collect();
        let mut wanted: Vec<u64> =
            addresses.iter().flatten().copied().filter(|at| !answers.contains_key(at)).collect();
        if !wanted.is_empty() {
            wanted.sort_unstable();
            let frames = resolve::resolve(files, &wanted, &Budget::new(None), &mut self.strings)?;
            answers.extend(wanted.into_iter().zip(frames));
        }
        for (&location, address) in module.locations.iter().zip(addresses) {
            let frames = address.and_then(|address| answers.get(&address));
            profile.locations[location].frames = frames.cloned().unwrap_or_default();
        }
        Ok(())
    }
}

fn modules_of(profile: &Profile) -> Vec<Module> {
    let mut modules: Vec<Module> = Vec::new();
    let mut module_of_mapping = Vec::new();
    for mapping in &profile.mappings {
        match modules.last_mut().map(|last| &mut last.mapping) {
            Some(last) if last.path == mapping.path && last.end == mapping.start => last.end = mapping.end,
            _ => modules.push(Module {
                mapping: mapping.clone(),
                is_program: false,
                has_names: false,
                locations: Vec::new(),
                offsets: Vec::new(),
            }),
        }
        module_of_mapping.push(modules.len() - 1);
    }
    for (index, location) in profile.locations.iter().enumerate() {
        let Some(mapping) = location.mapping else { continue };
        let module = &mut modules[module_of_mapping[mapping]];
        if location.frames.is_empty() {
            module.locations.push(index);
            module.offsets.push(profile.mappings[mapping].file_offset(location.address));
        } else {
            module.has_names = true;
        }
    }
    modules
        .retain(|module| !module.mapping.path.starts_with('[') && module.mapping.start < module.mapping.end);
    let mut programs =
        modules.iter().map(|module| &module.mapping).filter(|at| !at.file_name().contains(".so"));
    let program = programs.next().map(|mapping| mapping.path.clone());
    modules.iter_mut().for_each(|module| module.is_program = program.as_ref() == Some(&module.mapping.path));
    modules
}
