//! Finds a program's `main` and its language in its stacks, where its file has not given them.

use std::sync::Arc;

use super::crates;
use crate::profile::{Frame, Profile, Program, Rust};

impl Program {
    pub(super) fn own_crate(&self) -> Option<&str> {
        crate_of_main(&self.main.as_ref()?.function).filter(|_| self.rust == Rust::Main)
    }
}

impl Profile {
    /// The program, completed from the stacks. A profile made from some of the stacks keeps this, so that its
    /// frames are classified the same way.
    pub(crate) fn known_program(&self) -> Arc<Program> {
        let frames = || self.locations.iter().flat_map(|location| location.frames.iter());
        let rust_of = |frame: &Frame| match &*frame.function {
            name if name.starts_with("std::rt::") => Rust::Main,
            name if frame.file.ends_with(".rs") || crates::is_rust(name) => Rust::Part,
            _ => Rust::None,
        };
        if self.program.main.is_some() && self.program.rust == Rust::Main {
            return self.program.clone();
        }
        let mut rust = frames().map(rust_of).fold(self.program.rust, Rust::max);
        // A C++ namespace may have a `main` too.
        let is_crates_main = |frame: &&Frame| rust > Rust::None && crate_of_main(&frame.function).is_some();
        let main = (self.program.main.as_ref())
            .or_else(|| frames().find(is_crates_main))
            .or_else(|| frames().find(|frame| &*frame.function == "main" && !frame.file.is_empty()));
        if main.is_some_and(|main| is_crates_main(&main)) {
            rust = Rust::Main;
        }
        Arc::new(Program { main: main.cloned(), rust, ..Program::clone(&self.program) })
    }
}

/// `shop` of `shop::main`, and of the closures in it.
fn crate_of_main(function: &str) -> Option<&str> {
    let (name, rest) = function.split_once("::")?;
    let is_main = rest == "main" || rest.starts_with("main::{");
    (is_main && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')).then_some(name)
}
