//! Symbolizes a saved profile from files on disk, without the process that it came from.

mod build_check;
mod call_check;
mod foreign_names;
mod link_addresses;
mod placement;
mod profile_module;
mod search;
mod warnings;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;

pub(crate) use self::build_check::Provenance;
use self::call_check::CallChecker;
use self::placement::END_OF_MEMORY;
use self::profile_module::{ProfileModule, has_no_range, modules_of};
pub(crate) use self::search::Search;
use self::warnings::Warnings;
use crate::error::{Error, Result};
use crate::format::maps;
use crate::profile::{Frame, LinkAddress, Mapping, Profile, Program};
use crate::symbols::lookup_budget::LookupBudget;
use crate::symbols::resolve::{self, StringPool};
use crate::symbols::{Elf, ModuleFiles};

pub(crate) struct OfflineSymbolizer {
    search: Search,
    /// By canonical path, so that each file is read about once, even for a series of dumps.
    known: HashMap<PathBuf, CachedModule>,
    strings: StringPool,
    files_read: Vec<PathBuf>,
    /// The program's mapping in the last profile that needed symbols; `Some(None)` if that had no maps.
    program: Option<Option<Mapping>>,
}

struct CachedModule {
    files: ModuleFiles,
    /// `None` for a library.
    program: Option<Arc<Program>>,
    frames_by_address: HashMap<LinkAddress, Arc<[Frame]>>,
}

/// The addresses to look up in one file.
#[derive(Default)]
struct Batch<'a> {
    modules: Vec<&'a ProfileModule>,
    lookups: Lookups,
}

/// Indexes of locations, with their link addresses.
type Lookups = Vec<(usize, LinkAddress)>;

impl OfflineSymbolizer {
    pub(crate) fn new(search: Search) -> Self {
        Self {
            search,
            known: HashMap::new(),
            strings: StringPool::default(),
            files_read: Vec::new(),
            program: None,
        }
    }

    /// Never fails: each problem becomes a note on the profile.
    pub(crate) fn symbolize(&mut self, profile: &mut Profile, provenance: &Provenance) {
        foreign_names::normalize(profile);
        if profile.locations.iter().all(|location| !location.frames.is_empty()) {
            return;
        }
        let has_maps =
            profile.mappings.iter().any(|mapping| mapping.start < mapping.end || has_no_range(mapping));
        self.assume_link_addresses(profile);
        let modules = modules_of(profile);
        let program =
            modules.iter().find(|module| module.is_program).or(modules.first()).filter(|_| has_maps);
        self.program = Some(program.map(|module| module.mapping().clone()));

        let (mut batches, mut warnings) = (BTreeMap::<PathBuf, Batch<'_>>::new(), Warnings::default());
        for module in &modules {
            match self.prepare(module, provenance, &mut warnings) {
                Ok(None) => {}
                Ok(Some((path, lookups))) => {
                    let batch = batches.entry(path).or_default();
                    batch.modules.push(module);
                    batch.lookups.extend(lookups);
                }
                Err(error) => warnings.failed(module, &error),
            }
        }
        for (path, Batch { modules, lookups }) in batches {
            match self.resolve(path, &lookups, profile) {
                Ok(()) => modules.iter().for_each(|module| warnings.named(module)),
                Err(error) => modules.iter().for_each(|module| warnings.failed(module, &error)),
            }
        }
        warnings.add_to(profile);
        if provenance.is_dump {
            crate::symbols::stripped::name_jemalloc_frames(profile);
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
        Err(Error::invalid_data(cause)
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
        let is_placed = |at: &Mapping| is_a_file(at) && (overlaps(at) || has_no_range(at));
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

    /// Finds and checks the module's file. Returns its canonical path, and the link address of each location.
    fn prepare(
        &mut self,
        module: &ProfileModule,
        provenance: &Provenance,
        warnings: &mut Warnings,
    ) -> Result<Option<(PathBuf, Lookups)>> {
        let mapping = module.mapping();
        let claimed = self.search.claim(module, provenance);
        let would_be_a_guess = mapping.build_id.is_none() && (module.has_names || mapping.path.is_empty());
        if module.unnamed().next().is_none() || claimed.is_none() && would_be_a_guess {
            return Ok(None);
        }
        let (binary, check) = claimed.map_or_else(|| self.search.find(module, provenance), Ok)?;
        let (path, doubts) = (binary.path.display(), check.doubts.join("; "));
        let linked = link_addresses::find(&binary, module);
        if linked.is_unmatched && has_no_range(mapping) && !binary.has_code {
            return Err(Error::invalid_data(format!(
                "the profile does not say whether it holds addresses or file offsets, and {path} has no code to tell by"
            )));
        } else if linked.is_unmatched || check.is_conclusive {
            let colon = if doubts.is_empty() { "" } else { ": " };
            return Err(Error::invalid_data(format!("{path} does not match the dump{colon}{doubts}")));
        } else if !doubts.is_empty() {
            warnings.doubt(&binary, &doubts);
        }

        let links = module.unnamed().zip(linked.addresses);
        let mut lookups: Lookups =
            links.filter_map(|((location, _), link)| Some((location, link?))).collect();
        if provenance.is_dump && module.may_be_unloaded() {
            drop_addresses_outside_calls(&binary, &mut lookups, warnings);
        }
        let path = binary.path.canonicalize().unwrap_or_else(|_| binary.path.clone());
        if !self.known.contains_key(&path) {
            let files = self.search.with_debug_files(binary, mapping);
            self.files_read.extend(files.debug.iter().chain([&files.binary]).map(|file| file.path.clone()));
            let program = files.program().map(Arc::new);
            self.known
                .insert(path.clone(), CachedModule { files, program, frames_by_address: HashMap::new() });
        }
        Ok(Some((path, lookups)))
    }

    fn resolve(
        &mut self,
        path: PathBuf,
        lookups: &[(usize, LinkAddress)],
        profile: &mut Profile,
    ) -> Result<()> {
        let Some(CachedModule { files, program, frames_by_address }) = self.known.get_mut(&path) else {
            return Ok(());
        };
        if let Some(program) =
            program.as_ref().filter(|program| program.main.is_some() || profile.program.main.is_none())
        {
            profile.program = program.clone();
        }
        let mut new: Vec<LinkAddress> =
            lookups.iter().map(|&(_, link)| link).filter(|at| !frames_by_address.contains_key(at)).collect();
        if !new.is_empty() {
            new.sort_unstable();
            new.dedup();
            let frames = resolve::resolve(files, &new, &LookupBudget::new(None), &mut self.strings)?;
            frames_by_address.extend(new.into_iter().zip(frames));
        }
        for (location, link) in lookups {
            profile.locations[*location].frames = frames_by_address.get(link).cloned().unwrap_or_default();
        }
        Ok(())
    }
}

/// A dump's maps show only the last library that was loaded at each address. Its stacks may be from an
/// earlier one.
fn drop_addresses_outside_calls(library: &Elf, lookups: &mut Lookups, warnings: &mut Warnings) {
    let Some(calls) = CallChecker::of(library) else { return };
    let before = lookups.len();
    lookups.retain(|&(_, link)| calls.ends_at(link));
    if lookups.len() < before {
        warnings.outside_calls(library, before - lookups.len());
    }
}
