//! The one rule for whose code a frame is.
//!
//! Evidence counts in this order. A frame in the C library or in an installed library is never the user's,
//! whatever its file says. Then a function of the program's own crate is. Then the source file decides,
//! and without one, the crate in the name. Code that nothing speaks against is the user's.

mod crates;
mod modules;
mod paths;

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashSet;

pub(crate) use self::modules::is_installed;
pub(super) use self::modules::library_name;
pub(crate) use self::paths::{dependency_crate, short_path};
use super::{Frame, Mapping, Profile, rust_name};

/// Ordered from the least to the most interesting place to look for a leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// An address without a name, or a frame that stands for no code.
    Unnamed,
    /// The language's standard library, and libc.
    Standard,
    Dependency,
    Application,
}

/// What the program's file says of its parts, and stacks may not show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Program {
    /// Its name gives the program's own crate, and its file the place of the program's sources.
    pub(crate) main: Option<Frame>,
    /// Crates that were built from a registry, a checkout or a vendor directory.
    pub(crate) dependencies: BTreeSet<String>,
}

/// What a whole profile tells about each of its frames.
pub(crate) struct Origins<'a> {
    /// For each mapping: the most that code in it can be.
    modules: Vec<Origin>,
    own_crate: Option<&'a str>,
    /// Empty when unknown.
    main_file: &'a str,
    dependencies: &'a BTreeSet<String>,
    /// The directories that hold Rust's `library/`.
    toolchains: Vec<&'a str>,
    is_rust: bool,
}

impl Profile {
    /// For a profile of some of these stacks, which may lack the one that shows `main`.
    pub(super) fn program_with_main(&self) -> Arc<Program> {
        if self.program.main.is_some() {
            return self.program.clone();
        }
        Arc::new(Program { main: self.main().cloned(), dependencies: self.program.dependencies.clone() })
    }

    fn main(&self) -> Option<&Frame> {
        let frames = || self.locations.iter().flat_map(|location| location.frames.iter());
        (self.program.main.as_ref())
            .or_else(|| frames().find(|frame| crate_of_main(&frame.function).is_some()))
            .or_else(|| frames().find(|frame| &*frame.function == "main" && !frame.file.is_empty()))
    }
}

impl<'a> Origins<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let frames = || profile.locations.iter().flat_map(|location| location.frames.iter());
        let main = profile.main();
        let files: HashSet<&str> = frames().map(|frame| &*frame.file).filter(|it| !it.is_empty()).collect();
        let mut toolchains: Vec<&str> = files.iter().filter_map(|file| paths::toolchain_of(file)).collect();
        toolchains.sort_unstable();
        toolchains.dedup();
        // More would be no real program's, and each is compared with every file.
        toolchains.truncate(16);
        let own_crate = main.and_then(|main| crate_of_main(&main.function));
        let is_rust_name = |name: &str| name.starts_with("std::rt::") || name.starts_with("core::ops::");
        Self {
            modules: modules::judge_all(&profile.mappings),
            own_crate,
            main_file: main.map_or("", |main| &main.file),
            dependencies: &profile.program.dependencies,
            is_rust: own_crate.is_some() || frames().any(|frame| is_rust_name(&frame.function)),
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

    /// Whose file a frame without a name lies in. Folded stacks say that only in the frame's text.
    pub(super) fn of_address(&self, frame: &Frame, mapping: Option<usize>) -> Origin {
        let spelled = || {
            let (file, _) = frame.function.split_once("+0x")?;
            Some(modules::judge(&Mapping { path: file.to_owned(), ..Mapping::default() }, None))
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
        let by_file = paths::judge(frame, self.main_file, &self.toolchains);
        // A macro may expand in the user's function with the macro's own file and line. But the name of
        // an inlined function may have been made from its path, and then proves nothing.
        let name_crate = rust_name::crate_of(rust_name::split_impl(&frame.function).0);
        let is_own_crate =
            !frame.function.starts_with('<') && name_crate.is_some() && name_crate == self.own_crate;
        if is_own_crate && dependency_crate(&frame.file).as_deref() != name_crate {
            Origin::Application
        } else if name_crate == Some("heaplens") && self.own_crate.is_some_and(|own| own != "heaplens") {
            by_file.min(Origin::Dependency)
        } else {
            by_file
        }
    }

    /// `<Type as Trait>::method` belongs to whichever of the two is nearer the application.
    fn of_name(&self, function: &str) -> Origin {
        let of_path = |path: &str| rust_name::crate_of(path).map(|name| self.of_crate(name));
        let is_primitive =
            |subject: &str| subject.split_once(">::").is_some_and(|(name, _)| !name.contains("::"));
        match rust_name::split_impl(function) {
            (subject, Some(implemented)) => {
                of_path(subject).max(of_path(implemented)).unwrap_or(Origin::Standard)
            }
            // A method of a primitive type, such as `<[u8]>::to_vec`.
            (subject, None) if function.starts_with('<') && is_primitive(subject) => Origin::Standard,
            (subject, None) => of_path(subject).unwrap_or_else(|| self.of_plain_name(function)),
        }
    }

    fn of_crate(&self, name: &str) -> Origin {
        if Some(name) == self.own_crate {
            Origin::Application
        } else if crates::is_standard(name) {
            Origin::Standard
        } else if self.dependencies.contains(name) || crates::is_well_known(name) {
            Origin::Dependency
        } else {
            Origin::Application
        }
    }

    fn of_plain_name(&self, function: &str) -> Origin {
        // rustc writes the C `main` of a Rust program.
        if crates::is_in_libc(function) || self.is_rust && function == "main" {
            Origin::Standard
        } else if self.is_rust {
            Origin::Dependency
        } else {
            Origin::Application
        }
    }
}

/// `shop` of `shop::main`, and of the closures in it.
fn crate_of_main(function: &str) -> Option<&str> {
    let (name, rest) = function.split_once("::")?;
    let is_main = rest == "main" || rest.starts_with("main::{");
    (is_main && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')).then_some(name)
}

#[cfg(test)]
mod tests;
