//! What `doctor` prints.

use crate::finding::Finding;

/// What was seen, and what is wrong with it.
pub(super) struct Diagnosis {
    pub(super) facts: Vec<String>,
    pub(super) findings: Vec<Finding>,
}
