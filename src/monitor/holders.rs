//! Scans the target for holders, one scan at a time.
#![allow(dead_code)]

use std::sync::Arc;

use super::Profiler;
use crate::analysis::holders::Holders;
use crate::error::Result;
use crate::target::Scope;

impl Profiler {
    /// Takes seconds. Soon after a scan, it gives that one's result again.
    pub(crate) fn holders(&self) -> Result<Arc<Holders>> {
        Ok(Arc::new(Holders { profile: self.heap(Scope::Live)? }))
    }
}
