//! Reads gzipped pprof without heaplens' own reader. The tags are those of Google's `profile.proto`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use prost::Message;

#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(string, repeated, tag = "6")]
    pub strings: Vec<String>,
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(int64, tag = "12")]
    pub period: i64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    value: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "6")]
    build_id: u64,
}

impl Profile {
    pub fn parse(gzipped: &[u8]) -> Self {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(gzipped).read_to_end(&mut bytes).unwrap();
        Self::decode(&*bytes).unwrap()
    }

    pub fn open(path: &str) -> Self {
        Self::parse(&std::fs::read(path).unwrap())
    }

    /// Each as `name/unit`.
    pub fn metrics(&self) -> Vec<String> {
        let describe = |kind: &ValueType| format!("{}/{}", self.string(kind.name), self.string(kind.unit));
        self.sample_types.iter().map(describe).collect()
    }

    pub fn default_metric(&self) -> &str {
        self.string(self.default_sample_type)
    }

    pub fn notes(&self) -> Vec<&str> {
        self.comments.iter().map(|&index| self.string(index)).collect()
    }

    pub fn build_ids(&self) -> BTreeSet<&str> {
        self.mappings
            .iter()
            .map(|mapping| self.string(mapping.build_id))
            .filter(|id| !id.is_empty())
            .collect()
    }

    /// The total of every metric, for each label's key and value.
    pub fn labels(&self) -> BTreeMap<(&str, &str), Vec<i64>> {
        let mut totals = BTreeMap::new();
        for Sample { values, labels } in &self.samples {
            for label in labels {
                let key = (self.string(label.key), self.string(label.value));
                let sums = totals.entry(key).or_insert_with(|| vec![0; values.len()]);
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
            }
        }
        totals
    }

    fn string(&self, index: u64) -> &str {
        &self.strings[index as usize]
    }
}
