//! Turns a SOURCE, which is a file, `-` or a URL, into a symbolized profile.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::client::TokenArgs;
use super::debuginfod::Debuginfod;
use super::formats::{MAX_INPUT_BYTES, Parsed, ReadOptions};
use super::symbols::{OfflineSymbolizer, Provenance, Search};
use super::url::Url;
use super::{fetch, formats};
use crate::cli::output::Output;
use crate::error::{Error, Result};
use crate::format::limits;
use crate::profile::{Profile, THREAD_LABEL, ViewOptions};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Names and access")]
pub(crate) struct SourceArgs {
    /// The program, a library or a debug file that the dump's addresses belong to, or a directory of
    /// them. May be repeated
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Look for the dump's files under this directory, such as an unpacked image
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) token: TokenArgs,
}

pub(crate) struct Loader {
    args: SourceArgs,
    options: ReadOptions,
    symbols: OfflineSymbolizer,
}

impl SourceArgs {
    /// `view` says how the profiles will be shown, which bears on how some formats are read.
    pub(crate) fn loader(&self, view: &ViewOptions) -> Result<Loader> {
        let mut debuginfod = Debuginfod::from_environment();
        let download = Box::new(move |build_id: &str| debuginfod.debug_file(build_id));
        Ok(Loader {
            args: self.clone(),
            options: ReadOptions {
                metric: view.metric.clone(),
                by_thread: view.group_by == Some(THREAD_LABEL),
            },
            symbols: OfflineSymbolizer::new(Search::new(&self.binary, self.sysroot.as_deref(), download)?),
        })
    }

    /// For a command with one source. `output` must not be among the files that are read.
    pub(crate) fn load_one(
        &self,
        source: &Path,
        view: &ViewOptions,
        output: Option<&Output>,
    ) -> Result<Profile> {
        let mut loader = self.loader(view)?;
        let profile = loader.load(source)?;
        loader.finish(output).map(|()| profile)
    }

    /// The flags that find names, for a command in a hint.
    pub(crate) fn words(&self) -> impl Iterator<Item = String> {
        let flags = self.binary.iter().map(|path| ("--binary", path));
        let flags = flags.chain(self.sysroot.iter().map(|path| ("--sysroot", path)));
        flags.flat_map(|(flag, path)| [flag.to_owned(), path.to_string_lossy().into_owned()])
    }

    /// `-o`, checked against `sources` and the files that these flags name.
    pub(crate) fn output(&self, path: &Path, sources: &[impl AsRef<Path>]) -> Result<Output> {
        let sources = sources.iter().map(|source| source.as_ref().to_owned());
        Output::new(path, &sources.chain(self.binary.clone()).chain(self.token.file()).collect::<Vec<_>>())
    }
}

impl Loader {
    /// Notes stay on the profile, and are not printed. After the last load, call [`Loader::finish`].
    pub(crate) fn load(&mut self, source: impl AsRef<Path>) -> Result<Profile> {
        let source = source.as_ref();
        let (mut profile, provenance) = match url_of(source)? {
            Some(url) => self.fetch(&url)?,
            None if source == Path::new("-") => {
                self.read_stdin().map_err(|error| error.about("standard input"))?
            }
            None => self.read_file(source)?,
        };
        self.symbols.symbolize(&mut profile, &provenance);
        Ok(profile)
    }

    /// Refuses a `--binary` that matched no profile, and an `output` that is a file read for names.
    pub(crate) fn finish(self, output: Option<&Output>) -> Result<()> {
        self.symbols.check_binaries()?;
        output.map_or(Ok(()), |output| output.check_is_no_input(self.symbols.files_read()))
    }

    fn fetch(&self, url: &Url) -> Result<(Profile, Provenance)> {
        let client = self.args.token.client()?;
        let (url, Parsed { mut profile, is_dump, .. }) =
            fetch::locate(&client, url, |url| fetch::fetch(&client, url, &self.options))?;
        if is_dump && self.args.binary.is_empty() && self.args.sysroot.is_none() {
            fetch::borrow_names(&client, &url, &mut profile);
        }
        Ok((profile, Provenance { is_dump, ..Provenance::default() }))
    }

    fn read_stdin(&self) -> Result<(Profile, Provenance)> {
        if io::stdin().is_terminal() {
            return Err(Error::invalid_option("this is a terminal")
                .with_fix("pipe a profile in, or name a file or a URL"));
        }
        let Parsed { profile, is_dump, .. } = formats::read(io::stdin().lock(), &self.options)?;
        let provenance = Provenance { dir: None, written: profile.time, is_dump };
        Ok((profile, provenance))
    }

    fn read_file(&self, path: &Path) -> Result<(Profile, Provenance)> {
        let unreadable = |cause| Error::io(format_args!("read {}", path.display()), &cause);
        let metadata = path.metadata().map_err(unreadable)?;
        let saved = if metadata.is_dir() {
            Err(Error::invalid_data("this is a directory")
                .with_fix("name one file in it, or give it to `heaplens leaks`"))
        } else if metadata.len() > MAX_INPUT_BYTES {
            Err(limits::too_large("the file", MAX_INPUT_BYTES))
        } else {
            formats::read(File::open(path).map_err(unreadable)?, &self.options)
        };
        let Parsed { profile, is_dump, .. } = saved.map_err(|error| error.about(path.display()))?;
        let written = profile.time.or(metadata.modified().ok());
        Ok((profile, Provenance { dir: path.parent().map(Path::to_owned), written, is_dump }))
    }
}

pub(crate) fn url_of(source: &Path) -> Result<Option<Url>> {
    source.to_str().map_or(Ok(None), Url::parse)
}
