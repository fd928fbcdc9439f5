//! Writes a profile as pprof.

use std::io::{self, Write};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use hashbrown::HashMap;
use prost::Message;

use super::sample_writer::SampleWriter;
use super::{notes, proto};
use crate::profile::{Frame, Identity, Label, Location, Metric, ProcessId, Profile, Program};

/// Pyroscope's default limits on one profile. It takes 4 MiB by one rule, but no burst above 2 by another.
pub(crate) const SCRAPER_MAX_SAMPLES: usize = 16_000;
pub(crate) const SCRAPER_MAX_BYTES: usize = 2_000_000;

/// The bytes that are encoded before they are compressed.
const BATCH_BYTES: usize = 32 << 10;

pub(crate) fn write(profile: &Profile) -> Vec<u8> {
    write_and_measure(profile).0
}

/// The file, and its size before compression.
pub(crate) fn write_and_measure(profile: &Profile) -> (Vec<u8>, usize) {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    // Writing to a `Vec` cannot fail.
    encode(profile, &mut gzip).and_then(|size| Ok((gzip.finish()?, size))).unwrap_or_default()
}

/// Merges the smallest stacks until Pyroscope, at its default limits, takes the profile.
pub(crate) fn write_for_scrapers(profile: &Profile) -> Vec<u8> {
    let mut file = Vec::new();
    profile.shrunk_to_fit(SCRAPER_MAX_SAMPLES, SCRAPER_MAX_BYTES as u64, |shrunk| {
        let size;
        (file, size) = write_and_measure(shrunk);
        size as u64
    });
    file
}

/// Merges the smallest stacks until the file takes at most `max_bytes`.
pub(crate) fn write_within(profile: &Profile, max_bytes: u64) -> Vec<u8> {
    let mut file = Vec::new();
    profile.shrunk_to_fit(usize::MAX, max_bytes, |shrunk| {
        file = write(shrunk);
        file.len() as u64
    });
    file
}

/// Samples are most of a profile, so they are written as they come and only the tables are built up. Gives the
/// number of bytes.
fn encode(profile: &Profile, out: &mut impl Write) -> io::Result<usize> {
    let mut tables = Tables::new(profile);
    let mut writer = SampleWriter::new(profile.locations.len());
    let (mut batch, mut written, mut labels) = (Vec::new(), 0, &[][..]);
    for sample in profile.samples.iter() {
        writer.set_stack(sample.stack, |id| tables.location(profile, profile.location(id)));
        // Equal labels are stored once, and neighbours often have the same.
        if !std::ptr::eq(sample.labels, labels) {
            labels = sample.labels;
            writer.set_labels(labels.iter().map(|label| tables.label(label)));
        }
        writer.write(sample.values, &mut batch);
        if batch.len() >= BATCH_BYTES {
            out.write_all(&batch)?;
            written += batch.len();
            batch.clear();
        }
    }
    tables.message.encode_raw(&mut batch);
    out.write_all(&batch)?;
    Ok(written + batch.len())
}

#[derive(Default)]
struct Tables {
    message: proto::Profile,
    string_ids: HashMap<String, i64>,
    function_ids: HashMap<(i64, i64), u64>,
    /// Pyroscope wants a mapping for every location, so those without one share this.
    empty_mapping_id: Option<u64>,
}

impl Tables {
    fn new(profile: &Profile) -> Self {
        let mut tables = Self::default();
        tables.string("");
        let since_epoch = profile.time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        tables.message.time_nanos = since_epoch.unwrap_or_default().as_nanos() as i64;
        tables.message.duration_nanos = profile.duration.unwrap_or_default().as_nanos() as i64;
        tables.message.sample_type = profile.metrics.iter().map(|metric| tables.value_type(metric)).collect();
        tables.message.default_sample_type =
            tables.string(profile.default_metric.as_deref().unwrap_or_default());
        let comments = profile.notes.iter().map(|note| &note.text).chain(&profile.comments);
        tables.message.comment = comments.map(|text| tables.string(text)).collect();
        tables.message.note = profile.notes.iter().map(notes::write).collect();
        tables.message.identity =
            profile.identity.map(|Identity { process: ProcessId { pid, random }, generation }| {
                proto::Identity { pid, random, generation }
            });
        let Program { main, dependencies, rust, .. } = &*profile.program;
        tables.message.program = (*profile.program != Program::default()).then(|| proto::Program {
            main_function: main.iter().map(|main| &*main.function).collect(),
            main_file: main.iter().map(|main| &*main.file).collect(),
            dependencies: dependencies.iter().cloned().collect(),
            rust: *rust as u32,
        });
        if let Some(period) = &profile.period {
            tables.message.period_type = Some(tables.value_type(&period.metric));
            tables.message.period = period.value;
        }
        for mapping in &profile.mappings {
            let mapping = proto::Mapping {
                memory_start: mapping.start.0,
                memory_limit: mapping.end.0,
                file_offset: mapping.offset.0,
                filename: tables.string(&mapping.path),
                build_id: tables.string(mapping.build_id.as_deref().unwrap_or_default()),
                ..proto::Mapping::default()
            };
            tables.mapping(mapping);
        }
        tables
    }

    fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.message.string_table;
        *self.string_ids.entry_ref(text).or_insert_with(|| {
            table.push(text.as_bytes().to_vec());
            table.len() as i64 - 1
        })
    }

    fn label(&mut self, label: &Label) -> proto::Label {
        let key = self.string(&label.key);
        match label.unit.as_ref().zip(label.value.parse().ok()) {
            Some((unit, num)) => proto::Label { key, num, num_unit: self.string(unit), str: 0 },
            None => proto::Label { key, str: self.string(&label.value), num: 0, num_unit: 0 },
        }
    }

    fn value_type(&mut self, metric: &Metric) -> proto::ValueType {
        proto::ValueType { kind: self.string(&metric.name), unit: self.string(&metric.unit) }
    }

    /// `has_functions` stops viewers from guessing names with whatever file they find at that path.
    fn mapping(&mut self, mapping: proto::Mapping) -> u64 {
        let id = self.message.mapping.len() as u64 + 1;
        self.message.mapping.push(proto::Mapping { id, has_functions: true, ..mapping });
        id
    }

    fn location(&mut self, profile: &Profile, location: &Location) -> u64 {
        let mapping_id = match (location.mapping, self.empty_mapping_id) {
            (Some(index), _) => index as u64 + 1,
            (None, Some(id)) => id,
            (None, None) => {
                let id = self.mapping(proto::Mapping::default());
                *self.empty_mapping_id.insert(id)
            }
        };
        if location.frames.iter().any(|frame| frame.line > 0)
            && let Some(mapping) = self.message.mapping.get_mut(mapping_id as usize - 1)
        {
            (mapping.has_filenames, mapping.has_line_numbers, mapping.has_inline_frames) = (true, true, true);
        }
        let line = profile.frames(location).iter().map(|frame| self.line(frame)).collect();
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(proto::Location { id, mapping_id, address: location.address.0, line });
        id
    }

    fn line(&mut self, frame: &Frame) -> proto::Line {
        let (name, filename) = (self.string(&frame.function), self.string(&frame.file));
        let functions = &mut self.message.function;
        // With a system name equal to the name, pprof would take `<T as U>::f` for C++ and cut it to `::f`.
        let function_id = *self.function_ids.entry((name, filename)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(proto::Function { id, name, system_name: 0, filename });
            id
        });
        proto::Line { function_id, line: frame.line.into() }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn gunzip(bytes: &[u8]) -> Vec<u8> {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
        plain
    }

    #[test]
    fn a_profile_past_either_scraper_limit_shrinks_and_keeps_its_total() {
        for (count, name_length) in [(17_000, 1), (3_000, 1_000)] {
            let names: Vec<String> = (0..count).map(|index| format!("{index:0name_length$}")).collect();
            let stacks: Vec<(&str, i64)> = names.iter().map(String::as_str).zip(1..).collect();
            let profile = Profile::of_stacks(&stacks);
            let plain = gunzip(&write_for_scrapers(&profile));
            let message = proto::Profile::decode(&plain[..]).unwrap();
            assert!(
                plain.len() <= SCRAPER_MAX_BYTES
                    && (1_000..=SCRAPER_MAX_SAMPLES).contains(&message.sample.len())
            );
            assert_eq!(message.sample.iter().map(|sample| sample.value[0]).sum::<i64>(), profile.total(0));
            assert!(message.location.iter().all(|location| location.mapping_id == 1));
        }
    }

    #[test]
    fn a_large_profile_is_cut_to_size_with_its_total() {
        let mut random = fastrand::Rng::with_seed(3);
        let names: Vec<String> =
            (0..1_000).map(|_| (0..3_000).map(|_| random.alphanumeric()).collect()).collect();
        let heap = Profile::of_stacks(&names.iter().map(|name| (name.as_str(), 7)).collect::<Vec<_>>());
        let bytes = write_within(&heap, 1 << 20);
        let read = crate::format::pprof::read(&bytes).unwrap();
        assert!(bytes.len() <= 1 << 20 && read.samples.len() < 1_000);
        assert_eq!(read.total(0), 7_000);
    }
}
