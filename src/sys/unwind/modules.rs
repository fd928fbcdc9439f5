//! Finds the program or library that holds an address, without the loader's lock.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use super::stack;
use crate::sys::mix;

const MOST_AT_START: usize = 256;

/// glibc's `_dl_find_object`, from 2.35 on. It is safe in a signal handler.
type FindObject = unsafe extern "C" fn(*mut c_void, *mut FoundObject) -> c_int;

static LOADER: OnceLock<Loader> = OnceLock::new();

struct Loader {
    find_object: Option<FindObject>,
    /// The program first. The others are used only without `find_object`.
    at_start: [Module; MOST_AT_START],
    count: usize,
}

#[repr(C)]
#[derive(Default)]
struct FoundObject {
    flags: u64,
    start: u64,
    end: u64,
    link_map: u64,
    eh_frame_hdr: u64,
    reserved: [u64; 7],
}

#[derive(Clone, Copy)]
pub(super) struct Module {
    start: u64,
    end: u64,
    /// The address of `.eh_frame_hdr`, or zero.
    pub(super) table_index: u64,
    pub(super) identity: u64,
}

impl Module {
    pub(super) const NONE: Self = Self { start: 0, end: 0, table_index: 0, identity: 0 };

    fn new(start: u64, end: u64, table_index: u64) -> Self {
        Self { start, end, table_index, identity: mix(table_index ^ mix(end)) }
    }

    #[inline(always)]
    pub(super) fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The module's memory from one of its unwind sections on.
    pub(super) fn bytes_from(&self, section: u64) -> Option<&[u8]> {
        // SAFETY: a module stays loaded while its code is on the stack, and the probe covers a stray
        // address in one that is being unloaded. Only the tables, which are never written, are read.
        (self.holds(section) && stack::is_readable(section)).then(|| unsafe {
            std::slice::from_raw_parts(section as *const u8, (self.end - section) as usize)
        })
    }
}

pub(super) fn prepare() {
    LOADER.get_or_init(|| {
        // SAFETY: the symbol, where it exists, has this signature; a null pointer becomes `None`.
        let find_object = unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
            std::mem::transmute::<*mut c_void, Option<FindObject>>(symbol)
        };
        let mut loader = Loader { find_object, at_start: [Module::NONE; MOST_AT_START], count: 0 };
        // SAFETY: `note_module` expects a `Loader`, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(note_module), (&raw mut loader).cast()) };
        loader
    });
}

unsafe extern "C" fn note_module(info: *mut libc::dl_phdr_info, _size: usize, loader: *mut c_void) -> c_int {
    // SAFETY: glibc passes a valid `info` with that many headers, and `prepare` passes its `Loader`.
    let (bias, headers, loader) = unsafe {
        let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
        ((*info).dlpi_addr, headers, &mut *loader.cast::<Loader>())
    };
    let of_type = |kind: u32| headers.iter().filter(move |header| header.p_type == kind);
    let address = |header: &libc::Elf64_Phdr| bias.wrapping_add(header.p_vaddr);
    loader.at_start[loader.count] = Module::new(
        of_type(libc::PT_LOAD).map(address).min().unwrap_or(0),
        of_type(libc::PT_LOAD).map(|header| address(header) + header.p_memsz).max().unwrap_or(0),
        of_type(libc::PT_GNU_EH_FRAME).map(address).next().unwrap_or(0),
    );
    loader.count += 1;
    c_int::from(loader.count == MOST_AT_START)
}

pub(in crate::sys) fn follows_late_libraries() -> bool {
    LOADER.get().is_some_and(|loader| loader.find_object.is_some())
}

#[inline]
pub(super) fn program() -> Module {
    LOADER.get().map_or(Module::NONE, |loader| loader.at_start[0])
}

pub(super) fn find(address: u64) -> Option<Module> {
    let loader = LOADER.get()?;
    let Some(find_object) = loader.find_object.filter(|_| !loader.at_start[0].holds(address)) else {
        return loader.at_start[..loader.count].iter().copied().find(|module| module.holds(address));
    };
    let mut found = FoundObject::default();
    // SAFETY: any address may be asked about, and `found` has glibc's layout on both architectures.
    let is_found = unsafe { find_object(address as *mut c_void, &raw mut found) } == 0;
    is_found.then(|| Module::new(found.start, found.end, found.eh_frame_hdr))
}
