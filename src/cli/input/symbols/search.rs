//! Chooses the files for a module from those that a command was given, and those that it can find.

use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::Provenance;
use super::build_check::{self, BuildCheck};
use super::profile_module::ProfileModule;
use crate::error::{Error, Result};
use crate::profile::Mapping;
use crate::symbols::find::{by_build_id, within};
use crate::symbols::{Elf, ModuleFiles};

/// Fetches the debug file that has a build ID.
pub(crate) type Download = Box<dyn FnMut(&str) -> Option<PathBuf>>;

pub(crate) struct Search {
    /// From `--binary`, each with whether some module was found to be it.
    pub(super) given: Vec<(Elf, bool)>,
    dirs: Vec<PathBuf>,
    sysroot: Option<PathBuf>,
    download: Download,
    /// Many mappings, and many dumps, may name one file or one build ID.
    opened: HashMap<PathBuf, Elf>,
    debug_files: HashMap<String, Option<Elf>>,
}

/// A file, and the signs that it is the wrong build.
pub(super) type Found = (Elf, BuildCheck);

impl Search {
    /// `binaries` are programs, libraries, debug files, or directories of them.
    pub(crate) fn new(binaries: &[PathBuf], sysroot: Option<&Path>, download: Download) -> Result<Self> {
        if let Some(root) = sysroot.filter(|root| !root.is_dir()) {
            return Err(Error::unavailable(format!("--sysroot {} is not a directory", root.display()))
                .with_fix("give the one that holds the service's files"));
        }
        let (dirs, files): (Vec<_>, Vec<_>) = binaries.iter().cloned().partition(|path| path.is_dir());
        let given =
            files.iter().map(|path| Ok((Elf::open(path).map_err(|error| error.about("--binary"))?, false)));
        Ok(Self {
            given: given.collect::<Result<_>>()?,
            dirs,
            sysroot: sysroot.map(Path::to_owned),
            download,
            opened: HashMap::new(),
            debug_files: HashMap::new(),
        })
    }

    /// The `--binary` that is this module, if any.
    pub(super) fn claim(&mut self, module: &ProfileModule, provenance: &Provenance) -> Option<Found> {
        let judge = |(index, (file, is_claimed)): (usize, &(Elf, bool))| {
            if module.mapping().build_id.is_some() {
                return (file.build_id == module.mapping().build_id)
                    .then(|| (index, *is_claimed, BuildCheck::default()));
            }
            let check = build_check::check(file, module, provenance, false);
            let name = file.path.file_name()?.to_string_lossy();
            let has_same_name = name.trim_end_matches(".debug") == module.mapping().file_name();
            // Small libraries all have one page of code, so a renamed one is accepted only if its calls can
            // be checked.
            let can_check_calls = provenance.is_dump && file.has_code && module.unnamed().next().is_some();
            let is_likely = file.is_program == module.is_program
                && (module.is_program || can_check_calls && check.doubts.is_empty());
            (has_same_name || is_likely).then_some((index, *is_claimed, check))
        };
        // Of two builds that fit alike, the first is the earlier dump's.
        let (index, _, check) = (self.given.iter().enumerate().filter_map(judge))
            .min_by_key(|(_, is_claimed, check)| (check.doubts.len(), *is_claimed))?;
        let chosen = self.given[index].0.clone();
        for (file, is_claimed) in &mut self.given {
            *is_claimed |=
                file.path == chosen.path || file.build_id.is_some() && file.build_id == chosen.build_id;
        }
        Some((chosen, check))
    }

    /// The module's file, from the dump's own path or near it.
    pub(super) fn find(&mut self, module: &ProfileModule, provenance: &Provenance) -> Result<Found> {
        let mapping = module.mapping();
        let own_path = within(self.root(), Path::new(&mapping.path));
        let at_own_path = self.open(&own_path);
        let nearby = |dir: &PathBuf| dir.join(mapping.file_name());
        let paths: Vec<PathBuf> = (self.dirs.iter().map(nearby))
            .chain(at_own_path.is_ok().then(|| own_path.clone()))
            .chain(self.sysroot.iter().chain(&provenance.dir).map(nearby))
            .collect();
        let files: Vec<Elf> = paths.iter().filter_map(|path| self.open(path).ok()).collect();
        let mut files = files.into_iter();

        let Some(build_id) = &mapping.build_id else {
            // The file beside the dump may be that very one.
            let is_at_own_path =
                |path: &Path| path == own_path || path.canonicalize().is_ok_and(|path| path == own_path);
            let judged = files.map(|file| {
                let is_in_place = self.sysroot.is_none() && is_at_own_path(&file.path);
                let check = build_check::check(&file, module, provenance, is_in_place);
                (file, check)
            });
            let best = judged.min_by_key(|(_, check)| (check.is_conclusive, check.doubts.len()));
            return best.map_or_else(|| at_own_path.map(|file| (file, BuildCheck::default())), Ok);
        };
        let is_right = |file: &Elf| file.build_id == mapping.build_id;
        let found =
            files.find(is_right).or_else(|| self.open(Path::new(&mapping.path)).ok().filter(is_right));
        match found.or_else(|| self.debug_file(build_id)) {
            Some(file) => Ok((file, BuildCheck::default())),
            None => Err(at_own_path.map_or_else(|error| error, |file| mismatch(&file, mapping))),
        }
    }

    /// Adds the debug files that belong to `binary`.
    pub(super) fn with_debug_files(&mut self, binary: Elf, mapping: &Mapping) -> ModuleFiles {
        let mut files = ModuleFiles::with_debug_file(binary, Path::new(&mapping.path), self.root());
        if let Some(build_id) = files.binary.build_id.clone().filter(|_| files.dwarf().is_none()) {
            files.debug = self.debug_file(&build_id).or(files.debug);
            files.find_supplement(self.root());
        }
        if let Some((_, build_id)) = files.dwarf().and_then(|file| file.supplement_link.clone()) {
            files.supplement = files.supplement.or_else(|| self.debug_file(&build_id));
        }
        files
    }

    fn open(&mut self, path: &Path) -> Result<Elf> {
        if let Some(file) = self.opened.get(path) {
            return Ok(file.clone());
        }
        Elf::open(path).inspect(|file| _ = self.opened.insert(path.to_owned(), file.clone()))
    }

    fn debug_file(&mut self, build_id: &str) -> Option<Elf> {
        if !self.debug_files.contains_key(build_id) {
            let found = self.look_for_debug_file(build_id);
            self.debug_files.insert(build_id.to_owned(), found);
        }
        self.debug_files[build_id].clone()
    }

    fn look_for_debug_file(&mut self, build_id: &str) -> Option<Elf> {
        let is_right = |file: &Elf| file.build_id.as_deref() == Some(build_id);
        let given =
            self.given.iter().map(|(file, _)| file).filter(|file| is_right(file) && file.has_symbol_table);
        let mut roots = self.dirs.iter().chain(&self.sysroot).map(PathBuf::as_path).chain([Path::new("/")]);
        (given.max_by_key(|file| file.dwarf_size).cloned())
            .or_else(|| roots.find_map(|root| by_build_id(build_id, root)))
            .or_else(|| Elf::open(&(self.download)(build_id)?).ok().filter(is_right))
    }

    fn root(&self) -> &Path {
        self.sysroot.as_deref().unwrap_or(Path::new("/"))
    }
}

pub(super) fn mismatch(file: &Elf, mapping: &Mapping) -> Error {
    Error::invalid_data(format!(
        "{} does not match the profile: its build ID is {}, and that of the profile's {} is {}",
        file.path.display(),
        file.build_id.as_deref().unwrap_or("missing"),
        mapping.file_name(),
        mapping.build_id.as_deref().unwrap_or("missing")
    ))
}
