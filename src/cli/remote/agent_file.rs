//! The two builds of the agent that the command carries.

use std::hash::{DefaultHasher, Hasher};

use crate::error::{Error, Result};

/// Starts the name of each file in memory that heaplens gives a process, as /proc/PID/maps shows it.
pub(crate) const OWN_FILES: &str = "/memfd:heaplens-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Agent {
    Alone,
    WithJemalloc,
}

impl Agent {
    pub(crate) fn bytes(self) -> Result<&'static [u8]> {
        static ALONE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
        static WITH_JEMALLOC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent-jemalloc.so"));
        let failure = option_env!("HEAPLENS_AGENT_FAILURE").unwrap_or_default();
        Some(if self == Self::Alone { ALONE } else { WITH_JEMALLOC })
            .filter(|bytes| !bytes.is_empty())
            .ok_or_else(|| {
                Error::unavailable(format!("this heaplens was built without its agent: {failure}"))
            })
    }

    /// Tells builds apart, so that `attach` knows an agent that it can call again.
    pub(crate) fn name(self) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        hasher.write(self.bytes()?);
        Ok(format!("heaplens-agent-{:016x}", hasher.finish()))
    }
}
