//! A live process's executable mappings, with their build IDs.

use std::path::Path;

use hashbrown::HashMap;

use super::Source;
use crate::error::Result;
use crate::format::maps;
use crate::profile::Mapping;
use crate::symbols::ProcessFiles;

pub(super) struct Modules {
    files: ProcessFiles,
    /// By start and inode, for what was mapped at the last look.
    build_ids: HashMap<(u64, u64), Option<String>>,
}

impl Modules {
    pub(super) fn new(proc_dir: &Path) -> Self {
        Self { files: ProcessFiles::new(proc_dir), build_ids: HashMap::new() }
    }

    /// The program comes first, as pprof expects.
    pub(super) fn current(&mut self, source: &dyn Source) -> Result<Vec<Mapping>> {
        let mut mappings = maps::read(&String::from_utf8_lossy(&source.maps()?));
        let mut known = std::mem::take(&mut self.build_ids);
        for mapping in mappings.iter_mut().filter(|mapping| mapping.path.starts_with('/')) {
            let key = (mapping.start, mapping.inode);
            mapping.build_id = known.remove(&key).unwrap_or_else(|| self.files.open(mapping).ok()?.build_id);
            self.build_ids.insert(key, mapping.build_id.clone());
        }
        let program = self.files.program_path();
        mappings.sort_by_key(|mapping| Some(&mapping.path) != program.as_ref());
        Ok(mappings)
    }
}
