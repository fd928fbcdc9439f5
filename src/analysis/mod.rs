//! Pure analysis of profiles and statistics: the history, the leak verdict, the memory breakdown, and what
//! scrapers are shown.

pub(crate) mod breakdown;
pub(crate) mod history;
pub(crate) mod holders;
pub(crate) mod last_record;
pub(crate) mod leaks;
pub(crate) mod peak;
pub(crate) mod post_mortem;
pub(crate) mod ranking;
pub(crate) mod scrapes;
pub(crate) mod timeline;
