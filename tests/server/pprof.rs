//! Opens pprof answers.

use std::io::Read;

use prost::Message;

#[allow(dead_code)]
#[path = "../../src/format/pprof/proto.rs"]
mod proto;

pub(crate) use proto::{Profile, Sample};

impl Profile {
    pub fn open(gzipped: &[u8]) -> Self {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(gzipped).read_to_end(&mut plain).unwrap();
        Self::decode(&plain[..]).unwrap()
    }

    pub fn fetch(path: &str) -> Self {
        Self::open(&crate::common::get(crate::server(), path).ok().body)
    }

    pub fn text(&self, index: i64) -> &str {
        std::str::from_utf8(&self.string_table[index as usize]).unwrap()
    }

    /// The period's type and then each sample type, as `type/unit`.
    pub fn types(&self) -> Vec<String> {
        let types = self.period_type.iter().chain(&self.sample_type);
        types.map(|one| format!("{}/{}", self.text(one.kind), self.text(one.unit))).collect()
    }

    /// Function, file and line, innermost first.
    pub fn frames(&self, sample: &Sample) -> Vec<(&str, &str, i64)> {
        let lines = sample.location_id.iter().flat_map(|&id| &self.location[id as usize - 1].line);
        let functions = lines.map(|line| (&self.function[line.function_id as usize - 1], line.line));
        functions
            .map(|(function, line)| (self.text(function.name), self.text(function.filename), line))
            .collect()
    }

    pub fn under(&self, function: &str) -> impl Iterator<Item = &Sample> {
        self.sample
            .iter()
            .filter(move |sample| self.frames(sample).iter().any(|(name, ..)| name.contains(function)))
    }

    pub fn sum(&self, value: usize, function: &str) -> i64 {
        self.under(function).map(|sample| sample.value[value]).sum()
    }

    /// The ten stacks with the most of `value`, for a failure's message.
    pub fn heaviest(&self, value: usize) -> String {
        let mut sums = std::collections::HashMap::<_, i64>::new();
        for sample in &self.sample {
            let names = Vec::from_iter(self.frames(sample).into_iter().map(|(name, ..)| name).take(5));
            *sums.entry((self.label(sample, "thread"), names)).or_default() += sample.value[value];
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|(_, sum)| -sum);
        sums.iter().take(10).map(|(stack, sum)| format!("\n{sum} {stack:?}")).collect()
    }

    pub fn label(&self, sample: &Sample, key: &str) -> Option<&str> {
        sample.label.iter().find(|label| self.text(label.key) == key).map(|label| self.text(label.str))
    }
}
