//! The segments of the program and its libraries, as the loader knows them.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use crate::scan::HiddenRange;
use crate::target::inspect::segments::{Segment, Segments};

#[derive(Default)]
struct Listing {
    /// It never grows under the loader's lock, which an allocator's unwinder may want too.
    segments: Vec<Segment>,
    needed: usize,
    modules: usize,
}

pub(super) fn read() -> Segments {
    let mut listing = Listing { needed: 64, ..Listing::default() };
    while listing.needed > listing.segments.len() {
        listing = Listing { segments: Vec::with_capacity(2 * listing.needed), ..Listing::default() };
        // SAFETY: the callback takes its argument for a `Listing`, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(add_module), (&raw mut listing).cast()) };
    }
    Segments::new(listing.segments)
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
