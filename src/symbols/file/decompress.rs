//! Decompresses a section from its start onwards.

use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::bytes::{Bytes, Cursor};
use super::storage::{Compression, Storage};
use crate::symbols::lookup_budget::{LookupBudget, Reservation};

const INPUT_BYTES: usize = 32 << 10;
/// The decoders' tables and buffers, beside the input and zstd's window.
const ZLIB_BYTES: usize = 64 << 10;
const ZSTD_BYTES: usize = 640 << 10;

type Input = BufReader<Cursor<Rc<Bytes>>>;

pub(super) struct Decompressor {
    decoder: Box<dyn Read>,
    /// How many bytes have come out.
    pub(super) position: usize,
    _reservation: Reservation,
}

/// lld writes a section as many frames, and binutils as one.
struct ZstdFrames {
    input: Input,
    /// The decoder, and the lease for its window.
    frame: Option<(FrameDecoder, Reservation)>,
    section_size: usize,
    budget: LookupBudget,
}

impl Decompressor {
    pub(super) fn new(bytes: Rc<Bytes>, storage: Storage, budget: &LookupBudget) -> gimli::Result<Self> {
        let mut reservation = budget.reserve();
        let input = BufReader::with_capacity(INPUT_BYTES, Cursor { bytes, offset: storage.offset });
        let decoder: Box<dyn Read> = if matches!(storage.compression, Some(Compression::Zstd)) {
            reservation.grow(INPUT_BYTES + ZSTD_BYTES.min(4 * storage.size))?;
            Box::new(ZstdFrames { input, frame: None, section_size: storage.size, budget: budget.clone() })
        } else {
            reservation.grow(INPUT_BYTES + ZLIB_BYTES)?;
            Box::new(flate2::bufread::ZlibDecoder::new(input))
        };
        Ok(Self { decoder, position: 0, _reservation: reservation })
    }

    pub(super) fn fill(&mut self, page: &mut [u8]) -> io::Result<()> {
        self.position += page.len();
        self.decoder.read_exact(page)
    }
}

impl ZstdFrames {
    fn begin_frame(&mut self) -> io::Result<(FrameDecoder, Reservation)> {
        const IS_ONE_SEGMENT: u8 = 1 << 5;
        // The decoder does not tell the size of its window, so that is read from the frame's header.
        let mut start = [0; 6];
        self.input.read_exact(&mut start)?;
        let [.., flags, window] = start;
        let mut decoder = FrameDecoder::new();
        let base = 1_u64 << (10 + (window >> 3));
        let stated = (flags & IS_ONE_SEGMENT == 0).then(|| base + base / 8 * u64::from(window & 7));
        decoder.set_max_window_size(stated.unwrap_or(self.section_size as u64).max(1 << 20));
        decoder.init(start.chain(&mut self.input)).map_err(io::Error::other)?;

        let window = stated.unwrap_or(decoder.content_size()).min(self.section_size as u64);
        let mut reservation = self.budget.reserve();
        reservation.grow(window.next_power_of_two() as usize).map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok((decoder, reservation))
    }
}

impl Read for ZstdFrames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match &mut self.frame {
                Some((decoder, _)) if decoder.can_collect() > 0 => return decoder.read(buffer),
                Some((decoder, _)) if !decoder.is_finished() => {
                    let one = BlockDecodingStrategy::UptoBlocks(1);
                    decoder.decode_blocks(&mut self.input, one).map_err(io::Error::other)?;
                }
                _ => {
                    self.frame = None;
                    if self.input.fill_buf()?.is_empty() {
                        return Ok(0);
                    }
                    self.frame = Some(self.begin_frame()?);
                }
            }
        }
    }
}
