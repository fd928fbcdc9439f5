//! What a scan needs of the process. Each call gives the state at that moment.

use super::{HeapMap, Hidden, Interrupt, Limits, Memory, Roots};
use crate::error::Result;

pub(crate) trait Process {
    fn memory(&self) -> &dyn Memory;

    fn map(&self, limits: &dyn Limits) -> Result<HeapMap>;

    /// The memory outside `map`.
    fn roots(&self, map: &HeapMap, interrupt: Interrupt) -> Result<Roots>;

    /// The blocks whose stacks are known, and that have lived since before the scan.
    fn recorded(&self) -> Vec<Hidden>;
}
