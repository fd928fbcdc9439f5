//! Reads any profile as people save it: peels off gzip, UTF-16, a BOM and HTTP headers, then tells
//! the format from the content.

mod folded;
pub(super) mod jeprof_raw;
#[cfg(test)]
mod properties;
mod sniff;
mod utf16;

use std::io::{self, BufReader, Read};

use self::sniff::Content;
use self::utf16::Utf16;
use crate::error::{Error, Result};
use crate::format::gzip::{self, Gunzip};
use crate::format::limits::{self, read_error};
use crate::format::lines::Lines;
use crate::format::{heap_v2, pprof};
use crate::profile::{Note, NoteKind, Profile};

/// The limit on an input's size, both before and after decompression.
pub(super) const MAX_INPUT_BYTES: u64 = crate::units::GIB;
/// How many bytes are read to detect the format.
const HEAD_BYTES: usize = 64 << 10;
const MAX_LAYERS: usize = 8;
const GZIP_IS_CUT: &str = "The gzip data is cut off, so stacks may be missing. Copy the file again.";

#[derive(Clone, Debug, Default)]
pub(crate) struct ReadOptions {
    /// What the numbers of folded stacks count.
    pub(crate) metric: Option<String>,
    /// Split each stack of a dump by thread.
    pub(crate) by_thread: bool,
}

pub(crate) struct Parsed {
    pub(crate) profile: Profile,
    /// It came from jemalloc, so every address lies in a call.
    pub(crate) is_dump: bool,
    is_gzip_cut: bool,
}

/// The layers of compression and encoding that have been removed so far.
#[derive(Clone, Copy, Default)]
struct Layers {
    depth: usize,
    is_cut: bool,
}

pub(crate) fn read(mut input: impl Read, options: &ReadOptions) -> Result<Parsed> {
    read_wrapped(&mut input, options, Layers::default())
}

fn read_head(input: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

fn read_wrapped(input: &mut dyn Read, options: &ReadOptions, outer: Layers) -> Result<Parsed> {
    limits::check_count(outer.depth, MAX_LAYERS, "layers of compression and encoding, the limit")?;
    let inner = Layers { depth: outer.depth + 1, ..outer };
    let mut input = LimitedReader { input, left: MAX_INPUT_BYTES };
    let head = read_head(&mut input).map_err(read_error)?;
    let content = sniff::content(&head, head.len() < HEAD_BYTES)?;
    let skipped = if let Content::Prefix(length) = content { length } else { 0 };
    let mut input = head[skipped..].chain(input);
    let lines = |input| Lines::new(BufReader::with_capacity(HEAD_BYTES, input));
    let parsed = |is_dump| move |profile| Parsed { profile, is_dump, is_gzip_cut: false };
    match content {
        Content::Prefix(_) => read_wrapped(&mut input, options, inner),
        Content::Utf16(order) => read_wrapped(&mut Utf16::new(input, order), options, inner),
        Content::Gzip => read_binary(input, |bytes| read_gzip(bytes, options, inner)),
        Content::Pprof => read_binary(input, |bytes| pprof::read(bytes).map(parsed(false))),
        Content::HeapV2 => heap_v2::read_lines(&mut lines(input), options.by_thread).map(parsed(true)),
        Content::JeprofRaw => jeprof_raw::read(&mut lines(input), options.by_thread).map(parsed(true)),
        Content::Folded => {
            folded::read(&mut lines(input), options.metric.as_deref(), outer.is_cut).map(parsed(false))
        }
    }
}

fn read_gzip(compressed: &[u8], options: &ReadOptions, layers: Layers) -> Result<Parsed> {
    // A dry run finds a cut, or a bomb, many times sooner than parsing would.
    let mut dry_run = Gunzip::new(compressed);
    io::copy(&mut LimitedReader { input: &mut dry_run, left: MAX_INPUT_BYTES }, &mut io::sink())
        .map_err(read_error)?;
    let layers = Layers { is_cut: layers.is_cut || dry_run.is_cut, ..layers };
    match read_wrapped(&mut Gunzip::new(compressed), options, layers) {
        Ok(mut parsed) if dry_run.is_cut => {
            parsed.profile.note(Note::new(NoteKind::LostStacks, GZIP_IS_CUT));
            Ok(Parsed { is_gzip_cut: true, ..parsed })
        }
        Err(error) if dry_run.is_cut => Err(error.about("the gzip data is cut off")),
        other => other,
    }
}

/// A terminal, as in `docker exec -t`, puts CR before every LF. That can be undone exactly.
fn read_binary(input: impl Read, read: impl Fn(&[u8]) -> Result<Parsed>) -> Result<Parsed> {
    let bytes = gzip::read_whole(input)?;
    let newlines = || memchr::memchr_iter(b'\n', &bytes);
    if newlines().next().is_some() && newlines().all(|index| bytes[..index].ends_with(b"\r")) {
        let kept = bytes.iter().enumerate().filter(|(index, _)| !bytes[*index..].starts_with(b"\r\n"));
        let repaired: Vec<u8> = kept.map(|(_, byte)| *byte).collect();
        if let Some(parsed) = read(&repaired).ok().filter(|parsed| !parsed.is_gzip_cut) {
            return Ok(parsed);
        }
    }
    read(&bytes)
}

/// Returns an error past its limit. `Take` would look like a normal end of file.
struct LimitedReader<'a> {
    input: &'a mut dyn Read,
    left: u64,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let too_large = || io::Error::other::<Error>(limits::too_large("the content", MAX_INPUT_BYTES));
        self.left = self.left.checked_sub(count as u64).ok_or_else(too_large)?;
        Ok(count)
    }
}
