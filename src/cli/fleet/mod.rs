//! Many replicas of a service: finding them, asking them all at once, and merging what they say.

mod args;
mod asking;
mod kubectl;
mod pods;
mod replica;
pub(super) mod sites;
pub(super) mod verdicts;

pub(super) use self::args::FleetArgs;
pub(super) use self::replica::{Answer, Replica, check_any_answered, count_replicas, warn};
