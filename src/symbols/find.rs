//! Finds the files that hold a mapping's symbols and DWARF.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::{Build, Elf};
use crate::error::{Error, Result};
use crate::profile::Mapping;

const DEBUG_DIR: &str = "usr/lib/debug";

/// The very file that was mapped, and its separate debug file if it has one.
#[derive(Clone, Debug)]
pub(crate) struct ModuleFiles {
    pub(crate) binary: Elf,
    pub(crate) debug: Option<Elf>,
    /// The DWARF that `dwz` found common to several files.
    pub(crate) supplement: Option<Elf>,
}

/// A place to look for modules: a live process, or whatever a command was given.
pub(crate) trait Finder: Send {
    /// An error is shown as a note, and the mapping's addresses are not symbolized.
    fn find(&mut self, mapping: &Mapping) -> Result<ModuleFiles>;
}

/// The files of a process on this machine.
#[derive(Clone)]
pub(crate) struct ProcessFiles {
    proc_dir: PathBuf,
}

impl ModuleFiles {
    /// Looks for `binary`'s debug file where gdb would, as if `root` were `/` and `binary` at `path`.
    pub(crate) fn with_debug_file(binary: Elf, path: &Path, root: &Path) -> Self {
        let is_whole = binary.dwarf_size.is_some() && binary.has_symbol_table;
        let find = || by_build_id(binary.build_id.as_deref()?, root);
        let debug = if is_whole { None } else { find().or_else(|| by_debug_link(&binary, path, root)) };
        let mut files = Self { binary, debug, supplement: None };
        files.find_supplement(root);
        files
    }

    pub(crate) fn find_supplement(&mut self, root: &Path) {
        self.supplement = self.dwarf().and_then(|file| {
            let (link, build_id) = file.supplement_link.as_ref()?;
            let path = match Path::new(link) {
                link if link.is_absolute() => within(root, link),
                link => fs::canonicalize(&file.path).ok()?.with_file_name(link),
            };
            let linked = Elf::open(&path).ok().filter(|linked| linked.build_id.as_ref() == Some(build_id));
            linked.or_else(|| by_build_id(build_id, root))
        });
    }

    pub(crate) fn dwarf(&self) -> Option<&Elf> {
        self.debug.iter().chain([&self.binary]).find(|file| file.dwarf_size.is_some())
    }

    pub(crate) fn symbol_table(&self) -> &Elf {
        self.debug.as_ref().filter(|debug| debug.has_symbol_table).unwrap_or(&self.binary)
    }
}

impl ProcessFiles {
    /// `proc_dir` is `/proc/self` or `/proc/PID`.
    pub(crate) fn new(proc_dir: &Path) -> Self {
        Self { proc_dir: proc_dir.to_owned() }
    }

    /// The path that identifies the program's own mapping.
    pub(crate) fn program_path(&self) -> Option<String> {
        let path = fs::read_link(self.proc_dir.join("exe")).ok()?.to_string_lossy().into_owned();
        Some(path.strip_suffix(" (deleted)").unwrap_or(&path).to_owned())
    }

    /// Where the mapping's file should be. The kernel keeps the program readable after a deploy replaces
    /// it, but not its libraries.
    pub(crate) fn path_of(&self, mapping: &Mapping) -> Option<PathBuf> {
        if mapping.deleted { self.program_link(mapping) } else { Some(self.locate(Path::new(&mapping.path))) }
    }

    /// The process's `/`, if it has mounts of its own, as in another container.
    fn other_root(&self) -> Option<PathBuf> {
        let mounts = |dir: &Path| fs::read_link(dir.join("ns/mnt")).ok();
        let own = Path::new("/proc/self");
        (self.proc_dir != own && Some(mounts(&self.proc_dir)?) != mounts(own))
            .then(|| self.proc_dir.join("root"))
    }

    /// Where a path of the process's is for us. What it loaded before it changed its mounts is still under our root.
    pub(crate) fn locate(&self, path: &Path) -> PathBuf {
        self.other_root()
            .map(|root| within(&root, path))
            .filter(|theirs| theirs.exists())
            .unwrap_or(path.to_owned())
    }

    fn program_link(&self, mapping: &Mapping) -> Option<PathBuf> {
        (self.program_path()? == mapping.path).then(|| self.proc_dir.join("exe"))
    }

    /// A mount, or a write in a container's layer, changes the file at a path without a sign in the maps.
    pub(crate) fn open(&self, mapping: &Mapping) -> Result<Elf> {
        let path = &self.locate(Path::new(&mapping.path));
        let is_other = |file: &Elf| {
            mapping.build_id.is_some() && file.build_id != mapping.build_id
                || mapping.digest != 0
                    && Build::of_file(path).is_some_and(|build| build.digest != mapping.digest)
        };
        let error = match (!mapping.deleted).then(|| Elf::open(path)) {
            Some(Ok(file)) if !is_other(&file) => return Ok(file),
            Some(Err(error)) => error,
            _ => Error::unavailable(format!("{} was replaced after it was loaded", mapping.path))
                .with_fix("restart the service to get its names back"),
        };
        self.program_link(mapping).map_or(Err(error), |link| Elf::open(&link))
    }
}

impl Finder for ProcessFiles {
    fn find(&mut self, mapping: &Mapping) -> Result<ModuleFiles> {
        let binary = self.open(mapping)?;
        let under =
            |root: &Path| ModuleFiles::with_debug_file(binary.clone(), Path::new(&mapping.path), root);
        let theirs = self.other_root().map(|root| under(&root)).filter(|files| files.debug.is_some());
        Ok(theirs.unwrap_or_else(|| under(Path::new("/"))))
    }
}

pub(crate) fn by_build_id(build_id: &str, root: &Path) -> Option<Elf> {
    let (head, tail) = build_id.split_at_checked(2)?;
    [DEBUG_DIR, ""]
        .iter()
        .map(|dir| within(root, &Path::new(dir).join(format!(".build-id/{head}/{tail}.debug"))))
        .filter_map(|path| Elf::open(&path).ok())
        .find(|debug| debug.build_id.as_deref() == Some(build_id))
}

/// Where `path` is if `root` is `/`. Absolute links and `..`, which images are full of, stay inside.
pub(crate) fn within(root: &Path, path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    if root == Path::new("/") {
        return root.join(path);
    }
    let (mut inside, mut rest) = (PathBuf::new(), path.to_owned());
    let mut links = 0..MAX_LINKS;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return root.join(inside) };
        let mut tail = parts.as_path().to_owned();
        match part {
            Component::Normal(name) => match fs::read_link(root.join(&inside).join(name)) {
                Ok(target) if links.next().is_some() => tail = target.join(tail),
                _ => inside.push(name),
            },
            Component::ParentDir => _ = inside.pop(),
            Component::RootDir | Component::Prefix(_) => inside.clear(),
            Component::CurDir => {}
        }
        rest = tail;
    }
}

fn by_debug_link(binary: &Elf, path: &Path, root: &Path) -> Option<Elf> {
    let (name, crc) = binary.debug_link.as_ref()?;
    let dir = path.parent()?;
    let relative = dir.strip_prefix("/").unwrap_or(dir);
    let beside = binary.path.parent()?;
    [beside.to_owned(), beside.join(".debug"), root.join(relative), root.join(DEBUG_DIR).join(relative)]
        .iter()
        .filter_map(|dir| Elf::open(&dir.join(name)).ok())
        .filter(|debug| debug.path != binary.path)
        .find(|debug| match &binary.build_id {
            Some(_) => debug.build_id == binary.build_id,
            None => crc32(&debug.path).is_ok_and(|found| found == *crc),
        })
}

fn crc32(path: &Path) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(File::open(path)?);
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}
