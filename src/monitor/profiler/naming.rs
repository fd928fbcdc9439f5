//! Gives a profile its names, as far as time and memory allow.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Profiler;
use crate::error::{Error, Result};
use crate::profile::{Mapping, Profile};
use crate::symbols::{ProcessFiles, Symbolizer, Urgency, stripped};
use crate::sync::lock;
use crate::target::own;

impl Profiler {
    pub(crate) fn symbolize(&self, profile: &mut Profile) {
        if self.symbolize_with(&mut lock(&self.symbolizer), profile, Urgency::CanWait) {
            own::release_memory();
        }
    }

    /// Does not wait for another thread's lookup, which may be a long one, nor put lines off for later.
    pub(crate) fn symbolize_at_once(&self, profile: &mut Profile) {
        match self.symbolizer.try_lock() {
            Ok(mut symbolizer) => self.symbolize_with(&mut symbolizer, profile, Urgency::LastChance),
            Err(_) => self.symbolize_with(&mut self.new_symbolizer(), profile, Urgency::LastChance),
        };
    }

    /// Places and names a profile, unless that would mean waiting for another.
    pub(in crate::monitor) fn name_unless_busy(&self, profile: &mut Profile) -> Result<()> {
        let busy = || Error::busy("a profile is being drawn").with_fix("ask again");
        self.mappings.try_lock().map_err(|_| busy())?.place(profile, self.target())?;
        let mut symbolizer = self.symbolizer.try_lock().map_err(|_| busy())?;
        self.symbolize_with(&mut symbolizer, profile, Urgency::CanWait);
        Ok(())
    }

    /// Names what an earlier process had no time to name, where this one has the same build loaded. A path in a
    /// saved file is never opened.
    pub(crate) fn symbolize_earlier(&self, profile: &mut Profile) {
        if profile.locations.iter().all(|location| !location.frames.is_empty()) {
            return;
        }
        let loaded = lock(&self.mappings).current(self.target()).unwrap_or_default();
        let same_build = |old: &Mapping| {
            let new = loaded.iter().find(|new| old.build_id.is_some() && new.build_id == old.build_id);
            let file = new.cloned().unwrap_or_default();
            Mapping { start: old.start, end: old.end, offset: old.offset, ..file }
        };
        let stand_ins = profile.mappings.iter().map(same_build).collect();
        let saved = std::mem::replace(&mut profile.mappings, stand_ins);
        self.symbolize(profile);
        profile.mappings = saved;
    }

    /// For when there is no time to look anything up.
    pub(in crate::monitor) fn symbolize_from_cache(&self, profile: &mut Profile) {
        if let Ok(symbolizer) = self.symbolizer.try_lock() {
            symbolizer.symbolize_from_cache(profile);
        }
    }

    /// Keeps none of the names, for when there are too many to keep.
    pub(crate) fn symbolize_and_forget(&self, profile: &mut Profile) {
        self.symbolize_with(&mut self.new_symbolizer(), profile, Urgency::CanWait);
    }

    fn new_symbolizer(&self) -> Symbolizer {
        Symbolizer::new(Box::new(ProcessFiles::new(self.target.proc_dir())))
    }

    /// A large program's lines may take a second, and a fast leak may not leave one. So the lookup ends
    /// when half of the budget has gone, while there is still time to use the profile. Says if DWARF was read.
    fn symbolize_with(&self, symbolizer: &mut Symbolizer, profile: &mut Profile, urgency: Urgency) -> bool {
        let _work = self.budget.begin_at_once();
        if let Err(refusal) = self.check_budget_for_profile() {
            profile.note(format!("There are no names: {refusal}."));
            return false;
        }
        let max_bytes = self.budget().map(|bytes| bytes.saturating_sub(profile.size()));
        let loads_before = symbolizer.dwarf_loads();
        symbolizer.symbolize_until(profile, max_bytes, urgency, self.watch_budget());
        // Our own sampler's stacks have none, so what they all share is the program's.
        if self.target.sampler() == "jemalloc" {
            stripped::name_jemalloc_frames(profile);
        }
        let loads = symbolizer.dwarf_loads() - loads_before;
        self.dwarf_loads.fetch_add(loads, Ordering::Relaxed);
        loads > 0
    }

    /// What it returns says whether half of the present budget has gone.
    pub(super) fn watch_budget(&self) -> impl Fn() -> bool + Clone + 'static {
        const CHECK_INTERVAL: Duration = Duration::from_millis(10);
        let (budget, clock, checked) = (self.budget.clone(), self.clock.clone(), Cell::new(self.clock.now()));
        let at_start = budget.whole();
        move || {
            let Some(at_start) = at_start.filter(|_| clock.since(checked.get()) >= CHECK_INTERVAL) else {
                return false;
            };
            let is_halved = budget.whole().is_some_and(|left| left < at_start / 2);
            checked.set(clock.now());
            is_halved
        }
    }
}
