//! A verdict with all that backs it, and the page that is made of them.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::analysis::breakdown::Breakdown;
use crate::analysis::leaks::LeakReport;
use crate::analysis::timeline::Timeline;
use crate::calendar::Utc;
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::format::pprof;
use crate::profile::{Profile, View, ViewOptions};
use crate::render::flamegraph::{self, Style};
use crate::render::report::{self, Link, Page};

pub(super) struct Evidence {
    pub(super) subject: String,
    pub(super) time: SystemTime,
    pub(super) leaks: LeakReport,
    pub(super) timeline: Option<Timeline>,
    pub(super) memory: Option<Breakdown>,
    pub(super) heap: Option<Profile>,
    pub(super) warnings: Vec<Finding>,
    /// The words of a command that shows more.
    pub(super) next: Vec<String>,
}

impl Evidence {
    pub(super) fn json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec_pretty(&self.leaks).map_err(|cause| Error::io("write JSON", &cause.into()))
    }

    pub(super) fn into_page(self, options: &ViewOptions) -> Result<String> {
        let embed = |text: &str, name: &str, bytes: &[u8]| {
            let url = format!("data:application/octet-stream;base64,{}", BASE64_STANDARD.encode(bytes));
            Link::download(text, &url, name)
        };
        let mut downloads = vec![embed("The verdict (JSON)", "leaks.json", &self.json()?)];
        let mut svg = None;
        if let Some(heap) = &self.heap {
            downloads.push(embed("The heap (pprof)", "heap.pb.gz", &pprof::write_for_scrapers(heap)));
            svg = Some(flamegraph::render(&View::new(heap, options)?, &Style::default()));
        }
        let timeline = self.timeline.map(|timeline| timeline.ending_with(Some(&self.leaks)));
        Ok(report::render(&Page {
            subject: &self.subject,
            time: Utc::of(self.time),
            leaks: Ok(&self.leaks),
            timeline: timeline.as_ref(),
            memory: self.memory.as_ref(),
            flamegraph: svg.as_deref(),
            warnings: self.warnings,
            downloads,
            live: None,
        }))
    }
}
