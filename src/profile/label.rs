//! What a sample carries beside its stack.

use std::sync::Arc;

/// The label that holds a sample's tracing span path.
pub(crate) const SPAN_LABEL: &str = "span";
/// The label that holds a sample's thread name.
pub(crate) const THREAD_LABEL: &str = "thread";
/// The label that holds a sample's process, as in `4242 (nginx)`, under `run` and `attach`.
pub(crate) const PROCESS_LABEL: &str = "process";

/// A key and value that tell samples of one stack apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Label {
    pub(crate) key: Arc<str>,
    pub(crate) value: Arc<str>,
    /// For a number, as Go's `bytes` label is: its unit, which may be empty.
    pub(crate) unit: Option<Arc<str>>,
}

impl Label {
    pub(crate) fn new(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), unit: None }
    }
}
