//! Encodes samples as prost does. prost measures each location's number twice and then encodes it, in every
//! stack that has it; this encodes it once.

use prost::encoding::{self, WireType};

use super::proto;
use crate::profile::LocationId;

/// Enough for any number of locations that a profile can have.
const MAX_ID_BYTES: usize = 7;

#[derive(Default)]
pub(super) struct SampleWriter {
    /// For each of the profile's locations: its number in the file, once it has one.
    ids: Vec<EncodedId>,
    // The fields of the next sample, encoded.
    stack: Vec<u8>,
    labels: Vec<u8>,
    sample: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct EncodedId {
    bytes: [u8; MAX_ID_BYTES],
    /// Zero until it is known.
    length: u8,
}

impl SampleWriter {
    pub(super) fn new(locations: usize) -> Self {
        Self { ids: vec![EncodedId::default(); locations], ..Self::default() }
    }

    /// `number` gives a location its number in the file, and is asked once for each.
    pub(super) fn set_stack(&mut self, stack: &[LocationId], mut number: impl FnMut(LocationId) -> u64) {
        self.stack.resize(stack.len() * MAX_ID_BYTES, 0);
        let (ids, encoded, mut end) = (&mut self.ids[..], &mut self.stack[..], 0);
        for &location in stack {
            let id = &mut ids[location.index()];
            if id.length == 0 {
                *id = EncodedId::new(number(location));
            }
            // A copy of a fixed size is fastest. The next one overwrites what is too much.
            encoded[end..][..MAX_ID_BYTES].copy_from_slice(&id.bytes);
            end += usize::from(id.length);
        }
        self.stack.truncate(end);
    }

    /// They hold until they are set again.
    pub(super) fn set_labels(&mut self, labels: impl Iterator<Item = proto::Label>) {
        self.labels.clear();
        labels.for_each(|label| encoding::message::encode(proto::LABEL_TAG, &label, &mut self.labels));
    }

    pub(super) fn write(&mut self, values: &[i64], out: &mut Vec<u8>) {
        self.sample.clear();
        if !self.stack.is_empty() {
            write_field(proto::STACK_TAG, &self.stack, &mut self.sample);
        }
        encoding::int64::encode_packed(proto::VALUES_TAG, values, &mut self.sample);
        self.sample.extend_from_slice(&self.labels);
        write_field(proto::SAMPLE_TAG, &self.sample, out);
    }
}

impl EncodedId {
    #[cold]
    fn new(number: u64) -> Self {
        let mut bytes = [0; MAX_ID_BYTES];
        encoding::encode_varint(number, &mut &mut bytes[..]);
        Self { bytes, length: encoding::encoded_len_varint(number) as u8 }
    }
}

fn write_field(tag: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encoding::encode_key(tag, WireType::LengthDelimited, out);
    encoding::encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_those_that_prost_gives() {
        let numbers = [1, 127, 128, 20_000, u64::from(u32::MAX) + 1];
        let (mut random, mut writer) = (fastrand::Rng::with_seed(1), SampleWriter::new(numbers.len()));
        for _ in 0..500 {
            let stack: Vec<LocationId> =
                (0..random.usize(..80)).map(|_| LocationId(random.u32(..5))).collect();
            let sample = proto::Sample {
                location_id: stack.iter().map(|id| numbers[id.index()]).collect(),
                value: (0..random.usize(..5)).map(|_| random.i64(..) >> random.u32(..64)).collect(),
                label: (0..random.i64(0..3)).map(|key| proto::Label { key, ..Default::default() }).collect(),
            };
            let (mut ours, mut expected) = (Vec::new(), Vec::new());
            writer.set_stack(&stack, |id| numbers[id.index()]);
            writer.set_labels(sample.label.iter().cloned());
            writer.write(&sample.value, &mut ours);
            encoding::message::encode(proto::SAMPLE_TAG, &sample, &mut expected);
            assert_eq!(ours, expected);
        }
    }
}
