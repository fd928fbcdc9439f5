//! Finds the program or library that holds an address, without the loader's lock.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::stack;
use crate::elf::PAGE;
use crate::hash::mix;

const MAX_AT_START: usize = 256;

/// glibc's `_dl_find_object`, from 2.35 on. It is safe in a signal handler.
type FindObject = unsafe extern "C" fn(*mut c_void, *mut FoundObject) -> c_int;

static LOADER: OnceLock<Loader> = OnceLock::new();

struct Loader {
    find_object: Option<FindObject>,
    /// The program first, and then the others by address.
    at_start: [Module; MAX_AT_START],
    count: usize,
    /// Otherwise `dlopen` may have loaded some of them.
    is_before_main: bool,
}

/// The start of glibc's `struct link_map`, which is public.
#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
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
pub(crate) struct Module {
    start: u64,
    end: u64,
    /// The address of `.eh_frame_hdr`, or zero.
    pub(super) table_index: u64,
    pub(super) identity: u64,
    /// The address of its [`LinkMap`], or zero.
    link_map: u64,
}

impl Module {
    pub(crate) const NONE: Self = Self { start: 0, end: 0, table_index: 0, identity: 0, link_map: 0 };

    fn new(start: u64, end: u64, table_index: u64) -> Self {
        Self { start, end, table_index, identity: mix(table_index ^ mix(end)), link_map: 0 }
    }

    #[inline(always)]
    pub(crate) fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub(crate) fn start(&self) -> u64 {
        self.start
    }

    /// The page of headers or code at `distance` from the module's start.
    pub(crate) fn page(&self, distance: u64) -> Option<&[u8]> {
        let page = self.start.checked_add(distance).filter(|page| page.is_multiple_of(PAGE as u64))?;
        // SAFETY: as in `bytes_from`. The slice is the one page that was probed.
        (self.holds(page) && stack::is_readable(page))
            .then(|| unsafe { std::slice::from_raw_parts(page as *const u8, PAGE) })
    }

    /// What the loader calls it.
    pub(crate) fn path(&self) -> &[u8] {
        // SAFETY: a module stays loaded while its code is on the stack, and glibc keeps its link map and
        // its name until it has been unmapped.
        unsafe {
            let name = (self.link_map as *const LinkMap).as_ref().map(|map| map.name);
            name.filter(|name| !name.is_null()).map_or(&[], |name| CStr::from_ptr(name).to_bytes())
        }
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

/// Only the first call counts.
pub(crate) fn prepare(is_before_main: bool) {
    LOADER.get_or_init(|| {
        // SAFETY: the symbol, where it exists, has this signature; a null pointer becomes `None`.
        let find_object = unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
            std::mem::transmute::<*mut c_void, Option<FindObject>>(symbol)
        };
        let mut loader =
            Loader { find_object, at_start: [Module::NONE; MAX_AT_START], count: 0, is_before_main };
        // SAFETY: `note_module` expects a `Loader`, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(note_module), (&raw mut loader).cast()) };
        loader.at_start[1..loader.count.max(1)].sort_unstable_by_key(|module| module.start);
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
    let range = |header: &libc::Elf64_Phdr| address(header)..address(header) + header.p_memsz;
    let table_index = of_type(libc::PT_GNU_EH_FRAME).map(address).next().unwrap_or(0);
    // The data may lie 2 MiB further on, and another library in between.
    let is_needed = |header: &&libc::Elf64_Phdr| {
        header.p_flags & (libc::PF_W | libc::PF_X) != libc::PF_W || range(header).contains(&table_index)
    };
    loader.at_start[loader.count] = Module::new(
        of_type(libc::PT_LOAD).map(address).min().unwrap_or(0),
        of_type(libc::PT_LOAD).filter(is_needed).map(|header| range(header).end).max().unwrap_or(0),
        table_index,
    );
    loader.count += 1;
    c_int::from(loader.count == MAX_AT_START)
}

/// Whether stacks are walked through libraries that were loaded after the start.
pub fn follows_late_libraries() -> bool {
    LOADER.get().is_some_and(|loader| loader.find_object.is_some())
}

#[inline]
pub(crate) fn program() -> Module {
    LOADER.get().map_or(Module::NONE, |loader| loader.at_start[0])
}

/// The library that holds `address`, if it is one that cannot be unloaded.
pub(crate) fn permanent(address: u64) -> Option<Module> {
    let loader = LOADER.get()?;
    let libraries = loader.at_start.get(1..loader.count)?;
    let library = libraries[..libraries.partition_point(|library| library.start <= address)].last()?;
    let is_libc = || library.holds(libc::getpid as *const () as u64);
    (library.holds(address) && (loader.is_before_main || is_libc())).then_some(*library)
}

pub(crate) fn find(address: u64) -> Option<Module> {
    let loader = LOADER.get()?;
    let Some(find_object) = loader.find_object.filter(|_| !loader.at_start[0].holds(address)) else {
        return loader.at_start[..loader.count].iter().copied().find(|module| module.holds(address));
    };
    let mut found = FoundObject::default();
    // SAFETY: any address may be asked about, and `found` has glibc's layout on both architectures.
    let is_found = unsafe { find_object(address as *mut c_void, &raw mut found) } == 0;
    is_found.then(|| Module {
        link_map: found.link_map,
        ..Module::new(found.start, found.end, found.eh_frame_hdr)
    })
}
