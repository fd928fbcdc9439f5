//! The files in memory that a process has open for heaplens.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::cli::remote::OWN_FILES;

pub(super) struct MemoryFiles {
    directory: PathBuf,
    /// From before this heaplens began.
    old: Vec<Known>,
    new: RefCell<Vec<Known>>,
}

#[derive(Clone, PartialEq, Eq)]
struct Known {
    descriptor: u64,
    name: String,
    inode: u64,
}

impl MemoryFiles {
    pub(super) fn of(pid: u32) -> io::Result<Self> {
        let files =
            Self { directory: format!("/proc/{pid}/fd").into(), old: Vec::new(), new: RefCell::default() };
        Ok(Self { old: files.list()?, ..files })
    }

    fn list(&self) -> io::Result<Vec<Known>> {
        let descriptors = fs::read_dir(&self.directory)?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(descriptors.filter_map(|descriptor| self.look_at(descriptor)).collect())
    }

    fn look_at(&self, descriptor: u64) -> Option<Known> {
        let path = self.directory.join(descriptor.to_string());
        let name = fs::read_link(&path)
            .ok()?
            .into_os_string()
            .into_string()
            .ok()
            .filter(|name| name.starts_with(OWN_FILES))?;
        Some(Known { descriptor, name, inode: fs::metadata(path).ok()?.ino() })
    }

    /// `None` until the process has made it.
    pub(super) fn open_new(&self, name: &str) -> io::Result<Option<(u64, File)>> {
        self.new.replace(self.list()?.into_iter().filter(|file| !self.old.contains(file)).collect());
        let is_wanted = |file: &&Known| file.name == format!("/memfd:{name} (deleted)");
        let Some(known) = self.new.borrow().iter().find(is_wanted).cloned() else { return Ok(None) };
        let file =
            File::options().read(true).write(true).open(self.directory.join(known.descriptor.to_string()))?;
        Ok((file.metadata()?.ino() == known.inode).then_some((known.descriptor, file)))
    }

    fn is_open(&self, file: &Known) -> bool {
        self.look_at(file.descriptor).as_ref() == Some(file)
    }

    /// Of those that were last seen, how many are still open.
    pub(super) fn count_new(&self) -> usize {
        self.new.borrow().iter().filter(|file| self.is_open(file)).count()
    }

    /// It is quick, however many descriptors the process has.
    pub(super) fn still_open(&self) -> Vec<u64> {
        self.old
            .iter()
            .chain(&*self.new.borrow())
            .filter(|file| self.is_open(file))
            .map(|file| file.descriptor)
            .collect()
    }
}
