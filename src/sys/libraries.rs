//! Remembers which library each sampled address was in.
//!
//! A block outlives the library that allocated it, and the loader puts the next library in the same
//! place. So an address in a library that can be unloaded is marked with a number, which stands for one
//! build at one place. The program and the libraries that it started with are never unloaded: their
//! addresses cost a comparison, and stay as they are. This runs inside `malloc`, and takes no lock.

use std::sync::OnceLock;

use super::identity::{self, ADDRESS_BITS, Head, UNKNOWN_LIBRARY};
use super::interner::Interner;
use super::mix;
use super::unwind::modules::{self, Module};

const MAX_LIBRARIES: usize = 1 << 13;
const WORDS_PER_LIBRARY: usize = 64;
/// Start, end, offset and digest, and the lengths of the build ID and the path.
const NUMBERS: usize = 6;

/// A member's words are the bytes of its numbers, its build ID and its path, four at a time.
static LIBRARIES: OnceLock<Option<Interner>> = OnceLock::new();

/// An executable segment of a library, as it was loaded.
pub(crate) struct Library {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) offset: u64,
    pub(crate) digest: u64,
    pub(crate) build_id: Vec<u8>,
    /// As it was given to the loader.
    pub(crate) path: Vec<u8>,
}

/// Serves one stack, whose libraries cannot be unloaded meanwhile.
pub(super) struct Marker {
    program: Module,
    /// The latest of each kind. Neighbouring frames are mostly in one library.
    permanent: Module,
    marked: (std::ops::Range<u64>, u64),
}

pub(super) fn prepare() {
    LIBRARIES.get_or_init(|| Interner::new(MAX_LIBRARIES, MAX_LIBRARIES * WORDS_PER_LIBRARY));
}

/// Every library that a sampled stack has passed through, from mark 1 on. `None` for one that another
/// thread is still adding, which no stack has yet.
pub(crate) fn all() -> impl Iterator<Item = Option<Library>> {
    let table = LIBRARIES.get().and_then(Option::as_ref);
    table.into_iter().flat_map(|table| (1..=table.len() as u32).map(move |mark| read(table, mark)))
}

fn read(table: &Interner, mark: u32) -> Option<Library> {
    table.find(table.key(mark))?;
    let bytes: Vec<u8> = table.words(mark).flat_map(u32::to_le_bytes).collect();
    let (numbers, rest) = bytes.split_at_checked(8 * NUMBERS)?;
    let [start, end, offset, digest, id_length, path_length] =
        <[[u8; 8]; NUMBERS]>::try_from(numbers.as_chunks().0).ok()?.map(u64::from_le_bytes);
    let (build_id, rest) = rest.split_at_checked(id_length as usize)?;
    let path = rest.get(..path_length as usize)?.to_vec();
    Some(Library { start, end, offset, digest, build_id: build_id.to_vec(), path })
}

impl Marker {
    #[inline]
    pub(super) fn new() -> Self {
        Self { program: modules::program(), permanent: Module::NONE, marked: (0..0, 0) }
    }

    #[inline(always)]
    pub(super) fn mark(&mut self, return_address: u64) -> u64 {
        if self.program.holds(return_address) || self.permanent.holds(return_address) {
            return_address
        } else {
            return_address | self.mark_of(return_address.wrapping_sub(1)) << ADDRESS_BITS
        }
    }

    #[inline(never)]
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
    let key = identity::hash(mix(start) ^ digest, path);
    let number = LIBRARIES.get()?.as_ref().and_then(|table| table.find_or_add(key, words));
    Some((start..end, number.map_or(UNKNOWN_LIBRARY, u64::from)))
}
