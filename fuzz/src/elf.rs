//! The reader of ELF and DWARF.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::profile::{LinkAddress, Mapping, ProcessAddress};
use crate::symbols::lookup_budget::LookupBudget;
use crate::symbols::resolve::{StringPool, resolve};
use crate::symbols::{Build, Elf, HopNames, ModuleFiles, ProcessFiles};

/// Stands for /proc/PID too. The program is its own package of split DWARF.
static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = std::env::temp_dir().join(format!("heaplens-fuzz-{}", std::process::id()));
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir(&dir).unwrap();
    for name in ["exe", "app.dwp"] {
        symlink(dir.join("app"), dir.join(name)).unwrap();
    }
    dir
});

/// Asks a program for all that a profile or a scan would.
pub fn elf(data: &[u8]) {
    let path = DIR.join("app");
    fs::write(&path, data).unwrap();
    Build::of_file(&path);
    let Ok(binary) = Elf::open(&path) else { return };
    // The seeds have their code and data here.
    let addresses = Vec::from_iter((0x140..0x220).step_by(3));
    let new_budget = || LookupBudget::new(Some(16 << 20));

    let files = ModuleFiles { supplement: Some(binary.clone()), debug: None, binary };
    let linked = Vec::from_iter(addresses.iter().copied().map(LinkAddress));
    let frames = resolve(&files, &linked, &new_budget(), &mut StringPool::default()).unwrap();
    assert_eq!(frames.len(), addresses.len());
    files.program();

    let path = path.to_str().unwrap();
    let mapping = Mapping { end: ProcessAddress(0x1000), path: path.to_owned(), ..Mapping::default() };
    files.binary.mappings_within(&mapping);
    let names = HopNames { files: ProcessFiles::new(&DIR), mappings: vec![mapping], new_budget: &new_budget };
    let loaded = Vec::from_iter(addresses.into_iter().map(ProcessAddress));
    names.statics(&loaded);
    names.thread_locals(&[0, 8]);
    names.generic_names(&loaded, Some(&File::open(path).unwrap()));
}
