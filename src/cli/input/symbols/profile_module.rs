//! Groups a profile's addresses by the file that they lie in.

use hashbrown::HashMap;

use crate::profile::{FileOffset, Mapping, ProcessAddress, Profile};

/// A file, however many times it was mapped.
pub(super) struct ProfileModule {
    /// Never empty. Neighbouring mappings are joined.
    pub(super) ranges: Vec<MappedRange>,
    pub(super) is_program: bool,
    /// The profile's writer could read the file, and has already symbolized what it could.
    pub(super) has_names: bool,
}

pub(super) struct MappedRange {
    pub(super) mapping: Mapping,
    /// The indexes and addresses of the locations that are not symbolized yet.
    pub(super) unnamed: Vec<(usize, ProcessAddress)>,
}

impl ProfileModule {
    /// For what all of its mappings share: the path, the inode and the build ID.
    pub(super) fn mapping(&self) -> &Mapping {
        &self.ranges[0].mapping
    }

    pub(super) fn unnamed(&self) -> impl Iterator<Item = (usize, ProcessAddress)> {
        self.ranges.iter().flat_map(|range| range.unnamed.iter().copied())
    }

    /// The program and the C library are never unloaded, and the latter has frames that follow no call.
    pub(super) fn may_be_unloaded(&self) -> bool {
        let name = self.mapping().file_name();
        !self.is_program
            && !["libc.so", "libc-", "libpthread", "ld-"].iter().any(|start| name.starts_with(start))
    }
}

/// jemalloc_pprof 0.8 leaves the range out, and gives addresses within the file.
pub(super) fn has_no_range(mapping: &Mapping) -> bool {
    (mapping.start, mapping.end, mapping.offset)
        == (ProcessAddress::ZERO, ProcessAddress::ZERO, FileOffset::ZERO)
        && !mapping.path.is_empty()
}

pub(super) fn modules_of(profile: &Profile) -> Vec<ProfileModule> {
    let (mut modules, mut known) = (Vec::<ProfileModule>::new(), HashMap::new());
    let mut places = Vec::new();
    for mapping in &profile.mappings {
        if mapping.path.starts_with('[') || mapping.start >= mapping.end && !has_no_range(mapping) {
            places.push(None);
            continue;
        }
        let index = *known.entry((&mapping.path, mapping.inode, &mapping.build_id)).or_insert_with(|| {
            modules.push(ProfileModule { ranges: Vec::new(), is_program: false, has_names: false });
            modules.len() - 1
        });
        let ranges = &mut modules[index].ranges;
        match ranges.last_mut().map(|last| &mut last.mapping) {
            Some(last) if last.end == mapping.start && last.has_same_offsets(mapping) => {
                last.end = mapping.end;
            }
            _ => ranges.push(MappedRange { mapping: mapping.clone(), unnamed: Vec::new() }),
        }
        places.push(Some((index, ranges.len() - 1)));
    }
    for (index, location) in profile.locations.iter().enumerate() {
        let Some((module, range)) = location.mapping.and_then(|mapping| places[mapping]) else { continue };
        if location.frames.is_empty() {
            modules[module].ranges[range].unnamed.push((index, location.address));
        } else {
            modules[module].has_names = true;
        }
    }
    if let Some(program) = modules.iter_mut().find(|module| !module.mapping().file_name().contains(".so")) {
        program.is_program = true;
    }
    modules
}
