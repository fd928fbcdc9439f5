//! Whether two profiles are of one process.

use crate::profile::{Identity, Mapping, Profile};

/// What identifies a profile's process, small enough to keep after the profile is dropped.
///
/// Where an identity is missing, as in jemalloc's own dumps, the addresses at which code was loaded stand in.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProcessFingerprint {
    pub(crate) identity: Option<Identity>,
    program: Option<Mapping>,
    /// A program may have a fixed address, but what is loaded beside it moves at every start. This is the C
    /// library, or else the vDSO, or else the next file.
    neighbour: Option<Mapping>,
}

impl Profile {
    pub(crate) fn process_fingerprint(&self) -> ProcessFingerprint {
        ProcessFingerprint::new(self.identity, &self.mappings)
    }

    /// `None` if either profile does not say.
    pub(crate) fn is_same_process(&self, other: &Self) -> Option<bool> {
        self.process_fingerprint().is_same_process(&other.process_fingerprint())
    }
}

impl ProcessFingerprint {
    fn new(identity: Option<Identity>, mappings: &[Mapping]) -> Self {
        let named = |names: &[&str]| {
            mappings.iter().find(|mapping| names.iter().any(|name| mapping.file_name().starts_with(name)))
        };
        let program = mappings.first().filter(|program| !program.path.is_empty());
        let next_file =
            || mappings.iter().find(|next| !next.path.is_empty() && next.path != mappings[0].path);
        let neighbour =
            named(&["libc.so", "libc-2.", "ld-musl-"]).or_else(|| named(&["[vdso]"])).or_else(next_file);
        Self { identity, program: program.cloned(), neighbour: neighbour.cloned() }
    }

    /// `None` if either side does not say.
    pub(crate) fn is_same_process(&self, other: &Self) -> Option<bool> {
        if let (Some(own), Some(other)) = (self.identity, other.identity) {
            return Some(own.process == other.process);
        }
        let (own, theirs) = (self.program.as_ref()?, other.program.as_ref()?);
        let neighbours = self.neighbour.as_ref().zip(other.neighbour.as_ref());
        let has_moved =
            neighbours.is_some_and(|(own, theirs)| own.path == theirs.path && own.start != theirs.start);
        Some((own == theirs || own.is_same_code(theirs)) && !has_moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{ProcessAddress, ProcessId};

    fn fingerprint(random: Option<u64>, libc_start: u64) -> ProcessFingerprint {
        let at = |start, path: &str| Mapping {
            start: ProcessAddress(start),
            end: ProcessAddress(start + 1),
            path: path.into(),
            ..Mapping::default()
        };
        let identity = random.map(|random| Identity { process: ProcessId { pid: 1, random }, generation: 0 });
        ProcessFingerprint::new(identity, &[at(0x40_0000, "/app"), at(libc_start, "/lib/libc.so.6")])
    }

    #[test]
    fn identities_decide_even_where_every_address_is_the_same() {
        assert_eq!(fingerprint(Some(1), 7).is_same_process(&fingerprint(Some(2), 7)), Some(false));
        assert_eq!(fingerprint(Some(1), 7).is_same_process(&fingerprint(Some(1), 7)), Some(true));
    }

    #[test]
    fn without_one_the_addresses_decide_and_without_those_nothing_does() {
        assert_eq!(fingerprint(Some(1), 7).is_same_process(&fingerprint(None, 7)), Some(true));
        assert_eq!(fingerprint(None, 7).is_same_process(&fingerprint(None, 8)), Some(false));
        assert_eq!(fingerprint(Some(1), 7).is_same_process(&ProcessFingerprint::default()), None);
    }
}
