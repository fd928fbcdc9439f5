//! The data that a caller supplies for the report page.

use crate::analysis::breakdown::Breakdown;
use crate::analysis::leaks::LeakReport;
use crate::analysis::post_mortem::PostMortem;
use crate::analysis::timeline::Timeline;
use crate::calendar::Utc;
use crate::error::Error;
use crate::finding::{Finding, Severity};

pub(crate) struct Page<'a> {
    /// The program, URL or directory that the report is about.
    pub(crate) subject: &'a str,
    pub(crate) time: Utc,
    /// The verdict, or why there is none.
    pub(crate) leaks: Result<&'a LeakReport, &'a Error>,
    pub(crate) timeline: Option<&'a Timeline>,
    pub(crate) memory: Option<&'a Breakdown>,
    /// An SVG of the live heap. It is not escaped, so it must come from `flamegraph::render`.
    pub(crate) flamegraph: Option<&'a str>,
    pub(crate) warnings: Vec<Finding>,
    pub(crate) downloads: Vec<Link>,
    /// `None` unless a running service serves the page.
    pub(crate) live: Option<Live>,
}

pub(crate) struct Link {
    pub(crate) text: String,
    /// Relative, or a `data:` URL.
    pub(crate) url: String,
    /// If set, the browser saves the target under this name instead of opening it.
    pub(crate) file_name: Option<String>,
}

/// The parts of the page that need a running service.
pub(crate) struct Live {
    pub(crate) routes: Vec<Link>,
    pub(crate) can_track: bool,
    /// The pattern that the page was asked with.
    pub(crate) skip: Option<String>,
    /// Newest first.
    pub(crate) saved: Vec<SavedProfile>,
    pub(crate) earlier: Option<PostMortem>,
}

/// A profile that was written as memory neared the limit.
pub(crate) struct SavedProfile {
    pub(crate) percent: u8,
    pub(crate) time: Utc,
    pub(crate) is_from_this_process: bool,
    pub(crate) graph: Link,
    pub(crate) file: Link,
}

pub(crate) fn missing_part(part: &str, why: &Error) -> Finding {
    Finding::new(Severity::Warning, format!("This page has no {part}:"), why.to_string())
}

impl Link {
    pub(crate) fn open(text: &str, url: &str) -> Self {
        Self { text: text.to_owned(), url: url.to_owned(), file_name: None }
    }

    pub(crate) fn download(text: &str, url: &str, file_name: &str) -> Self {
        Self { file_name: Some(file_name.to_owned()), ..Self::open(text, url) }
    }
}
