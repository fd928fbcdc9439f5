//! Stands for the shop's database.

use std::time::Duration;

/// How long a call takes.
pub(super) const DELAY: Duration = Duration::from_millis(40);
