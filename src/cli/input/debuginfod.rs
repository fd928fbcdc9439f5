//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb also uses.

use std::env;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::client::Client;
use super::url::Url;
use crate::cli::output::{self, terminal};
use crate::error::{Error, Result};
use crate::symbols::Elf;
use crate::units::{GIB, parse_duration};

const MAX_FILE_BYTES: u64 = 16 * GIB;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) struct Debuginfod {
    servers: Vec<Url>,
    /// Stands in for a cache that cannot be written, as in a read-only container.
    scratch: Option<tempfile::TempDir>,
}

impl Debuginfod {
    pub(crate) fn from_environment() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        Self {
            servers: urls.split_whitespace().filter_map(|url| Url::parse(url).ok()?).collect(),
            scratch: None,
        }
    }

    pub(crate) fn debug_file(&mut self, build_id: &str) -> Option<PathBuf> {
        self.servers.first()?;
        let path = self.cache_entry(build_id)?.join("debuginfo");
        let mut index = 0;
        while !has_build_id(&path, build_id) {
            let url = self.servers.get(index)?.join_path(&format!("/buildid/{build_id}/debuginfo"));
            match download(&url, &path, build_id) {
                Ok(()) => index += 1,
                // A server that is down is not waited for again.
                Err(error) => {
                    terminal::warn(&format!("debuginfod: {error}"));
                    self.servers.remove(index);
                }
            }
        }
        Some(path)
    }

    fn cache_entry(&mut self, build_id: &str) -> Option<PathBuf> {
        let dir = |name| env::var_os(name).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let user_cache = || dir("XDG_CACHE_HOME").or_else(|| Some(dir("HOME")?.join(".cache")));
        let cache = dir("DEBUGINFOD_CACHE_PATH").or_else(|| Some(user_cache()?.join("debuginfod_client")));
        cache
            .map(|cache| cache.join(build_id))
            .filter(|entry| std::fs::create_dir_all(entry).is_ok())
            .or_else(|| {
                self.scratch = self.scratch.take().or_else(|| tempfile::tempdir().ok());
                let entry = self.scratch.as_ref()?.path().join(build_id);
                std::fs::create_dir_all(&entry).ok().map(|()| entry)
            })
    }
}

fn has_build_id(path: &Path, build_id: &str) -> bool {
    Elf::open(path).is_ok_and(|file| file.build_id.as_deref() == Some(build_id))
}

/// A file that the server does not have is no error. The service's token is never sent.
fn download(url: &Url, path: &Path, build_id: &str) -> Result<()> {
    let timeout = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|text| parse_duration(&text).ok());
    let timeout = timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT);
    let response = Client::anonymous().with_timeout(timeout).open(url)?;
    if response.status == 404 {
        return Ok(());
    }
    let mut body = response.successful()?.body.take(MAX_FILE_BYTES);
    terminal::hint(&format!("downloading {url}"));
    output::replace(path, |file| io::copy(&mut body, file).map(drop))
        .map_err(|cause| Error::io(format_args!("download {url}"), &cause))?;
    if has_build_id(path, build_id) {
        return Ok(());
    }
    // Left in the cache, it would mislead other tools.
    let _ = std::fs::remove_file(path);
    Err(Error::invalid_data(format!("{url} gave a file that does not match that build ID")))
}
