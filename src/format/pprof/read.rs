//! Reads pprof with any sample types. Tables may follow the samples, so it takes two passes.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::{notes, proto};
use crate::error::{Error, Result};
use crate::format::gzip::{self, Gunzip};
use crate::format::hex::parse_build_id;
use crate::format::limits;
use crate::profile::{
    FileOffset, Frame, Identity, Label, Location, LocationId, Mapping, Metric, Note, Period, ProcessAddress,
    ProcessId, Profile, Program, Rust,
};

const MAX_METRICS: usize = 64;
const MAX_LABELS: usize = 1_000;
const MAX_COMMENTS: usize = 100;
/// Inlined frames cost a byte each in the file, and four in every view.
const MAX_FRAMES: usize = 250_000_000;

/// Takes the profile gzipped or not.
pub(crate) fn read(bytes: &[u8]) -> Result<Profile> {
    if !bytes.starts_with(gzip::MAGIC) {
        return read_plain(bytes);
    }
    let mut gunzip = Gunzip::new(bytes);
    let plain = gzip::read_whole(&mut gunzip)?;
    if gunzip.is_cut { Err(damaged("it ends early")) } else { read_plain(&plain) }
}

fn read_plain(bytes: &[u8]) -> Result<Profile> {
    let mut message = proto::Profile::default();
    let mut inlined_frames = 0;
    for_each_field(bytes, |tag, field, _| {
        if tag == proto::SAMPLE_TAG {
            return Ok(());
        }
        message.merge(field).map_err(|_| damaged("a table cannot be decoded"))?;
        if let Some(location) = message.location.last().filter(|_| tag == proto::LOCATION_TAG) {
            inlined_frames += location.line.len();
        }
        limits::check_count(message.sample_type.len(), MAX_METRICS, "sample types, the limit")?;
        let tables = [message.mapping.len(), message.location.len(), message.function.len(), inlined_frames];
        let crates = message.program.as_ref().map_or(0, |program| program.dependencies.len());
        let lists = [message.string_table.len(), message.comment.len(), message.note.len(), crates];
        tables.into_iter().chain(lists).try_for_each(limits::check_entries)
    })?;
    if message.sample_type.is_empty() || message.string_table.first().is_none_or(|first| !first.is_empty()) {
        return Err(damaged("it has no sample types or no strings"));
    }

    let strings = std::mem::take(&mut message.string_table);
    let strings =
        StringTable(strings.into_iter().map(|text| String::from_utf8_lossy(&text).into()).collect());
    let mut profile = read_header(&message, &strings)?;
    let location_ids = read_locations(&message, &strings, &mut profile)?;
    drop(message);
    read_samples(bytes, &strings, &location_ids, &mut profile)?;
    limits::check_totals(&profile)?;
    Ok(profile)
}

fn damaged(detail: &str) -> Error {
    Error::invalid_data(format!("this pprof profile is cut off or damaged ({detail})"))
        .with_fix("copy it again as binary, as with `curl -o FILE`")
}

/// Gives each top-level field's tag, its whole encoding and its contents.
fn for_each_field(mut rest: &[u8], mut visit: impl FnMut(u32, &[u8], &[u8]) -> Result<()>) -> Result<()> {
    // A shell or an editor may have added a line ending.
    while !matches!(rest, b"" | b"\n" | b"\r\n") {
        let field = rest;
        let mut split = || {
            let (tag, wire_type) = decode_key(&mut rest).ok()?;
            let length = match wire_type {
                WireType::Varint => decode_varint(&mut rest).map(|_| 0).ok()?,
                WireType::LengthDelimited => usize::try_from(decode_varint(&mut rest).ok()?).ok()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => return None,
            };
            Some((tag, rest.split_off(..length)?))
        };
        let (tag, contents) = split().ok_or_else(|| damaged("a record is not whole"))?;
        if contents.len() > limits::MAX_RECORD_BYTES {
            return Err(limits::too_large("a record", limits::MAX_RECORD_BYTES as u64));
        }
        visit(tag, &field[..field.len() - rest.len()], contents)?;
    }
    Ok(())
}

struct StringTable(Vec<Arc<str>>);

impl StringTable {
    /// Paths, units and comments are copied for each use, so they are cut to a sane length.
    const MAX_COPY_CHARS: usize = 4_096;

    fn get(&self, index: i64) -> Result<&Arc<str>> {
        let found = usize::try_from(index).ok().and_then(|index| self.0.get(index));
        found.ok_or_else(|| damaged("a string is missing"))
    }

    fn copy(&self, index: i64) -> Result<String> {
        Ok(self.get(index)?.chars().take(Self::MAX_COPY_CHARS).collect())
    }

    fn metric(&self, value_type: &proto::ValueType) -> Result<Metric> {
        Ok(Metric { name: self.copy(value_type.kind)?, unit: self.copy(value_type.unit)? })
    }
}

fn read_header(message: &proto::Profile, strings: &StringTable) -> Result<Profile> {
    let nanoseconds = |count: i64| (count > 0).then(|| Duration::from_nanos(count as u64));
    let metrics = message.sample_type.iter().map(|value_type| strings.metric(value_type));
    let mut profile = Profile::new(metrics.collect::<Result<_>>()?);
    profile.default_metric = Some(strings.copy(message.default_sample_type)?).filter(|name| !name.is_empty());
    profile.time = nanoseconds(message.time_nanos).and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
    profile.duration = nanoseconds(message.duration_nanos);
    if let Some(value_type) = &message.period_type {
        profile.period = Some(Period { metric: strings.metric(value_type)?, value: message.period });
    }
    for &comment in message.comment.iter().take(MAX_COMMENTS) {
        let text = strings.copy(comment)?;
        match notes::kind_of(&text, &message.note) {
            Some(kind) => profile.note(Note::new(kind, text)),
            None => profile.comments.push(text),
        }
    }
    profile.identity = message.identity.as_ref().map(|&proto::Identity { pid, random, generation }| {
        Identity { process: ProcessId { pid, random }, generation }
    });
    if let Some(program) = &message.program {
        let main = Frame { file: program.main_file.as_str().into(), ..Frame::named(&program.main_function) };
        let dependencies = program.dependencies.iter().cloned().collect();
        let rust =
            [Rust::None, Rust::Part, Rust::Main].get(program.rust as usize).copied().unwrap_or_default();
        profile.program = Program {
            main: (!main.function.is_empty()).then_some(main),
            dependencies,
            rust,
            has_jemalloc: false,
        }
        .into();
    }
    limits::check_mappings(message.mapping.len())?;
    for mapping in &message.mapping {
        let (path, build_id) = (strings.copy(mapping.filename)?, strings.copy(mapping.build_id)?);
        let live_path = path.strip_suffix(" (deleted)");
        profile.mappings.push(Mapping {
            start: ProcessAddress(mapping.memory_start),
            end: ProcessAddress(mapping.memory_limit),
            offset: FileOffset(mapping.file_offset),
            path: live_path.unwrap_or(&path).to_owned(),
            inode: 0,
            digest: 0,
            deleted: live_path.is_some(),
            build_id: parse_build_id(&build_id),
        });
    }
    Ok(profile)
}

fn read_locations(
    message: &proto::Profile,
    strings: &StringTable,
    profile: &mut Profile,
) -> Result<HashMap<u64, LocationId>> {
    let mappings: HashMap<u64, usize> = message.mapping.iter().map(|mapping| mapping.id).zip(0..).collect();
    let functions: HashMap<u64, &proto::Function> =
        message.function.iter().map(|function| (function.id, function)).collect();
    let mut ids = HashMap::new();
    for entry in &message.location {
        let mut frames = Vec::new();
        for line in entry.line.iter().filter(|line| line.function_id != 0) {
            let function =
                functions.get(&line.function_id).ok_or_else(|| damaged("a function is missing"))?;
            let name =
                if strings.get(function.name)?.is_empty() { function.system_name } else { function.name };
            frames.push(Frame {
                function: strings.get(name)?.clone(),
                file: strings.get(function.filename)?.clone(),
                line: line.line.try_into().unwrap_or(0),
            });
        }
        frames.retain(|frame| !frame.function.is_empty());
        let mapping = mappings.get(&entry.mapping_id).copied();
        let mut location =
            Location { address: ProcessAddress(entry.address), mapping, ..Location::default() };
        // Our writer spells out `module+0xoffset`. Such a location may yet be named from a binary.
        if !matches!(&frames[..], [frame] if frame.is_unnamed() && *profile.frames(&location) == frames[..]) {
            location.frames = frames.into();
        }
        if ids.insert(entry.id, profile.add_location(location)).is_some() {
            return Err(damaged("two locations share an ID"));
        }
    }
    Ok(ids)
}

fn read_samples(
    bytes: &[u8],
    strings: &StringTable,
    location_ids: &HashMap<u64, LocationId>,
    profile: &mut Profile,
) -> Result<()> {
    let mut sample = proto::Sample::default();
    let (mut stack, mut labels, mut all_frames) = (Vec::new(), Vec::new(), 0);
    for_each_field(bytes, |tag, _, contents| {
        if tag != proto::SAMPLE_TAG {
            return Ok(());
        }
        sample.clear();
        if sample.merge(contents).is_err() || sample.value.len() != profile.metrics.len() {
            return Err(damaged("a sample does not have one value for each sample type"));
        }
        stack.clear();
        for id in &sample.location_id {
            stack.push(*location_ids.get(id).ok_or_else(|| damaged("a location is missing"))?);
        }
        let depth = stack.iter().map(|&id| profile.location(id).frames.len().max(1)).sum();
        all_frames += depth;
        limits::check_depth(depth)?;
        limits::check_count(all_frames, MAX_FRAMES, "frames in all, the limit")?;
        limits::check_count(sample.label.len(), MAX_LABELS, "labels on one sample, the limit")?;

        labels.clear();
        for label in &sample.label {
            let is_number = label.str == 0 && (label.num != 0 || label.num_unit != 0);
            let value =
                if is_number { label.num.to_string().into() } else { strings.get(label.str)?.clone() };
            let unit = is_number.then(|| strings.get(label.num_unit).cloned()).transpose()?;
            labels.push(Label { key: strings.get(label.key)?.clone(), value, unit });
        }
        profile.samples.add(&stack, &labels, &sample.value);
        limits::check_entries(profile.samples.len())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::pprof::write;

    #[test]
    fn an_address_without_a_name_stays_without_one() {
        let mut profile = Profile::of_stacks(&[("main;load", 3)]);
        let unnamed =
            profile.add_location(Location { address: ProcessAddress(0x2010), ..Location::default() });
        profile.samples.add(&[unnamed], &[Label::new("span", "login")], &[4]);
        let mapping = Mapping {
            start: ProcessAddress(0x2000),
            end: ProcessAddress(0x3000),
            path: "/bin/app".into(),
            ..Mapping::default()
        };
        profile.set_mappings(vec![mapping]);
        let back = read(&write(&profile)).unwrap();
        assert_eq!(back.to_stacks(0), profile.to_stacks(0));
        assert!(back.location(back.samples.get(1).stack[0]).frames.is_empty());
        assert_eq!(back.samples.get(1).label("span"), Some("login"));
    }

    #[test]
    fn numbers_comments_and_the_programs_crates_come_back_as_they_were() {
        let mut profile = Profile::of_stacks(&[("main", 3)]);
        let number = Label { unit: Some("bytes".into()), ..Label::new("size", "4096") };
        profile.samples.add(&[LocationId(0)], &[number, Label::new("port", "80")], &[4]);
        profile.program = Program {
            main: Some(Frame::named("shop::main")),
            dependencies: ["lru".into()].into(),
            rust: Rust::Main,
            has_jemalloc: false,
        }
        .into();
        (profile.notes, profile.comments) = (vec!["It is late.".into()], vec!["executableInfo=3;0;0".into()]);
        profile.identity = Some(Identity { process: ProcessId { pid: 7, random: u64::MAX }, generation: 2 });
        profile.note(Note::no_names("a: b", "it is gone"));
        let back = read(&write(&profile)).unwrap();
        assert_eq!(back.identity, profile.identity);
        assert_eq!(back.samples.get(1).labels, profile.samples.get(1).labels);
        assert_eq!(
            (back.notes, back.comments, back.program),
            (profile.notes, profile.comments, profile.program)
        );
    }

    #[test]
    fn a_cut_profile_is_refused() {
        let whole = write(&Profile::of_stacks(&[("main;load", 3)]));
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
    }
}
