//! Adds to a verdict who holds what its suspects allocated.

use super::{GrowingSite, LeakReport};
use crate::analysis::holders::HolderReport;
use crate::error::Result;

const FAILED_SCAN: &str = "The holders are not known: ";

impl LeakReport {
    /// A part of memory has no blocks that a scan could find.
    pub(crate) fn can_have_holders(&self) -> bool {
        self.suspects.iter().any(|suspect| suspect.site.part.is_none())
    }

    /// `scan` is called only if a suspect is a function. If it fails, a note says why.
    pub(crate) fn add_holders<F: Fn(&GrowingSite) -> HolderReport>(
        &mut self,
        scan: impl FnOnce() -> Result<F>,
    ) {
        if !self.can_have_holders() {
            return;
        }
        let holders_of = match scan() {
            Ok(holders_of) => holders_of,
            Err(error) => {
                return self.notes.push(format!("{FAILED_SCAN}{}.", error.to_string().trim_end_matches('.')));
            }
        };
        for suspect in self.suspects.iter_mut().filter(|suspect| suspect.site.part.is_none()) {
            let HolderReport { holders, undecided, notes, .. } = holders_of(&suspect.site);
            (suspect.holders, suspect.undecided) = (Some(holders), Some(undecided));
            for note in notes {
                if !self.notes.contains(&note) {
                    self.notes.push(note);
                }
            }
        }
    }

    /// The note of a scan that failed.
    pub(crate) fn why_no_holders(&self) -> Option<&str> {
        self.notes.iter().map(String::as_str).find(|note| note.starts_with(FAILED_SCAN))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::analysis::holders::Holder;
    use crate::error::Error;

    type Lookup = fn(&GrowingSite) -> HolderReport;

    fn verdict(functions: &[&str]) -> LeakReport {
        let suspect = |function: &&str| {
            json!({
                "function": function, "part": function.strip_prefix('['), "stack": [], "bytes": 2, "growth": 1,
                "series": [], "margin": 0.1, "growing_for": 1.0,
            })
        };
        let report = json!({
            "verdict": "leak", "summary": "", "unit": "seconds", "observed": 1.0, "levelled_off": [],
            "suspects": functions.iter().map(suspect).collect::<Value>(), "notes": [], "history": [],
        });
        serde_json::from_value(report).unwrap()
    }

    #[test]
    fn each_function_gets_its_own_holders_and_a_note_is_said_once() {
        let mut report = verdict(&["a", "[kernel]", "b"]);
        let unasked = json!(report).to_string();
        assert!(!unasked.contains("holders") && !unasked.contains("undecided"), "{unasked}");
        report.add_holders(|| {
            Ok(|site: &GrowingSite| HolderReport {
                holders: vec![Holder { function: site.function.clone(), ..Holder::default() }],
                notes: vec!["One way.".to_owned()],
                ..HolderReport::default()
            })
        });
        let suspects = &json!(report)["suspects"];
        assert_eq!([0, 2].map(|at| &suspects[at]["holders"][0]["function"]), ["a", "b"]);
        assert!(suspects[0]["undecided"] == json!([]) && suspects[1].get("holders").is_none());
        assert_eq!(report.notes, ["One way."]);
        assert_eq!(report.why_no_holders(), None);
    }

    #[test]
    fn a_failed_scan_becomes_a_note_and_a_needless_one_is_not_made() {
        let mut report = verdict(&["a"]);
        report.add_holders::<Lookup>(|| Err(Error::busy("memory is short").with_fix("try later")));
        assert_eq!(report.why_no_holders(), Some("The holders are not known: memory is short; try later."));
        assert!(report.suspects[0].holders.is_none());
        for functions in [&[][..], &["[kernel]"]] {
            verdict(functions).add_holders::<Lookup>(|| panic!("a scan for {functions:?}"));
        }
    }
}
