//! The one rule for whose code a frame is.
//!
//! Evidence counts in this order. A frame in the C library or in an installed library is never the user's,
//! whatever its file says. Then a function of the program's own crate is. Then the source file decides,
//! and without one, the crate in the name. Code that nothing speaks against is the user's.

mod crates;
mod kind;
mod main_function;
mod mapped_files;
mod source_files;

use std::sync::Arc;

use hashbrown::HashSet;

pub(crate) use self::kind::Origin;
pub(crate) use self::mapped_files::is_installed;
pub(super) use self::mapped_files::library_name;
pub(crate) use self::source_files::{dependency_crate, end_of_path, short_path};
use super::{Frame, Mapping, Profile, Program, Rust, name_parts};

/// What a whole profile tells about each of its frames.
pub(crate) struct Origins<'a> {
    program: Arc<Program>,
    /// For each mapping: the highest origin that code in it can have.
    modules: Vec<Origin>,
    /// The directories that hold Rust's `library/`.
    toolchains: Vec<&'a str>,
}

impl<'a> Origins<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let frames = profile.locations.iter().flat_map(|location| location.frames.iter());
        let files: HashSet<&str> = frames.map(|frame| &*frame.file).filter(|it| !it.is_empty()).collect();
        let mut toolchains: Vec<&str> =
            files.iter().filter_map(|file| source_files::toolchain_of(file)).collect();
        toolchains.sort_unstable();
        toolchains.dedup();
        // No real program has more, and each is compared with every file.
        toolchains.truncate(16);
        Self {
            program: profile.known_program(),
            modules: mapped_files::classify_all(&profile.mappings),
            toolchains,
        }
    }

    /// `mapping` is that of the frame's location.
    pub(crate) fn of(&self, frame: &Frame, mapping: Option<usize>) -> Origin {
        if frame.is_unnamed() {
            return Origin::Unnamed;
        }
        self.of_module(mapping).unwrap_or(Origin::Application).min(self.of_code(frame))
    }

    /// The origin of the file that a frame without a symbol lies in. Folded stacks give the file only in the
    /// frame's text.
    pub(super) fn of_address(&self, frame: &Frame, mapping: Option<usize>) -> Origin {
        let spelled = || {
            let (file, _) = frame.function.split_once("+0x")?;
            Some(mapped_files::classify(&Mapping { path: file.to_owned(), ..Mapping::default() }, None))
        };
        let bare = if frame.function.starts_with("0x") { Origin::Dependency } else { Origin::Unnamed };
        spelled().map_or(bare, |spelled| self.of_module(mapping).unwrap_or(spelled))
    }

    pub(super) fn of_module(&self, mapping: Option<usize>) -> Option<Origin> {
        self.modules.get(mapping?).copied()
    }

    fn of_code(&self, frame: &Frame) -> Origin {
        if frame.file.is_empty() {
            return self.of_name(&frame.function);
        }
        let by_file = source_files::classify(
            frame,
            self.program.main.as_ref().map_or("", |main| &main.file),
            &self.toolchains,
        );
        // A macro may expand in the user's function with the macro's own file and line. But the name of
        // an inlined function may have been made from its path, and then proves nothing.
        let name_crate = name_parts::crate_of(name_parts::split_impl(&frame.function).0);
        let is_own_crate = !frame.function.starts_with('<')
            && name_crate.is_some()
            && name_crate == self.program.own_crate();
        if is_own_crate && dependency_crate(&frame.file).as_deref() != name_crate {
            Origin::Application
        } else if matches!(name_crate, Some("heaplens" | "heaplens_recorder"))
            && self.program.own_crate().is_some_and(|own| own != "heaplens")
        {
            by_file.min(Origin::Dependency)
        } else {
            by_file
        }
    }

    /// `<Type as Trait>::method` belongs to whichever of the two is nearer the application.
    fn of_name(&self, function: &str) -> Origin {
        let of_path = |path: &str| name_parts::crate_of(path).map(|name| self.of_crate(name));
        let is_primitive =
            |subject: &str| subject.split_once(">::").is_some_and(|(name, _)| !name.contains("::"));
        match name_parts::split_impl(function) {
            (subject, Some(implemented)) => {
                of_path(subject).max(of_path(implemented)).unwrap_or(Origin::Standard)
            }
            // A method of a primitive type, such as `<[u8]>::to_vec`.
            (subject, None) if function.starts_with('<') && is_primitive(subject) => Origin::Standard,
            (subject, None) => of_path(subject).unwrap_or_else(|| self.of_plain_name(function)),
        }
    }

    fn of_crate(&self, name: &str) -> Origin {
        if Some(name) == self.program.own_crate()
            || self.program.rust == Rust::None && crates::is_ordinary_word(name)
        {
            Origin::Application
        } else if crates::is_standard(name) {
            Origin::Standard
        } else if self.program.dependencies.contains(name) || crates::is_well_known(name) {
            Origin::Dependency
        } else {
            Origin::Application
        }
    }

    fn of_plain_name(&self, function: &str) -> Origin {
        // rustc writes the C `main` of a Rust program.
        if crates::is_in_libc(function)
            || crates::is_in_standard_package(function)
            || self.program.rust == Rust::Main && function == "main"
        {
            Origin::Standard
        } else if self.program.rust == Rust::Main {
            Origin::Dependency
        } else {
            Origin::Application
        }
    }
}

#[cfg(test)]
mod tests;
