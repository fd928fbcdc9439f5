//! The family's sampled heap.

use std::time::Duration;

use super::{Mode, Remote};
use crate::error::{Error, Result};
use crate::profile::{PROCESS_LABEL, Profile};
use crate::sync::lock;
use crate::target::records::ledger_view::{LedgerView, SAMPLE_BYTES};
use crate::target::records::options::parse_options;
use crate::target::{Heap, Sampling, Scope, Target};

impl Heap for Remote {
    fn sampling(&self) -> Result<Sampling> {
        if !self.current()?.1.is_hooked {
            return Err(Error::unavailable(
                "the calls of the program's allocator cannot be intercepted, because its pages may not be changed or \
                 its jemalloc has no hooks",
            )
            .with_fix("run it with the system allocator, under `heaplens run`"));
        }
        if parse_options(&lock(&self.program).options).is_none() {
            return Err(
                Error::unavailable("MALLOC_CONF turns profiling off").with_fix("take `prof:false` out of it")
            );
        }
        let settings = lock(&self.samples).settings;
        Ok(Sampling { active: settings.is_active, interval: settings.interval })
    }

    fn start_sampling(&self, interval: Option<u64>) -> Result<()> {
        self.switch(true, interval)
    }

    fn stop_sampling(&self) -> Result<()> {
        self.switch(false, Some(self.sampling()?.interval))
    }

    fn profile(&self, scope: Scope, budget: Option<u64>) -> Result<Profile> {
        self.family().ledger.limit_growth(budget.map_or(usize::MAX, |budget| budget as usize / 2));
        let mut profile = self.view()?.profile(scope, budget, |_| {})?;
        self.omissions().iter().for_each(|finding| profile.note(finding.to_string()));
        Ok(profile)
    }

    fn peak(&self, budget: Option<u64>) -> Result<Option<(Profile, Duration)>> {
        let _turn = lock(&self.peak_turn);
        self.view()?.peak(budget).map(Some)
    }

    fn peak_bytes(&self) -> Option<u64> {
        Some(self.family().ledger.peak().bytes).filter(|&bytes| bytes > 0)
    }

    fn dump(&self) -> Result<Vec<u8>> {
        let dump = self.view()?.dump(self.dump_scope(), &self.maps()?)?;
        if crate::format::heap_v2::has_stacks(&dump) {
            Ok(dump)
        } else {
            self.check_may_be_empty().map(|()| dump)
        }
    }

    fn dump_cost(&self) -> u64 {
        self.view().map_or(0, |view| view.dump_cost(self.dump_scope()))
    }

    /// The program and heaplens each have it.
    fn sample_cost(&self) -> u64 {
        2 * SAMPLE_BYTES
    }

    fn check_may_be_empty(&self) -> Result<()> {
        let is_sampling = self.sampling()?.active;
        is_sampling.then(|| self.unseen_memory()).flatten().map_or(Ok(()), |finding| Err(finding.into()))
    }

    fn began_late(&self) -> Option<Duration> {
        lock(&self.samples).late_start.map(|start| start.elapsed())
    }
}

impl Remote {
    pub(super) fn view(&self) -> Result<LedgerView> {
        let interval = self.sampling()?.interval;
        Ok(LedgerView { ledger: self.family().ledger.reader(), path_label: PROCESS_LABEL, interval })
    }

    /// With an `interval`, the samples are cleared.
    fn switch(&self, is_active: bool, interval: Option<u64>) -> Result<()> {
        self.sampling()?;
        let (mut family, mut samples) = (self.family(), lock(&self.samples));
        samples.settings.is_active = is_active;
        samples.settings.interval = interval.unwrap_or(samples.settings.interval);
        samples.has_gap |= interval.is_some();
        drop(samples);
        if interval.is_some() {
            self.clear_samples(&mut family)
        } else {
            self.apply_settings()
        }
        Ok(())
    }

    /// A program frees much before it exits, so a recording also has all that it ever allocated.
    fn dump_scope(&self) -> Scope {
        let asked = lock(&self.program)
            .options
            .rsplit(',')
            .find_map(|option| option.strip_prefix("prof_accum:")?.parse().ok());
        if asked.unwrap_or(matches!(self.mode, Mode::Run { is_recorded: true, .. })) {
            Scope::Whole
        } else {
            Scope::Live
        }
    }
}
