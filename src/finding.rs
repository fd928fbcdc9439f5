//! One line of a self-check.

use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) severity: Severity,
    /// What is so, as a sentence.
    pub(crate) cause: String,
    /// What to change, as a sentence.
    pub(crate) fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    /// Profiles could say more.
    Hint,
    /// Profiles miss something.
    Warning,
    /// There are no profiles.
    Error,
}

impl Finding {
    pub(crate) fn new(severity: Severity, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity, cause: cause.into(), fix: fix.into() }
    }

    /// Profiles and the report page leave hints to `/status`.
    pub(crate) fn is_worth_a_warning(&self) -> bool {
        self.severity > Severity::Hint
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.cause, self.fix)
    }
}

/// For a request that the finding rules out.
impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::unavailable(finding.cause).with_fix(finding.fix)
    }
}
