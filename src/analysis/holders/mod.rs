//! What keeps the heap alive, by name.
#![allow(dead_code, unused_imports)]

mod holder_report;
mod type_names;

pub(crate) use self::holder_report::{Holder, HolderReport, Hop, Undecided};
use crate::error::Result;
use crate::profile::{Pattern, Profile, View, ViewOptions};

/// The named result of one scan.
pub(crate) struct Holders {
    pub(crate) profile: Profile,
}

impl Holders {
    /// Each stack is a path from a root, and then the code that allocated what lies at its end.
    pub(crate) fn view(&self, options: &ViewOptions) -> Result<View> {
        View::new(&self.profile, options)
    }

    pub(crate) fn report(&self, _options: &ViewOptions) -> Result<HolderReport> {
        Ok(HolderReport::default())
    }

    /// Only the memory that this suspect of the verdict allocated.
    pub(crate) fn of_suspect(
        &self,
        _function: &str,
        _location: Option<&str>,
        _skip: Option<&Pattern>,
    ) -> HolderReport {
        HolderReport::default()
    }
}
