//! Pure analysis of profiles and statistics: the history, the leak verdict and the memory breakdown.

pub(crate) mod breakdown;
pub(crate) mod history;
pub(crate) mod leaks;
