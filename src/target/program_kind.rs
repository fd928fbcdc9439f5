//! What kind of program this is, so that advice names only what its user can change.

use std::path::Path;

use crate::profile::{ADD_LINE_TABLES, is_installed};
use crate::symbols::Elf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProgramKind {
    Rust,
    Python,
    Node,
    Java,
    /// It came from a distribution, and nobody here builds it.
    Packaged,
    /// C, C++ or anything else that its user builds.
    Other,
}

impl ProgramKind {
    pub(crate) fn of(file: &Elf) -> Self {
        // The file may have been opened as /proc/PID/exe.
        let path = std::fs::read_link(&file.path).ok().filter(|_| file.path.starts_with("/proc"));
        match Self::by_path(path.as_deref().unwrap_or(&file.path)) {
            Self::Packaged | Self::Other if file.is_built_by_rustc() => Self::Rust,
            kind => kind,
        }
    }

    fn by_path(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match name.trim_end_matches(" (deleted)").trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" => Self::Python,
            "node" | "nodejs" => Self::Node,
            "java" => Self::Java,
            _ if is_installed(&path.to_string_lossy()) => Self::Packaged,
            _ => Self::Other,
        }
    }

    pub(crate) fn how_to_get_names(self) -> &'static str {
        match self {
            Self::Rust => {
                "Build it with `strip = false`, or give the unstripped file to `heaplens flame --binary`."
            }
            Self::Other => "Deploy it unstripped, or give the unstripped file to `heaplens flame --binary`.",
            _ => INSTALL_DEBUG_SYMBOLS,
        }
    }

    pub(crate) fn how_to_get_lines(self) -> &'static str {
        match self {
            Self::Rust => ADD_LINE_TABLES,
            Self::Other => "Compile it with -g.",
            _ => INSTALL_DEBUG_SYMBOLS,
        }
    }

    /// `None` where the user does not link the program.
    pub(crate) fn how_to_get_a_build_id(self) -> Option<&'static str> {
        match self {
            Self::Rust => Some("Build it with RUSTFLAGS=\"-C link-arg=-Wl,--build-id\"."),
            Self::Other => Some("Link it with `-Wl,--build-id`."),
            _ => None,
        }
    }
}

const INSTALL_DEBUG_SYMBOLS: &str = "Install its debug symbols (a -dbgsym package on Debian and Ubuntu, \
    `dnf debuginfo-install` on Fedora and RHEL), or set DEBUGINFOD_URLS and give /hprof to `heaplens flame`.";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpreters_and_packages_are_known_by_their_files() {
        for (path, kind) in [
            ("/usr/local/bin/python3.11", ProgramKind::Python),
            ("/usr/bin/node (deleted)", ProgramKind::Node),
            ("/opt/jdk/bin/java", ProgramKind::Java),
            ("/usr/lib/postgresql/15/bin/postgres", ProgramKind::Packaged),
            ("/app/node_exporter", ProgramKind::Other),
        ] {
            assert_eq!(ProgramKind::by_path(Path::new(path)), kind, "{path}");
        }
    }
}
