//! A file that is being written, and leaves nothing behind if the command ends first.
//!
//! On Linux a draft has no name until it is whole, so even SIGKILL cannot strand it. Where the file
//! system cannot do that, it has a hidden name, which a fatal signal removes.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::cleanup::RemoveOnSignal;

pub(crate) struct Draft {
    pub(crate) file: File,
    dir: PathBuf,
    name: Option<HiddenName>,
}

/// The path is dropped first, so the file never outlives its guard.
struct HiddenName(TempPath, RemoveOnSignal);

impl Draft {
    /// It is opened as any new file is, so the umask decides who may read it.
    pub(crate) fn beside(path: &Path) -> io::Result<Self> {
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        match unnamed::create(dir) {
            Ok(file) => Ok(Self { file, dir: dir.to_owned(), name: None }),
            Err(_) => Self::named(dir),
        }
    }

    fn named(dir: &Path) -> io::Result<Self> {
        let (file, name) = HiddenName::make(dir, |path| File::create_new(path))?;
        Ok(Self { file, dir: dir.to_owned(), name: Some(name) })
    }

    /// Puts the file at `path` in one step, in place of any other.
    pub(crate) fn replace(mut self, path: &Path) -> io::Result<()> {
        let name = match self.name.take() {
            Some(name) => name,
            None => match unnamed::link(&self.file, path) {
                // A link cannot replace a file, but a rename can.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                    HiddenName::make(&self.dir, |path| unnamed::link(&self.file, path))?.1
                }
                outcome => return outcome,
            },
        };
        Ok(name.0.persist(path)?)
    }

    /// Fails with `AlreadyExists` if `path` is taken, and may then be called again.
    pub(crate) fn add(&mut self, path: &Path) -> io::Result<()> {
        let Some(HiddenName(name, guard)) = self.name.take() else { return unnamed::link(&self.file, path) };
        name.persist_noclobber(path).map_err(|failed| {
            self.name = Some(HiddenName(failed.path, guard));
            failed.error
        })
    }
}

impl HiddenName {
    fn make<T>(dir: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        let guarded = |path: &Path| {
            let guard = RemoveOnSignal::new(path);
            Ok((create(path)?, guard))
        };
        let ((made, guard), path) =
            tempfile::Builder::new().prefix(".heaplens-").make_in(dir, guarded)?.into_parts();
        Ok((made, Self(path, guard)))
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io};

    pub(crate) fn create(dir: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(dir, flags, Mode::from_raw_mode(0o666))?);
        // Without /proc, it could never be given a name.
        std::fs::metadata(proc_path(&file)).map(|_| file)
    }

    pub(crate) fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, proc_path(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn proc_path(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use crate::cli::{File, Path, io};

    pub(crate) fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    const THIS_TEST: &str = "cli::output::draft::tests::a_signal_leaves_no_draft";

    #[test]
    fn a_signal_leaves_no_draft() {
        if let Ok(signal) = std::env::var("DRAFT_SIGNAL") {
            let draft =
                if signal == "9" { Draft::beside(Path::new("out")) } else { Draft::named(Path::new(".")) };
            let mut draft = draft.unwrap();
            draft.file.write_all(b"half").unwrap();
            Command::new("sh").args(["-c", &format!("kill -{signal} $PPID")]).status().unwrap();
            return std::thread::sleep(std::time::Duration::from_secs(60));
        }
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGKILL] {
            let dir = tempfile::tempdir().unwrap();
            // Under nohup or `&`, some of these signals are ignored from the start.
            let mut child = Command::new("env");
            child.arg("--default-signal").arg(std::env::current_exe().unwrap()).args(["--exact", THIS_TEST]);
            let output = child.env("DRAFT_SIGNAL", signal.to_string()).current_dir(&dir).output().unwrap();
            assert_eq!((output.status.signal(), dir.path().read_dir().unwrap().count()), (Some(signal), 0));
        }
    }

    #[test]
    fn both_kinds_of_draft_add_and_replace() {
        for new in [|dir: &Path| Draft::beside(&dir.join("out")), |dir: &Path| Draft::named(dir)] {
            let dir = tempfile::tempdir().unwrap();
            let draft =
                |text: &str| new(dir.path()).inspect(|draft| write!(&draft.file, "{text}").unwrap()).unwrap();
            let paths = ["a", "b"].map(|name| dir.path().join(name));
            draft("old").replace(&paths[0]).unwrap();
            draft("new").replace(&paths[0]).unwrap();
            let mut other = draft("other");
            assert_eq!(other.add(&paths[0]).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
            other.add(&paths[1]).unwrap();
            assert_eq!(paths.map(|path| std::fs::read_to_string(path).unwrap()), ["new", "other"]);
            assert_eq!(dir.path().read_dir().unwrap().count(), 2);
        }
    }
}
