//! One replica, and what it said.

use serde::{Serialize, Serializer};

use crate::cli::input::url::Url;
use crate::cli::output::terminal;
use crate::error::{Error, Result};

/// In JSON, it is the fields that say which replica is meant.
#[derive(Serialize)]
pub(crate) struct Replica {
    /// For a pod, its path on the API server, which outlasts the command's own proxy.
    pub(crate) url: String,
    #[serde(flatten)]
    pub(crate) pod: Option<PodName>,
    /// Where to ask, or why there is nowhere.
    #[serde(skip)]
    pub(super) address: Result<Url>,
}

#[derive(Serialize)]
pub(crate) struct PodName {
    pub(crate) namespace: String,
    #[serde(rename = "pod")]
    pub(crate) name: String,
    #[serde(skip)]
    pub(crate) port: u16,
}

/// In JSON, the replica with the fields of `T`, or with `error`.
#[derive(Serialize)]
#[serde(bound = "T: Serialize")]
pub(crate) struct Answer<'a, T> {
    #[serde(flatten)]
    pub(crate) replica: &'a Replica,
    #[serde(flatten, serialize_with = "fields_or_error")]
    pub(crate) outcome: Result<T>,
}

impl Replica {
    pub(super) fn at(url: Url) -> Self {
        Self { url: url.to_string(), pod: None, address: Ok(url) }
    }

    /// What people know it by.
    pub(crate) fn name(&self) -> &str {
        self.pod.as_ref().map_or(&self.url, |pod| &pod.name)
    }
}

fn fields_or_error<T: Serialize, S: Serializer>(
    outcome: &Result<T>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match outcome {
        Ok(fields) => fields.serialize(serializer),
        Err(error) => serializer.collect_map([("error", Error::to_string(error))]),
    }
}

pub(crate) fn count_replicas(count: usize) -> String {
    if count == 1 { "1 replica".to_owned() } else { format!("{count} replicas") }
}

/// For JSON.
pub(super) fn urls<S: Serializer>(replicas: &[&Replica], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(replicas.iter().map(|replica| &replica.url))
}

/// One silent replica is a row in the answer, but with all of them there is no answer.
pub(crate) fn check_any_answered<T>(answers: &[Answer<'_, T>]) -> Result<()> {
    match answers.first() {
        Some(Answer { replica, outcome: Err(error) }) if answers.iter().all(|it| it.outcome.is_err()) => {
            Err(error.clone().about(format_args!("no replica gave an answer; {}", replica.name())))
        }
        _ => Ok(()),
    }
}

/// Each note once, with who has it.
pub(super) fn merge_notes<'a>(notes: impl Iterator<Item = (&'a Replica, &'a str)>) -> Vec<String> {
    let mut merged: Vec<(&str, &Replica, usize)> = Vec::new();
    for (replica, note) in notes {
        match merged.iter_mut().find(|(known, ..)| *known == note) {
            Some((.., count)) => *count += 1,
            None => merged.push((note, replica, 1)),
        }
    }
    let attribute = |(note, first, count): (&str, &Replica, usize)| match count {
        1 => format!("In {}: {note}", first.name()),
        _ => format!("In {count} replicas: {note}"),
    };
    merged.into_iter().map(attribute).collect()
}

/// Notes that differ only in a number can be as many as the replicas, and would bury the answer.
pub(crate) fn warn(notes: &[String]) {
    const MAX_SHOWN: usize = 5;
    notes.iter().take(MAX_SHOWN).for_each(|note| terminal::warn(note));
    if notes.len() > MAX_SHOWN {
        terminal::warn(&format!("--json has all {} notes", notes.len()));
    }
}

#[cfg(test)]
impl Replica {
    pub(crate) fn numbered(count: usize) -> Vec<Self> {
        (0..count).map(|nth| Self::at(Url::parse_argument(&format!("http://r{nth}:1")).unwrap())).collect()
    }
}
