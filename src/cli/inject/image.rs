//! What a process has loaded, read from its memory. Its files may have been replaced by an upgrade.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::cli::linkage::file_name;
use crate::cli::remote::OWN_FILES;
use crate::format::maps;

const PAGE: u64 = 4096;
/// Libraries whose code may run while the loader or an allocator holds a lock.
const USED_UNDER_LOCKS: [&str; 7] = ["ld-", "libc.", "libc-", "libpthread", "libdl", "libgcc_s", "libunwind"];

pub(super) struct Image {
    pub(super) pid: u32,
    pub(super) proc_dir: PathBuf,
    pub(super) memory: File,
    pub(super) maps: String,
    pub(super) modules: Vec<Module>,
    /// glibc's functions, or zero.
    pub(super) system_call: u64,
    pub(super) errno_location: u64,
    pub(super) dlopen: u64,
    pub(super) has_private_dlopen: bool,
    /// Where a thread must not be borrowed while it runs.
    pub(super) unsafe_code: Vec<Range<u64>>,
    /// The loader's variables.
    loader_state: Range<u64>,
}

#[derive(Default)]
pub(super) struct Module {
    pub(super) path: String,
    bias: u64,
    /// Its executable segments.
    pub(super) code: Vec<Range<u64>>,
    symbols: u64,
    names: u64,
    gnu_hash: u64,
}

impl Image {
    pub(super) fn read(pid: u32) -> io::Result<Self> {
        let proc_dir = PathBuf::from(format!("/proc/{pid}"));
        let memory = File::options().read(true).write(true).open(proc_dir.join("mem"))?;
        let maps = String::from_utf8_lossy(&fs::read(proc_dir.join("maps"))?).into_owned();
        let (modules, unsafe_code) = Default::default();
        let mut image = Self {
            pid,
            proc_dir,
            memory,
            maps,
            modules,
            system_call: 0,
            errno_location: 0,
            dlopen: 0,
            has_private_dlopen: false,
            unsafe_code,
            loader_state: 0..0,
        };
        for load in maps::loads(&image.maps) {
            let (path, whole) = (
                load.code.first().map(|code| code.path.clone()).unwrap_or_default(),
                load.code.iter().map(|code| code.start.0..code.end.0),
            );
            let module = load.base.and_then(|base| image.module_at(base.0));
            let module = Module { path, ..module.unwrap_or_default() };
            let is_used_under_locks =
                USED_UNDER_LOCKS.iter().any(|name| file_name(&module.path).starts_with(name));
            if is_used_under_locks || module.path == "[vdso]" || image.find(&module, "malloc").is_some() {
                image.unsafe_code.extend(whole);
            }
            image.modules.push(module);
        }
        image.loader_state =
            image.modules.iter().find_map(|module| image.symbol(module, "_rtld_global")).unwrap_or_default();
        let is_libc = |module: &&Module| image.find(module, "gnu_get_libc_version").is_some();
        if let Some(libc) = image.modules.iter().rfind(is_libc) {
            let [system_call, errno_location, public, private] =
                ["syscall", "__errno_location", "dlopen", "__libc_dlopen_mode"]
                    .map(|name| image.find(libc, name).unwrap_or(0));
            (image.system_call, image.errno_location) = (system_call, errno_location);
            (image.dlopen, image.has_private_dlopen) =
                if public != 0 { (public, false) } else { (private, true) };
        }
        Ok(image)
    }

    pub(super) fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    fn number(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(|bytes| u32::from_le_bytes(bytes).into())
    }

    fn module_at(&self, base: u64) -> Option<Module> {
        let (page, endian) = (self.bytes::<{ PAGE as usize }>(base)?.to_vec(), Endianness::Little);
        let headers = FileHeader64::<Endianness>::parse(&*page).ok()?.program_headers(endian, &*page).ok()?;
        let of_type = |kind| headers.iter().filter(move |header| header.p_type(endian) == kind);
        let bias = base.wrapping_sub(of_type(elf::PT_LOAD).next()?.p_vaddr(endian) / PAGE * PAGE);
        let range = |header: &elf::ProgramHeader64<_>| {
            let start = bias.wrapping_add(header.p_vaddr(endian));
            start..start.saturating_add(header.p_memsz(endian))
        };
        let code = of_type(elf::PT_LOAD)
            .filter(|header| header.p_flags(endian).contains(elf::PF_X))
            .map(range)
            .collect();
        let mut module = Module { bias, code, ..Module::default() };
        for at in of_type(elf::PT_DYNAMIC).flat_map(|header| range(header).step_by(16)) {
            let (tag, value) = (u64::from_le_bytes(self.bytes(at)?), u64::from_le_bytes(self.bytes(at + 8)?));
            // The loader has added the bias, unless the section is read-only.
            let address = if value < bias { bias.wrapping_add(value) } else { value };
            match tag {
                0 => break,
                5 => module.names = address,
                6 => module.symbols = address,
                0x6fff_fef5 => module.gnu_hash = address,
                _ => {}
            }
        }
        Some(module)
    }

    /// Whether some thread holds one of the loader's locks. They move with glibc's version, so this looks for any
    /// recursive mutex that is taken.
    pub(super) fn is_loader_busy(&self) -> bool {
        const MAX_BYTES: u64 = 16 << 10;
        const RECURSIVE: u64 = libc::PTHREAD_MUTEX_RECURSIVE as u64;
        let Range { start, end } = self.loader_state;
        let mut words = vec![[0; 8]; ((end - start).min(MAX_BYTES) / 8) as usize];
        let is_taken = |mutex: &[[u8; 8]]| {
            let [head, _owner, kind, previous, next] =
                [0, 1, 2, 3, 4].map(|at| u64::from_le_bytes(mutex[at]));
            let (state, depth) = (head as u32, head >> 32);
            [kind, previous, next] == [RECURSIVE, 0, 0] && state <= 2 && (1..100).contains(&depth)
        };
        self.memory.read_exact_at(words.as_flattened_mut(), start).is_ok() && words.windows(5).any(is_taken)
    }

    /// The address of a function that `module` defines.
    pub(super) fn find(&self, module: &Module, name: &str) -> Option<u64> {
        Some(self.symbol(module, name)?.start)
    }

    /// By the module's GNU hash table.
    fn symbol(&self, module: &Module, name: &str) -> Option<Range<u64>> {
        const MAX_CHAIN: usize = 1000;
        let table = Some(module.gnu_hash).filter(|&table| table != 0)?;
        let (bucket_count, first_symbol, filter_words) =
            (self.number(table)?, self.number(table + 4)?, self.number(table + 8)?);
        let hash =
            name.bytes().fold(5381_u32, |hash, letter| hash.wrapping_mul(33).wrapping_add(letter.into()));
        let buckets = table + 16 + 8 * filter_words;
        let first = self
            .number(buckets + 4 * u64::from(hash).checked_rem(bucket_count)?)
            .filter(|&first| first != 0)?;
        for index in (first..).take(MAX_CHAIN) {
            let link = self.number(buckets + 4 * (bucket_count + index.checked_sub(first_symbol)?))?;
            let symbol = module.symbols.wrapping_add(24 * index);
            if link | 1 == u64::from(hash | 1) && self.bytes(symbol + 6)? != [0, 0] {
                let mut text = vec![0; name.len() + 1];
                self.memory.read_exact_at(&mut text, module.names.wrapping_add(self.number(symbol)?)).ok()?;
                if text.strip_suffix(&[0]) == Some(name.as_bytes()) {
                    let start = module.bias.wrapping_add(u64::from_le_bytes(self.bytes(symbol + 8)?));
                    return Some(start..start.saturating_add(u64::from_le_bytes(self.bytes(symbol + 16)?)));
                }
            }
            (link & 1 == 0).then_some(())?;
        }
        None
    }

    pub(super) fn agent_count(&self) -> usize {
        self.modules.iter().filter(|module| module.path.starts_with(OWN_FILES)).count()
    }

    /// The function that starts an agent with one of these `names` again.
    pub(super) fn entry_of_agent(&self, names: &[String]) -> Option<u64> {
        let is_known = |module: &&Module| names.iter().any(|name| module.path == format!("/memfd:{name}"));
        self.find(self.modules.iter().find(is_known)?, "heaplens_attach")
    }
}
