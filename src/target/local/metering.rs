//! Lists exactly what some work allocates in this process.

use std::thread;
use std::time::{Duration, Instant};

use heaplens_recorder::meter;

use super::backend::ADD_THE_MACRO;
use super::own::OwnWork;
use super::setup;
use crate::error::{Error, Result};
use crate::profile::{Profile, SPAN_LABEL};
use crate::target::Scope;
use crate::target::records::ledger_view::{LedgerView, has_missed_samples};

/// `thread::scope` returns before its threads have dropped their handles and thread-locals.
const TIME_FOR_THREADS_TO_END: Duration = Duration::from_millis(250);

/// Gives what `work` allocated and left, and what it held at its highest. Both have addresses, and no mappings.
pub(crate) fn meter<T>(work: impl FnOnce() -> T) -> (T, Result<[Profile; 2]>) {
    if !setup::get().is_declared {
        let fix = ADD_THE_MACRO
            .replace("the program's main.rs", "the test's file, or in lib.rs under #[cfg(test)]");
        return (work(), Err(Error::unavailable("Measuring comes with heaplens' allocator.").with_fix(fix)));
    }
    let mut running = meter::start(|| {
        let _own = OwnWork::begin();
        Box::leak(Box::default())
    });
    let value = work();
    let deadline = Instant::now() + TIME_FOR_THREADS_TO_END;
    while running.may_shrink() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(100));
    }
    running.stop();

    let _own = OwnWork::begin();
    let view = LedgerView { ledger: running.reader(), path_label: SPAN_LABEL, interval: 1 };
    if has_missed_samples(&view.ledger) {
        let error = Error::unavailable(
            "Over four million blocks were live at once, which is more than can be listed.",
        );
        return (value, Err(error.with_fix("Measure a smaller piece of work.")));
    }
    (value, view.profile(Scope::Whole, None, |_| {}).and_then(|whole| Ok([whole, view.peak(None)?.0])))
}
