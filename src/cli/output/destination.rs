//! Where a result goes. A file appears whole or not at all, and never in place of an input.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::terminal;
use crate::error::{Error, Result};

pub(crate) enum Output {
    Stdout,
    File(PathBuf),
    /// The first free name of `STEM.EXTENSION`, `STEM-2.EXTENSION` and so on, which is then printed.
    Fresh {
        stem: String,
        extension: &'static str,
    },
}

impl Output {
    /// `-` is standard output, and as an input, standard input. Call this before any slow work: it
    /// fails now if writing would fail later.
    pub(crate) fn new(path: &Path, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        if path == Path::new("-") || path == Path::new("/dev/stdout") {
            return Ok(Self::Stdout);
        }
        let output = Self::File(path.to_owned());
        output.check_is_no_input(inputs)?;
        if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
            return Err(Error::invalid_option(format!("{} is a directory", path.display()))
                .with_fix("name a file in it"));
        }
        if !is_special(path) {
            Draft::beside(&target_of(path)).map_err(|cause| unwritable(path, &cause))?;
        }
        Ok(output)
    }

    /// A new file in the working directory.
    pub(crate) fn new_file(stem: &str, extension: &'static str) -> Result<Self> {
        Draft::beside(Path::new(stem))
            .map_err(|cause| unwritable(Path::new("the working directory"), &cause))?;
        Ok(Self::Fresh { stem: stem.to_owned(), extension })
    }

    /// Fails if writing would replace one of `inputs`, under whatever name.
    pub(crate) fn check_is_no_input(&self, inputs: &[impl AsRef<Path>]) -> Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        let own = identity(path).filter(|_| path.is_file());
        let is_own = |input: &Path| {
            own.is_some()
                && own == identity(if input == Path::new("-") { Path::new("/dev/stdin") } else { input })
        };
        if inputs.iter().any(|input| is_own(input.as_ref())) {
            return Err(Error::invalid_option(format!(
                "{} is also an input, and would be overwritten",
                path.display()
            ))
            .with_fix("give -o another name"));
        }
        Ok(())
    }

    pub(crate) fn is_stdout(&self) -> bool {
        matches!(self, Self::Stdout)
    }

    pub(crate) fn write(&self, result: impl AsRef<[u8]>) -> Result<()> {
        self.write_with(|out| out.write_all(result.as_ref()))
    }

    /// For a result too large to hold.
    pub(crate) fn write_with(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            terminal::ignore_closed_pipe(write(&mut out).and_then(|()| out.flush()))
        };
        match self {
            Self::Stdout => {
                fill(&mut io::stdout().lock()).map_err(|cause| Error::io("write to standard output", &cause))
            }
            Self::File(path) if is_special(path) => fill_file(path, fill),
            Self::File(path) => {
                fill_file(path, fill)?;
                terminal::hint(&format!("wrote {}", path.display()));
                Ok(())
            }
            Self::Fresh { stem, extension } => {
                let name =
                    create(stem, extension, fill).map_err(|cause| unwritable(Path::new(stem), &cause))?;
                terminal::print(name + "\n")
            }
        }
    }
}

/// For a caller that has more to say than that the file was written.
pub(crate) fn write_quietly(path: &Path, result: &[u8]) -> Result<()> {
    fill_file(path, |out| out.write_all(result))
}

fn fill_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let outcome = if is_special(path) {
        File::options().write(true).open(path).and_then(|mut file| fill(&mut file))
    } else {
        replace(&target_of(path), fill)
    };
    outcome.map_err(|cause| unwritable(path, &cause))
}

/// Puts a file in place in one step, keeping the permissions of the one that it replaces.
pub(crate) fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut draft = Draft::beside(path)?;
    if let Ok(old) = path.metadata() {
        draft.file.set_permissions(old.permissions())?;
    }
    fill(&mut draft.file)?;
    draft.file.sync_data()?;
    draft.replace(path)
}

fn create(
    stem: &str,
    extension: &str,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<String> {
    let mut draft = Draft::beside(Path::new(stem))?;
    fill(&mut draft.file)?;
    let mut name = format!("{stem}.{extension}");
    for attempt in 2.. {
        match draft.add(Path::new(&name)) {
            Ok(()) => break,
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                name = format!("{stem}-{attempt}.{extension}")
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(name)
}

/// A symbolic link stays one.
fn target_of(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// A device or a pipe is written to, not replaced.
fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

#[cfg(not(unix))]
fn identity(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok()
}

fn unwritable(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("write to {} (choose another place with -o)", path.display()), cause)
}

/// What says the format of a file that is to be written: its last extension, in lower case.
pub(crate) fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
