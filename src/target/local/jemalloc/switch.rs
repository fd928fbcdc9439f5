//! Switches sampling on and off.

use crate::error::{Error, Result};

#[cfg(not(feature = "jemalloc_pprof"))]
pub(super) fn set_sampling(active: bool) -> Result<()> {
    super::controls::set_sampling(active).map_err(|cause| Error::io("switch sampling", &cause))
}

/// Goes through `PROF_CTL`, so that an application which uses it too sees the same state.
#[cfg(feature = "jemalloc_pprof")]
pub(super) fn set_sampling(active: bool) -> Result<()> {
    let Some(control) = jemalloc_pprof::PROF_CTL.as_ref() else { return Ok(()) };
    let mut control = control.try_lock().map_err(|_| {
        Error::busy("the application is holding jemalloc_pprof's PROF_CTL").with_fix("try again shortly")
    })?;
    let outcome = if active { control.activate() } else { control.deactivate() };
    outcome.map_err(|cause| Error::unavailable(format!("cannot switch sampling: {cause}")))
}
