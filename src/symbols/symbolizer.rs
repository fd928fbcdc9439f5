//! Symbolizes the addresses of a live process. It resolves each once, and caches only the resulting frames.

use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;

use super::lookup_budget::{LimitHit, LookupBudget};
use super::rate_limit::RateLimit;
use super::resolve::StringPool;
use super::{Finder, resolve};
use crate::error::Result;
use crate::profile::{FileOffset, Frame, LinkAddress, Mapping, Note, Profile, Program};
use crate::units::format_bytes;

/// Past this many addresses, the cache is cleared.
const MAX_CACHED_ADDRESSES: usize = 200_000;
/// With less memory than this, DWARF is not tried.
pub(super) const MIN_DWARF_BYTES: u64 = 3 << 19;

pub(crate) struct Symbolizer {
    finder: Box<dyn Finder>,
    /// By module, then by file offset, so that entries stay valid wherever the module is loaded.
    cache: HashMap<ModuleKey, HashMap<FileOffset, CachedFrames>>,
    /// The latest program that was read. Under `heaplens run` the process may `exec` another.
    program: Option<(ModuleKey, Arc<Program>)>,
    strings: StringPool,
    pub(super) rate_limit: RateLimit,
    dwarf_loads: u64,
}

/// Whether a lookup may do without lines because much DWARF has been read lately.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// The same addresses will be asked for again.
    CanWait,
    LastChance,
}

/// A path, an inode, a build ID and a digest.
type ModuleKey = (String, u64, Option<String>, u64);

struct CachedFrames {
    frames: Arc<[Frame]>,
    /// A limit cut the lookup short, so a later one may find more.
    is_provisional: bool,
}

impl Symbolizer {
    pub(crate) fn new(finder: Box<dyn Finder>) -> Self {
        Self {
            finder,
            cache: HashMap::new(),
            program: None,
            strings: StringPool::default(),
            rate_limit: RateLimit::new(Instant::now()),
            dwarf_loads: 0,
        }
    }

    /// How many batches of addresses have been looked up in DWARF.
    pub(crate) fn dwarf_loads(&self) -> u64 {
        self.dwarf_loads
    }

    #[cfg(all(test, jemalloc))]
    pub(super) fn symbolize(&mut self, profile: &mut Profile, max_bytes: Option<u64>) {
        self.symbolize_until(profile, max_bytes, Urgency::LastChance, || false);
    }

    /// Symbolizes the locations that have no frames yet. `max_bytes` limits the memory that is used. Once
    /// `is_memory_running_out`, it goes on without lines. Each problem becomes a note on the profile.
    pub(crate) fn symbolize_until(
        &mut self,
        profile: &mut Profile,
        max_bytes: Option<u64>,
        urgency: Urgency,
        is_memory_running_out: impl Fn() -> bool + Clone + 'static,
    ) {
        if self.cache.values().map(HashMap::len).sum::<usize>() > MAX_CACHED_ADDRESSES {
            (self.cache, self.strings) = Default::default();
        }
        let mut unnamed: Vec<Vec<usize>> = vec![Vec::new(); profile.mappings.len()];
        for (index, location) in profile.locations.iter().enumerate().filter(|(_, at)| at.frames.is_empty()) {
            if let Some(locations) = location.mapping.and_then(|mapping| unnamed.get_mut(mapping)) {
                locations.push(index);
            }
        }

        let must_wait = !self.rate_limit.allows_read(Instant::now()) && urgency == Urgency::CanWait;
        for (index, locations) in unnamed.iter().enumerate().filter(|(_, locations)| !locations.is_empty()) {
            let mapping = profile.mappings[index].clone();
            if mapping.path.is_empty() || mapping.path.starts_with('[') {
                continue;
            }
            let offsets: Vec<FileOffset> = locations
                .iter()
                .map(|&index| mapping.file_offset(profile.locations[index].address))
                .collect();
            let budget = LookupBudget::watched(max_bytes, is_memory_running_out.clone());
            match self.fill_cache(&mapping, &offsets, &budget, must_wait) {
                Ok(()) => {}
                Err(error) => profile.note(Note::no_names(mapping.file_name(), format_args!("{error}."))),
            }
            self.rate_limit.charge(budget.bytes_read());
            if let Some(limit_hit) = budget.limit_hit() {
                profile.note(limit_note(limit_hit, &mapping, &budget));
            }
            let key = module_key(&mapping);
            if let Some((_, program)) = self.program.as_ref().filter(|(own, _)| *own == key) {
                profile.program = program.clone();
            }
            let Some(cache) = self.cache.get(&key) else { continue };
            for (&index, offset) in locations.iter().zip(&offsets) {
                if let Some(cached) = cache.get(offset) {
                    profile.locations[index].frames = cached.frames.clone();
                }
            }
        }
    }

    /// Gives locations that have no frames the names that earlier lookups found. It reads no file, so it takes next to no time.
    pub(crate) fn symbolize_from_cache(&self, profile: &mut Profile) {
        for (index, mapping) in profile.mappings.iter().enumerate() {
            let key = module_key(mapping);
            if let Some((_, program)) = self.program.as_ref().filter(|(own, _)| *own == key) {
                profile.program = program.clone();
            }
            let Some(cache) = self.cache.get(&key) else { continue };
            for location in profile.locations.iter_mut().filter(|location| location.mapping == Some(index)) {
                if location.frames.is_empty()
                    && let Some(cached) = cache.get(&mapping.file_offset(location.address))
                {
                    location.frames = cached.frames.clone();
                }
            }
        }
    }

    /// Fills the cache for `offsets`.
    fn fill_cache(
        &mut self,
        mapping: &Mapping,
        offsets: &[FileOffset],
        budget: &LookupBudget,
        must_wait: bool,
    ) -> Result<()> {
        let cache = self.cache.entry(module_key(mapping)).or_default();
        if offsets.iter().all(|offset| cache.get(offset).is_some_and(|cached| !cached.is_provisional)) {
            return Ok(());
        }
        let files = self.finder.find(mapping)?;
        if files.dwarf().is_some() && (budget.total() as u64) < MIN_DWARF_BYTES {
            budget.give_up(LimitHit::Memory);
        } else if files.dwarf().is_some() && must_wait {
            budget.give_up(LimitHit::RateLimit);
        }
        let may_improve = budget.limit_hit().is_none();
        if may_improve
            && self.program.as_ref().is_none_or(|(own, _)| *own != module_key(mapping))
            && let Some(program) = files.program()
        {
            self.program = Some((module_key(mapping), program.into()));
        }
        let mut wanted: Vec<(LinkAddress, FileOffset)> = offsets
            .iter()
            .filter(|offset| cache.get(*offset).is_none_or(|cached| cached.is_provisional && may_improve))
            .filter_map(|&offset| Some((files.binary.address_of(offset)?, offset)))
            .collect();
        if wanted.is_empty() {
            return Ok(());
        }
        wanted.sort_unstable();
        wanted.dedup();
        let addresses: Vec<LinkAddress> = wanted.iter().map(|&(address, _)| address).collect();
        self.dwarf_loads += u64::from(files.dwarf().is_some() && may_improve);
        let resolved = resolve::resolve(&files, &addresses, budget, &mut self.strings)?;
        for ((_, offset), frames) in wanted.into_iter().zip(resolved) {
            let is_provisional =
                budget.limit_hit().is_some() && frames.iter().all(|frame| frame.file.is_empty());
            cache.insert(offset, CachedFrames { frames, is_provisional });
        }
        Ok(())
    }
}

fn limit_note(limit_hit: LimitHit, mapping: &Mapping, budget: &LookupBudget) -> String {
    let cause = match limit_hit {
        LimitHit::Memory => format!(
            "memory is too short to read more ({} could be spared)",
            format_bytes(budget.total() as u64)
        ),
        LimitHit::Time => {
            "its compressed DWARF takes too long to read in the memory that can be spared".to_owned()
        }
        LimitHit::RateLimit => "its DWARF is so large that it is read only now and then".to_owned(),
    };
    format!(
        "Some names in {} come from its symbol table, without lines: {cause}. For lines, run `heaplens flame` \
         on /hprof with the binary.",
        mapping.file_name()
    )
}

fn module_key(mapping: &Mapping) -> ModuleKey {
    (mapping.path.clone(), mapping.inode, mapping.build_id.clone(), mapping.digest)
}
