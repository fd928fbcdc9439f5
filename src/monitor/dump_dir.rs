//! The dump directory. It may hold other files, and other processes may be writing to it.

use std::fmt;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::dump_names::{FileName, RecordName, latest_processes};
use crate::analysis::history::thin;
use crate::analysis::last_record::{LastRecord, MAX_RECORD_BYTES};
use crate::calendar::Utc;
use crate::error::{Error, Result};
use crate::profile::ProcessId;
use crate::sync::lock;
use crate::units::MIB;

pub(super) const MAX_FILE_BYTES: u64 = 2 * MIB;
const MAX_FILES: usize = 24;
/// Of processes that have no profile. Any other record goes with its process's last profile.
const MAX_RECORDS_ALONE: usize = 8;
/// For profiles. The rest of 64 MiB is left for records and drafts.
const MAX_BYTES: u64 = 48 * MIB;
/// A draft of this age was left by a process that was killed while writing it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct DumpDir {
    dir: PathBuf,
    /// Names the draft, which no other process may be writing.
    draft_id: u32,
    /// The IDs under which this process has saved. It has a new one after each `exec`.
    own_ids: Mutex<Vec<u32>>,
}

impl DumpDir {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            own_ids: Mutex::default(),
            draft_id: RandomState::new().hash_one(SystemTime::now()) as u32,
        }
    }

    /// Oldest first.
    pub(crate) fn list(&self) -> Vec<FileName> {
        let mut names: Vec<FileName> = self.files().filter_map(|name| FileName::parse(&name)).collect();
        names.sort();
        names
    }

    pub(super) fn path(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn is_from_this_process(&self, name: FileName) -> bool {
        lock(&self.own_ids).contains(&name.process)
    }

    /// `text` may be anything; only a listed file is opened. `make_room` is told its size first.
    pub(crate) fn read(
        &self,
        text: &str,
        make_room: impl FnOnce(u64) -> Result<()>,
    ) -> Result<(FileName, Vec<u8>)> {
        let name = FileName::parse(text).filter(|name| self.list().contains(name)).ok_or_else(|| {
            Error::invalid_option(format!("no saved profile is named {text:?}"))
                .with_fix("/saved lists those that there are")
        })?;
        let path = self.path_of(name);
        make_room(path.metadata().map_or(0, |file| file.len().min(MAX_FILE_BYTES)))?;
        Ok((name, read_at_most(&path, MAX_FILE_BYTES)?))
    }

    /// The record of the process that wrote last, other than this one, and its profiles, oldest first.
    pub(crate) fn earlier_process(&self) -> Option<(Option<RecordName>, Vec<FileName>)> {
        let (mut profiles, records, own_ids) = (self.list(), self.records(), lock(&self.own_ids).clone());
        let mut processes = latest_processes(&profiles, &records).into_iter().map(|(_, process)| process);
        let process = processes.find(|process| !own_ids.contains(process))?;
        profiles.retain(|name| name.process == process);
        Some((records.into_iter().find(|name| name.process == process), profiles))
    }

    pub(crate) fn read_record(&self, name: RecordName) -> Result<LastRecord> {
        let bytes = read_at_most(&self.path_of(name), MAX_RECORD_BYTES)?;
        LastRecord::read(&bytes).map_err(|error| error.about(name))
    }

    /// Makes the directory, and proves that it can be written to.
    pub(super) fn check(&self) -> Result<()> {
        self.with_draft(self.draft_id, b"\n", fs::remove_file)
    }

    /// Older files go only once the new one is whole. Saving under the same `time` again replaces the file.
    pub(super) fn save(&self, process: ProcessId, time: Utc, percent: u8, profile: &[u8]) -> Result<PathBuf> {
        let name = FileName { time, percent, process: process.random as u32 };
        self.note_own_id(name.process);
        self.with_draft(self.draft_id, profile, |draft| fs::rename(draft, self.path_of(name)))?;
        self.delete_old_files(name);
        Ok(self.path_of(name))
    }

    /// It may be called while a profile is being saved, so it has a draft of its own.
    pub(super) fn save_record(&self, process: ProcessId, time: Utc, record: &[u8]) -> Result<()> {
        let name = RecordName { time, process: process.random as u32 };
        self.note_own_id(name.process);
        self.with_draft(!self.draft_id, record, |draft| fs::rename(draft, self.path_of(name)))?;
        self.delete_abandoned_drafts();
        let profiles = self.list();
        let mut alone = self.records();
        alone.retain(|other| *other != name && profiles.iter().all(|it| it.process != other.process));
        alone.iter().rev().skip(MAX_RECORDS_ALONE - 1).for_each(|other| delete(self.path_of(other)));
        Ok(())
    }

    pub(super) fn delete_record(&self, process: ProcessId, time: Utc) {
        delete(self.path_of(RecordName { time, process: process.random as u32 }));
    }

    /// Oldest first.
    fn records(&self) -> Vec<RecordName> {
        let mut names: Vec<RecordName> = self.files().filter_map(|name| RecordName::parse(&name)).collect();
        names.sort();
        names
    }

    fn note_own_id(&self, id: u32) {
        let mut own_ids = lock(&self.own_ids);
        own_ids.insert(0, id);
        own_ids.dedup();
        own_ids.truncate(MAX_FILES);
    }

    /// There is no fsync: the page cache outlives the process, and a busy disk would cost the next mark.
    fn with_draft(
        &self,
        id: u32,
        bytes: &[u8],
        finish: impl FnOnce(PathBuf) -> io::Result<()>,
    ) -> Result<()> {
        let draft = self.dir.join(format!(".heaplens-{id:08x}.draft"));
        let written = fs::create_dir_all(&self.dir)
            .and_then(|()| File::create_new(&draft)?.write_all(bytes))
            .and_then(|()| finish(draft.clone()));
        written.map_err(|cause| {
            let _ = fs::remove_file(&draft);
            Error::io(format_args!("write to {}", self.dir.display()), &cause)
        })
    }

    fn delete_abandoned_drafts(&self) {
        let is_old = |path: &PathBuf| {
            let age = path.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
            age.is_some_and(|age| age >= ABANDONED_AFTER)
        };
        self.files()
            .filter(|name| is_draft(name))
            .map(|name| self.dir.join(name))
            .filter(is_old)
            .for_each(delete);
    }

    fn delete_old_files(&self, saved: FileName) {
        self.delete_abandoned_drafts();
        let mut names = self.list();
        let is_replaced =
            |name: &mut FileName| *name != saved && FileName { time: saved.time, ..*name } == saved;
        names.extract_if(.., is_replaced).for_each(|name| delete(self.path_of(name)));
        let size = |name: &FileName| self.path_of(*name).metadata().map_or(0, |file| file.len());
        while (names.len() > MAX_FILES || names.iter().map(size).sum::<u64>() > MAX_BYTES)
            && let Some(least) = least_useful(&names, saved.process)
        {
            names.retain(|name| *name != least);
            delete(self.path_of(least));
            if names.iter().all(|name| name.process != least.process) {
                let records = self.records().into_iter().filter(|name| name.process == least.process);
                records.for_each(|name| delete(self.path_of(name)));
            }
        }
    }

    /// The names of the regular files; a link could lead anywhere.
    fn files(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        files.filter_map(|entry| entry.file_name().into_string().ok())
    }

    fn path_of(&self, name: impl fmt::Display) -> PathBuf {
        self.dir.join(name.to_string())
    }
}

/// A file that cannot be deleted, or that another process has just deleted, is no reason to stop.
fn delete(path: PathBuf) {
    let _ = fs::remove_file(path);
}

fn read_at_most(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(path.metadata().map_or(0, |file| file.len().min(max_bytes)) as usize);
    let read = File::open(path).and_then(|file| file.take(max_bytes).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause))
}

/// First the earlier profiles of old processes; then the last profile of a process that ended close to others.
/// So a crash loop keeps its first crash and its latest ones. `names` are oldest first.
fn least_useful(names: &[FileName], this_process: u32) -> Option<FileName> {
    let is_last_of_its_process =
        |name: &FileName| !names.iter().any(|other| other.process == name.process && other > name);
    let (lasts, earlier): (Vec<FileName>, Vec<FileName>) =
        names.iter().copied().partition(is_last_of_its_process);
    let is_old = |name: &FileName| name.process != this_process;
    let previous_process = lasts.iter().copied().rfind(is_old).map(|name| name.process);
    let lesser = earlier.into_iter().find(|name| is_old(name) && Some(name.process) != previous_process);
    lesser.or_else(|| {
        let mut kept = lasts.clone();
        thin(&mut kept, |name| name.time.seconds() as f64);
        let thinned = lasts.into_iter().find(|name| !kept.contains(name));
        thinned.filter(is_old).or(names.iter().copied().find(is_old))
    })
}

fn is_draft(name: &str) -> bool {
    let process = name.strip_prefix(".heaplens-").and_then(|rest| rest.strip_suffix(".draft"));
    process.is_some_and(|process| process.len() == 8 && process.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn name(process: u32, seconds: u64, percent: u8) -> FileName {
        FileName { time: Utc::of(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)), percent, process }
    }

    /// Processes that each reach every mark and end at these times.
    fn after_processes(ends: impl Iterator<Item = u64>, file_size: u64) -> Vec<FileName> {
        let dir = tempfile::tempdir().unwrap();
        let dump_dir = DumpDir::new(dir.path().to_owned());
        for (process, end) in (0..).zip(ends) {
            for percent in [70, 80, 90, 95] {
                let name = name(process, end, percent);
                File::create(dump_dir.path_of(name)).unwrap().set_len(file_size).unwrap();
                dump_dir.delete_old_files(name);
            }
        }
        dump_dir.list()
    }

    #[test]
    fn a_crash_loop_keeps_an_old_incident_its_own_first_crash_and_its_last_two_processes() {
        const MONTH: u64 = 30 * 86_400;
        let names = after_processes([0].into_iter().chain((0..100).map(|nth| MONTH + 300 * nth)), 1);
        let files_of = |process| names.iter().filter(|name| name.process == process).count();
        assert_eq!((names.len(), files_of(99), files_of(100)), (MAX_FILES, 4, 4));
        assert_eq!(names[..2], [name(0, 0, 95), name(1, MONTH, 95)]);
    }

    #[test]
    fn a_record_goes_with_its_last_profile_and_few_are_kept_without_one() {
        let dir = tempfile::tempdir().unwrap();
        let dump_dir = DumpDir::new(dir.path().to_owned());
        for random in 0..100 {
            let (process, time) = (ProcessId { pid: 1, random }, name(0, 300 * random, 0).time);
            if random < 50 {
                dump_dir.save(process, time, 95, b"profile").unwrap();
            }
            dump_dir.save_record(process, time, b"record").unwrap();
        }
        let with_profile = dump_dir.list().into_iter().map(|name| name.process);
        let with_record: Vec<u32> = dump_dir.records().iter().map(|name| name.process).collect();
        assert_eq!(with_record, Vec::from_iter(with_profile.chain(92..100)));
        assert_eq!(dir.path().read_dir().unwrap().count(), 2 * MAX_FILES + MAX_RECORDS_ALONE);
    }

    #[test]
    fn bytes_are_capped_too() {
        assert_eq!(after_processes(0..5, MAX_BYTES / 10).len(), 10);
    }

    #[test]
    fn only_our_own_files_are_read_replaced_or_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let dump_dir = DumpDir::new(dir.path().to_owned());
        let earlier = name(3, 5, 70);
        let foreign = ["heaplens-mine.pb.gz", ".heaplens-notes.draft", &format!("{earlier}.copy")];
        for file in foreign.into_iter().chain([".heaplens-0000000a.draft", &earlier.to_string()]) {
            File::create(dir.path().join(file)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let link = name(3, 6, 70);
        std::os::unix::fs::symlink(foreign[0], dump_dir.path_of(link)).unwrap();

        dump_dir.save(ProcessId { pid: 1, random: 3 }, Utc::of(SystemTime::now()), 70, b"profile").unwrap();
        let [saved] = dump_dir.list()[..] else { panic!("{:?}", dump_dir.list()) };
        assert_eq!(dump_dir.read(&saved.to_string(), |_| Ok(())).unwrap().1, b"profile");
        assert!(
            foreign
                .iter()
                .all(|file| dir.path().join(file).exists() && dump_dir.read(file, |_| Ok(())).is_err())
        );
        assert!(dump_dir.read(&link.to_string(), |_| Ok(())).is_err());
        assert_eq!(dir.path().read_dir().unwrap().count(), foreign.len() + 2);
    }
}
