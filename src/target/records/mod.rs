//! Turns what a recorder has listed into profiles, for this process and for others alike.

pub(crate) mod cpu_tally;
pub(crate) mod join;
pub(crate) mod ledger_view;
pub(crate) mod options;
pub(crate) mod samples;
pub(crate) mod site_reader;
pub(crate) mod tracked_totals;
