//! The breakdown of RSS for a person: with the size classes that are fragmented, and the sites that pin them.

use super::Profiler;
use crate::analysis::breakdown::{Breakdown, SizeClass};
use crate::error::Result;
use crate::target::own;
use crate::units::{MIB, format_bytes};

/// With less free in all the classes, their sites are not worth a profile.
const MIN_FREE_FOR_SITES: u64 = 4 * MIB;

impl Profiler {
    /// Waits for no other work. What cannot be had at once is left out, with a note.
    pub(crate) fn memory_in_detail(&self) -> Result<Breakdown> {
        let mut memory =
            self.accountant.breakdown(self.target(), |statistics| statistics.read_thoroughly())?;
        let all = self.target().statistics()?.size_classes().unwrap_or_else(|error| {
            memory.notes.push(format!("The size classes are left out: {error}."));
            Vec::new()
        });
        let mut worst = SizeClass::worst(&all);
        if worst.iter().map(|class| class.free).sum::<u64>() >= MIN_FREE_FOR_SITES {
            let note = match self.find_sites(&all, &mut worst) {
                Ok(()) => self.why_sites_are_missing(&worst),
                Err(error) => Some(format!("The sites that pin the size classes are left out: {error}")),
            };
            memory.notes.extend(note.map(|note| format!("{}.", note.trim_end_matches('.'))));
            own::release_memory();
        }
        memory.add_size_classes(worst);
        Ok(memory)
    }

    fn find_sites(&self, all: &[SizeClass], worst: &mut [SizeClass]) -> Result<()> {
        self.sampling()?;
        let _work = self.budget.begin_at_once();
        self.check_budget_for_profile()?;
        let sizes = Vec::from_iter(worst.iter().map(|class| class.size));
        // The rest is for the names.
        let mut pins = self.target().statistics()?.pins(all, &sizes, self.budget().map(|bytes| bytes / 2))?;
        self.name_unless_busy(&mut pins.0)?;
        pins.credit(worst);
        Ok(())
    }

    fn why_sites_are_missing(&self, worst: &[SizeClass]) -> Option<String> {
        let class = worst.iter().find(|class| class.sites.is_empty() && class.free >= MIN_FREE_FOR_SITES)?;
        let (size, sampling) = (class.size, self.sampling().ok()?);
        let why = if sampling.active {
            let interval = format_bytes(sampling.interval);
            format!(
                "there is one in every {interval}. Start the program with a lower `lg_prof_sample` to find them"
            )
        } else {
            "sampling is off".to_owned()
        };
        Some(format!("No sample is among the {size}-byte blocks that pin pages: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sync::lock;
    use crate::target::fake::FakeTarget;

    #[test]
    fn while_a_profile_is_being_named_the_sites_are_left_out() {
        let target = FakeTarget::new();
        target.state().heap = vec![("main;shop::keep", 2 << 20)];
        target.state().size_classes =
            vec![SizeClass { size: 64, used: 2 * MIB, free: 30 * MIB, sites: Vec::new() }];
        let profiler = Profiler::new(target.clone(), target.clock.clone());
        assert_eq!(profiler.memory_in_detail().unwrap().size_classes[0].sites[0].function, "shop::keep");

        let _naming = lock(&profiler.symbolizer);
        let memory = profiler.memory_in_detail().unwrap();
        assert!(
            memory.size_classes[0].sites.is_empty() && memory.notes[0].contains("being drawn"),
            "{memory:?}"
        );
    }
}
