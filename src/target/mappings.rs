//! A live process's executable mappings, with the builds that are loaded in them.
//!
//! The maps show only what is loaded now, and a block may have been allocated by a library that is gone.
//! An address that the recorder marked with its library goes to that library. An unmarked one gets no
//! name if another library is known to have been at its place.

use std::fs::File;
use std::path::Path;

use hashbrown::HashMap;
use heaplens_recorder::elf::{ADDRESS_BITS, Code, UNKNOWN_LIBRARY};

use super::Target;
use crate::error::Result;
use crate::format::maps::{self, Load};
use crate::profile::{Mapping, ProcessId, Profile};
use crate::symbols::{Build, ProcessFiles};

/// The oldest are forgotten.
const MAX_UNLOADED: usize = 1024;

pub(crate) struct Mappings {
    files: ProcessFiles,
    /// Which process was seen at the last look.
    process: Option<ProcessId>,
    /// What was mapped at the last look.
    loaded: Vec<Mapping>,
    /// What was mapped at an earlier one, and is gone.
    unloaded: Vec<Mapping>,
}

impl Mappings {
    pub(crate) fn new(proc_dir: &Path) -> Self {
        Self { files: ProcessFiles::new(proc_dir), process: None, loaded: Vec::new(), unloaded: Vec::new() }
    }

    /// The program comes first, as pprof expects.
    pub(crate) fn current(&mut self, target: &dyn Target) -> Result<Vec<Mapping>> {
        let process = target.process()?;
        let loads = maps::loads(&String::from_utf8_lossy(&target.maps()?));
        // After `exec` the heap is a new one. Asking twice notices one that came while the maps were read.
        if self.process.replace(process) != Some(target.process()?) {
            self.loaded.clear();
            self.unloaded.clear();
        }
        let memory = target.memory();
        let mut mappings: Vec<Mapping> =
            loads.into_iter().flat_map(|load| self.identify(load, memory.as_ref())).collect();
        let program = self.files.program_path();
        mappings.sort_by_key(|mapping| Some(&mapping.path) != program.as_ref());

        let earlier = std::mem::replace(&mut self.loaded, mappings.clone());
        self.unloaded.extend(earlier.into_iter().filter(|mapping| mapping.digest != 0));
        self.unloaded.retain(|old| !mappings.iter().any(|new| old.is_same_code(new)));
        self.unloaded.drain(..self.unloaded.len().saturating_sub(MAX_UNLOADED));
        Ok(mappings)
    }

    /// As of the last look: the places where an address may be from a library that is gone.
    pub(crate) fn unloaded(&self, target: &dyn Target) -> Vec<Mapping> {
        self.gone(target.marked_libraries().unwrap_or_default())
    }

    fn gone(&self, mut marked: Vec<Mapping>) -> Vec<Mapping> {
        marked.retain(|old| old.digest != 0 && !self.loaded.iter().any(|new| old.is_same_code(new)));
        let seen = self.unloaded.iter().filter(|old| !self.loaded.iter().any(|new| is_same_file(old, new)));
        marked.into_iter().chain(seen.cloned()).collect()
    }

    /// Gives `profile` its mappings, and each address the one that it was in when it was sampled.
    pub(crate) fn place(&mut self, profile: &mut Profile, target: &dyn Target) -> Result<()> {
        let (libraries, mut marks) = (target.marked_libraries(), Vec::new());
        for (index, location) in profile.locations.iter_mut().enumerate() {
            let mark = location.address.0 >> ADDRESS_BITS;
            if (1..=UNKNOWN_LIBRARY).contains(&mark) && libraries.is_some() {
                location.address.0 -= mark << ADDRESS_BITS;
                marks.push((index, mark));
            }
        }
        profile.set_mappings(self.current(target)?);

        let libraries = libraries.unwrap_or_default();
        let mut places: HashMap<(u64, Option<usize>), Option<usize>> = HashMap::new();
        for &(index, mark) in &marks {
            let now = profile.locations[index].mapping;
            let find = || self.mapping_of(libraries.get(mark as usize - 1).cloned(), now, profile);
            profile.locations[index].mapping = *places.entry((mark, now)).or_insert_with(find);
        }
        // CPU samples are only seconds old.
        if profile.metric_index("cpu").is_none() {
            let is_marked = |index| marks.binary_search_by_key(&index, |&(index, _)| index).is_ok();
            maps::forget_unloaded(profile, &self.gone(libraries), is_marked);
        }
        Ok(())
    }

    /// `now` is what is mapped at the address today.
    fn mapping_of(
        &self,
        library: Option<Mapping>,
        now: Option<usize>,
        profile: &mut Profile,
    ) -> Option<usize> {
        let Some(library) = library else {
            profile.note(
                "Too many libraries were loaded and unloaded to tell apart, so the latest have no names.",
            );
            return None;
        };
        if now.is_some_and(|now| library.is_same_code(&profile.mappings[now])) {
            return now;
        }
        // The maps had its true path, and its names may be known under that.
        let library =
            self.unloaded.iter().find(|seen| library.is_same_code(seen)).cloned().unwrap_or(library);
        if self.files.open(&library).is_err() {
            profile.note(format!(
                "{} was unloaded and its file is gone or replaced, so what it allocated may have no names.",
                library.file_name()
            ));
        }
        profile.mappings.push(library);
        Some(profile.mappings.len() - 1)
    }

    fn identify(&self, mut load: Load, memory: Option<&File>) -> Vec<Mapping> {
        let Some(first) = load.code.first().filter(|first| first.path.starts_with('/')).cloned() else {
            return load.code;
        };
        let earlier = self
            .loaded
            .iter()
            .find(|old| old.inode == first.inode && first.contains(old.start) && old.digest != 0);
        let earlier = earlier.map(|old| Build { id: old.build_id.clone(), digest: old.digest });
        let locate = |code: Code| {
            let distance =
                if load.is_moved { code.distance } else { code.file_offset.wrapping_sub(first.offset.0) };
            first.start.0.wrapping_add(distance)
        };
        let mut build =
            (memory.zip(load.base).and_then(|(memory, base)| Build::read(memory, base.0, locate)))
                .or_else(|| Build::of_file(&self.files.path_of(&first)?))
                .or_else(|| earlier.clone().filter(|_| first.deleted))
                .unwrap_or_default();
        if build.id.is_none() {
            // It may lie past the first page.
            let in_file =
                || self.files.open(&Mapping { digest: build.digest, ..first.clone() }).ok()?.build_id;
            build.id = earlier.filter(|old| old.digest == build.digest).map_or_else(in_file, |old| old.id);
        }
        for mapping in &mut load.code {
            (mapping.build_id, mapping.digest) = (build.id.clone(), build.digest);
        }
        if load.is_moved {
            // Without the file, nothing says where in it the code lies.
            return self
                .files
                .open(&load.code[0])
                .map_or(Vec::new(), |file| file.mappings_within(&load.code[0]));
        }
        load.code
    }
}

/// A breakpoint changes the digest of a file without a build ID, and must not pass for an unloading.
fn is_same_file(old: &Mapping, new: &Mapping) -> bool {
    old.build_id.is_none() && (old.start, old.inode, &old.path) == (new.start, new.inode, &new.path)
}
