//! Remembers which library each sampled address was in.
//!
//! A block outlives the library that allocated it, and the loader puts the next library in the same
//! place. So an address in a library that can be unloaded is marked with a number, which stands for one
//! build at one place. The program and the libraries that it started with are never unloaded: their
//! addresses cost a comparison, and stay as they are. This runs inside `malloc`, and takes no lock.

use std::sync::OnceLock;

use crate::elf::{ADDRESS_BITS, Head, UNKNOWN_LIBRARY};
use crate::hash::{hash, mix};
use crate::interner::Interner;
use crate::unwind::modules::{self, Module};

pub(crate) const MAX_LIBRARIES: usize = 1 << 13;
const WORDS_PER_LIBRARY: usize = 64;
/// Start, end, offset and digest, and the lengths of the build ID and the path.
const NUMBERS: usize = 6;

/// A member's words are the bytes of its numbers, its build ID and its path, four at a time.
static LIBRARIES: OnceLock<Option<Interner>> = OnceLock::new();

/// An executable segment of a library, as it was loaded.
pub struct Library {
    /// The address of its first byte.
    pub start: u64,
    /// The address after its last byte.
    pub end: u64,
    /// Where `start` lies in the file.
    pub offset: u64,
    /// As in [`Head::digest`].
    pub digest: u64,
    table: &'static Interner,
    mark: u32,
    build_id_length: usize,
    path_length: usize,
}

/// Marks the addresses of one stack, whose libraries cannot be unloaded meanwhile.
pub(crate) struct Marker {
    program: Module,
    /// The latest of each kind. Neighbouring frames are mostly in one library.
    permanent: Module,
    marked: (std::ops::Range<u64>, u64),
}

pub(crate) fn prepare() {
    LIBRARIES.get_or_init(|| Interner::new(MAX_LIBRARIES, MAX_LIBRARIES * WORDS_PER_LIBRARY));
}

/// Every library that a sampled stack has passed through, from mark 1 on. `None` for one that another
/// thread is still adding, which no stack has yet.
pub fn all() -> impl Iterator<Item = Option<Library>> {
    let table = LIBRARIES.get().and_then(Option::as_ref);
    table.into_iter().flat_map(|table| (1..=table.len() as u32).map(move |mark| read(table, mark)))
}

/// The library of a mark that a stack has.
pub(crate) fn marked(mark: u32) -> Option<Library> {
    read(LIBRARIES.get()?.as_ref().filter(|table| mark as usize <= table.len())?, mark)
}

fn read(table: &'static Interner, mark: u32) -> Option<Library> {
    table.find(table.key(mark))?;
    let mut bytes = bytes_of(table, mark);
    let [start, end, offset, digest, build_id_length, path_length] =
        [(); NUMBERS].map(|()| u64::from_le_bytes([(); 8].map(|()| bytes.next().unwrap_or(0))));
    let (build_id_length, path_length) = (build_id_length as usize, path_length as usize);
    Some(Library { start, end, offset, digest, table, mark, build_id_length, path_length })
}

fn bytes_of(table: &Interner, mark: u32) -> impl Iterator<Item = u8> {
    table.words(mark).flat_map(u32::to_le_bytes)
}

impl Library {
    /// Empty if it has none.
    pub fn build_id(&self) -> impl Iterator<Item = u8> {
        bytes_of(self.table, self.mark).skip(8 * NUMBERS).take(self.build_id_length)
    }

    /// As it was given to the loader.
    pub fn path(&self) -> impl Iterator<Item = u8> {
        bytes_of(self.table, self.mark).skip(8 * NUMBERS + self.build_id_length).take(self.path_length)
    }
}

impl Marker {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { program: modules::program(), permanent: Module::NONE, marked: (0..0, 0) }
    }

    /// False means only that [`Self::mark`] must look.
    #[inline(always)]
    pub(crate) fn is_permanent(&self, return_address: u64) -> bool {
        self.program.holds(return_address) || self.permanent.holds(return_address)
    }

    #[inline(never)]
    pub(crate) fn mark(&mut self, return_address: u64) -> u64 {
        return_address | self.mark_of(return_address.wrapping_sub(1)) << ADDRESS_BITS
    }

    fn mark_of(&mut self, address: u64) -> u64 {
        if !self.marked.0.contains(&address) {
            if let Some(module) = modules::permanent(address) {
                self.permanent = module;
                return 0;
            }
            let Some(marked) = number(address) else { return 0 };
            self.marked = marked;
        }
        self.marked.1
    }
}

/// The segment that holds `address`, and its number. `None` for code that the loader does not know.
fn number(address: u64) -> Option<(std::ops::Range<u64>, u64)> {
    let module = modules::find(address).filter(|_| address >> ADDRESS_BITS == 0)?;
    let head = Head::parse(module.page(0)?)?;
    let mut ranges = head.code().map(|code| (module.start().wrapping_add(code.distance), code));
    let (start, code) = ranges.find(|(start, code)| address.wrapping_sub(*start) < code.size)?;
    let digest = head.digest(|code| module.page(code.distance))?;
    let (end, build_id, path) =
        (start.wrapping_add(code.size), head.build_id().unwrap_or_default(), module.path());

    let numbers = [start, end, code.file_offset, digest, build_id.len() as u64, path.len() as u64];
    let mut bytes =
        numbers.into_iter().flat_map(u64::to_le_bytes).chain(build_id.iter().chain(path).copied());
    let count = (8 * NUMBERS + build_id.len() + path.len()).div_ceil(4);
    let words = (0..count).map(|_| Some(u32::from_le_bytes([(); 4].map(|()| bytes.next().unwrap_or(0)))));
    let key = hash(mix(start) ^ digest, path);
    let number = LIBRARIES.get()?.as_ref().and_then(|table| table.find_or_add(key, words));
    Some((start..end, number.map_or(UNKNOWN_LIBRARY, u64::from)))
}
