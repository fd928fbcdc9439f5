//! Names a saved profile's addresses, away from the process that it came from.

mod calls;
mod evidence;
mod foreign_names;
mod module;
mod placement;
mod placing;
mod search;
mod warnings;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;

use self::calls::Calls;
pub(crate) use self::evidence::Provenance;
use self::module::{Module, is_rangeless, modules_of};
use self::placement::END_OF_MEMORY;
pub(crate) use self::search::Search;
use self::warnings::Warnings;
use crate::error::{Error, Result};
use crate::format::maps;
use crate::profile::{Frame, LinkAddress, Mapping, Profile, Program};
use crate::symbols::budget::Budget;
use crate::symbols::resolve::{self, Strings};
use crate::symbols::{Elf, ModuleFiles};

pub(crate) struct Offline {
    search: Search,
    /// By the file's true path, so that each is read about once, even for a series of dumps.
    known: HashMap<PathBuf, Known>,
    strings: Strings,
    files_read: Vec<PathBuf>,
    /// Of the last profile that had addresses to name; `Some(None)` if it had no maps.
    program: Option<Option<Mapping>>,
}

struct Known {
    files: ModuleFiles,
    /// `None` for a library.
    program: Option<Arc<Program>>,
    answers: HashMap<LinkAddress, Arc<[Frame]>>,
}

/// What one file is asked for.
#[derive(Default)]
struct Batch<'a> {
    modules: Vec<&'a Module>,
    wanted: Wanted,
}

/// Locations, and their link addresses.
type Wanted = Vec<(usize, LinkAddress)>;

impl Offline {
    pub(crate) fn new(search: Search) -> Self {
        Self {
            search,
            known: HashMap::new(),
            strings: Strings::default(),
            files_read: Vec::new(),
            program: None,
        }
    }

    /// Whatever falls short becomes a note on the profile.
    pub(crate) fn symbolize(&mut self, profile: &mut Profile, provenance: &Provenance) {
        foreign_names::normalize(profile);
        if profile.locations.iter().all(|location| !location.frames.is_empty()) {
            return;
        }
        let has_maps =
            profile.mappings.iter().any(|mapping| mapping.start < mapping.end || is_rangeless(mapping));
        self.assume_link_addresses(profile);
        let modules = modules_of(profile);
        let program =
            modules.iter().find(|module| module.is_program).or(modules.first()).filter(|_| has_maps);
        self.program = Some(program.map(|module| module.mapping().clone()));

        let (mut batches, mut warnings) = (BTreeMap::<PathBuf, Batch<'_>>::new(), Warnings::default());
        for module in &modules {
            match self.prepare(module, provenance, &mut warnings) {
                Ok(None) => {}
                Ok(Some((path, wanted))) => {
                    let batch = batches.entry(path).or_default();
                    batch.modules.push(module);
                    batch.wanted.extend(wanted);
                }
                Err(error) => warnings.failed(module, &error),
            }
        }
        for (path, Batch { modules, wanted }) in batches {
            match self.resolve(path, &wanted, profile) {
                Ok(()) => modules.iter().for_each(|module| warnings.named(module)),
                Err(error) => modules.iter().for_each(|module| warnings.failed(module, &error)),
            }
        }
        warnings.add_to(profile);
        if provenance.is_dump {
            crate::symbols::stripped::name_jemallocs_frames(profile);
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
            None if file.is_relocatable => {
                return Err(Error::invalid_data(format!(
                    "{path} can be loaded at any address, and the profile has no maps to say where it was"
                ))
                .with_fix("take the dump again with its MAPPED_LIBRARIES, or leave --binary out"));
            }
            None => format!(
                "{path} does not match the profile: it has no maps, and none of its addresses is in the file's code"
            ),
        };
        Err(Error::invalid_data(format!("{cause}"))
            .with_fix("give --binary the very build that was running, or leave it out"))
    }

    pub(crate) fn files_read(&self) -> &[PathBuf] {
        &self.files_read
    }

    /// A program that runs at the addresses it was linked for needs no maps. They may be missing, or show
    /// only the anonymous memory that all of the program was moved to.
    fn assume_link_addresses(&self, profile: &mut Profile) {
        let Some((file, _)) = self.search.given.iter().find(|(file, _)| !file.is_relocatable) else { return };
        let path = file.path.display().to_string();
        let code = file.mappings_within(&Mapping { end: END_OF_MEMORY, path, ..Mapping::default() });
        let overlaps = |at: &Mapping| code.iter().any(|code| code.overlaps(at));
        let is_a_file = |at: &Mapping| !at.path.is_empty() && !maps::is_anonymous(at);
        let is_placed = |at: &Mapping| is_a_file(at) && (overlaps(at) || is_rangeless(at));
        let is_used = |code: &Mapping| profile.locations.iter().any(|at| code.contains(at.address));
        if profile.mappings.iter().any(is_placed) || !code.iter().any(is_used) {
            return;
        }
        // The program comes first.
        for location in &mut profile.locations {
            let own = code.iter().position(|code| code.contains(location.address));
            location.mapping = own.or(location.mapping.map(|index| index + code.len()));
        }
        profile.mappings.splice(..0, code);
    }

    /// Finds and checks the module's file. Gives its true path, and the link address of each location.
    fn prepare(
        &mut self,
        module: &Module,
        provenance: &Provenance,
        warnings: &mut Warnings,
    ) -> Result<Option<(PathBuf, Wanted)>> {
        let mapping = module.mapping();
        let claimed = self.search.claim(module, provenance);
        let is_a_guess = mapping.build_id.is_none() && (module.has_names || mapping.path.is_empty());
        if module.unnamed().next().is_none() || claimed.is_none() && is_a_guess {
            return Ok(None);
        }
        let (binary, evidence) = claimed.map_or_else(|| self.search.find(module, provenance), Ok)?;
        let (path, doubts) = (binary.path.display(), evidence.doubts.join("; "));
        let placed = placing::place(&binary, module);
        if placed.is_lost && is_rangeless(mapping) && !binary.has_code {
            return Err(Error::invalid_data(format!(
                "the profile does not say whether it holds addresses or file offsets, and {path} has no code to tell by"
            )));
        } else if placed.is_lost || evidence.is_conclusive {
            let colon = if doubts.is_empty() { "" } else { ": " };
            return Err(Error::invalid_data(format!("{path} does not match the dump{colon}{doubts}")));
        } else if !doubts.is_empty() {
            warnings.doubt(&binary, &doubts);
        }

        let links = module.unnamed().zip(placed.addresses);
        let mut wanted: Wanted = links.filter_map(|((location, _), link)| Some((location, link?))).collect();
        if provenance.is_dump && module.may_be_unloaded() {
            drop_strangers(&binary, &mut wanted, warnings);
        }
        let path = binary.path.canonicalize().unwrap_or_else(|_| binary.path.clone());
        if !self.known.contains_key(&path) {
            let files = self.search.complete(binary, mapping);
            self.files_read.extend(files.debug.iter().chain([&files.binary]).map(|file| file.path.clone()));
            let program = files.program().map(Arc::new);
            self.known.insert(path.clone(), Known { files, program, answers: HashMap::new() });
        }
        Ok(Some((path, wanted)))
    }

    fn resolve(
        &mut self,
        path: PathBuf,
        wanted: &[(usize, LinkAddress)],
        profile: &mut Profile,
    ) -> Result<()> {
        let Some(Known { files, program, answers }) = self.known.get_mut(&path) else { return Ok(()) };
        if let Some(program) =
            program.as_ref().filter(|program| program.main.is_some() || profile.program.main.is_none())
        {
            profile.program = program.clone();
        }
        let mut new: Vec<LinkAddress> =
            wanted.iter().map(|&(_, link)| link).filter(|at| !answers.contains_key(at)).collect();
        if !new.is_empty() {
            new.sort_unstable();
            new.dedup();
            let frames = resolve::resolve(files, &new, &Budget::new(None), &mut self.strings)?;
            answers.extend(new.into_iter().zip(frames));
        }
        for (location, link) in wanted {
            profile.locations[*location].frames = answers.get(link).cloned().unwrap_or_default();
        }
        Ok(())
    }
}

/// A dump's maps show only the last library at each place. Its stacks may be from an earlier one.
fn drop_strangers(library: &Elf, wanted: &mut Wanted, warnings: &mut Warnings) {
    let Some(calls) = Calls::of(library) else { return };
    let before = wanted.len();
    wanted.retain(|&(_, link)| calls.ends_at(link));
    if wanted.len() < before {
        warnings.strangers(library, before - wanted.len());
    }
}
