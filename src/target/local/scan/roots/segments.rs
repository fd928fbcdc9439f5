//! The segments of the program and its libraries, as the loader knows them.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use crate::scan::HiddenRange;

/// Each list is in order.
#[derive(Default)]
pub(super) struct Segments {
    /// With the part that the loader has since made read-only.
    pub(super) statics: Vec<HiddenRange>,
    pub(super) constants: Vec<HiddenRange>,
    pub(super) code: Vec<HiddenRange>,
    /// The calling thread's blocks of thread-locals.
    pub(super) locals: Vec<HiddenRange>,
    pub(super) program_locals: Option<HiddenRange>,
}

struct Segment {
    kind: u32,
    flags: u32,
    range: HiddenRange,
    is_of_program: bool,
}

#[derive(Default)]
struct Listing {
    /// It never grows under the loader's lock, which an allocator's unwinder may want too.
    segments: Vec<Segment>,
    needed: usize,
    modules: usize,
}

impl Segments {
    pub(super) fn read() -> Self {
        let mut listing = Listing { needed: 64, ..Listing::default() };
        while listing.needed > listing.segments.len() {
            listing = Listing { segments: Vec::with_capacity(2 * listing.needed), ..Listing::default() };
            // SAFETY: the callback takes its argument for a `Listing`, which outlives the call.
            unsafe { libc::dl_iterate_phdr(Some(add_module), (&raw mut listing).cast()) };
        }
        listing.segments.sort_unstable_by_key(|segment| segment.range.get().start);
        let mut all = Self::default();
        for Segment { kind, flags, range, is_of_program } in listing.segments {
            match kind {
                libc::PT_TLS => {
                    all.locals.push(range);
                    all.program_locals = all.program_locals.or(is_of_program.then_some(range));
                }
                libc::PT_LOAD if flags & libc::PF_W != 0 => all.statics.push(range),
                libc::PT_LOAD if flags & libc::PF_X != 0 => all.code.push(range),
                _ => all.constants.push(range),
            }
        }
        all
    }
}

unsafe extern "C" fn add_module(module: *mut libc::dl_phdr_info, size: usize, listing: *mut c_void) -> c_int {
    if size < offset_of!(libc::dl_phdr_info, dlpi_tls_data) + size_of::<usize>() {
        return 1;
    }
    // SAFETY: the loader passes a whole description, and the pointer that `read` gave it.
    let (module, listing) = unsafe { (&*module, &mut *listing.cast::<Listing>()) };
    for index in 0..usize::from(module.dlpi_phnum) {
        // SAFETY: the module has so many headers, and stays loaded during the call.
        let header = unsafe { &*module.dlpi_phdr.add(index) };
        let start = match header.p_type {
            libc::PT_LOAD | libc::PT_GNU_RELRO => module.dlpi_addr.wrapping_add(header.p_vaddr),
            libc::PT_TLS if !module.dlpi_tls_data.is_null() => module.dlpi_tls_data as u64,
            _ => continue,
        };
        listing.needed += 1;
        if listing.segments.len() < listing.segments.capacity() {
            listing.segments.push(Segment {
                kind: header.p_type,
                flags: header.p_flags,
                range: HiddenRange::new(start..start.saturating_add(header.p_memsz)),
                is_of_program: listing.modules == 0,
            });
        }
    }
    listing.modules += 1;
    0
}
