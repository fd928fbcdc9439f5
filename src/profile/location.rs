//! The places in code that stacks are made of.

use std::sync::Arc;

use super::ProcessAddress;

/// One instruction, and the functions that it belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// Inside the instruction: for a caller, the return address minus one. Zero when unknown.
    pub(crate) address: ProcessAddress,
    /// An index into [`Profile::mappings`].
    pub(crate) mapping: Option<usize>,
    /// Innermost first; all but the last were inlined. Empty when the address has no name.
    pub(crate) frames: Arc<[Frame]>,
}

/// A line of a function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub(crate) function: Arc<str>,
    /// Empty when unknown.
    pub(crate) file: Arc<str>,
    /// Zero when unknown.
    pub(crate) line: u32,
}

/// An index into [`Profile::locations`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LocationId(pub(crate) u32);

impl Location {
    /// A frame that stands for no code, such as a remainder or a group's heading.
    pub(crate) fn named(name: &str) -> Self {
        Self { frames: Arc::new([Frame::named(name)]), ..Self::default() }
    }
}

impl Frame {
    pub(crate) fn named(function: &str) -> Self {
        Self { function: function.into(), ..Self::default() }
    }

    /// `0x1a2b`, `module+0x1a2b` or `[a remainder]`.
    pub(crate) fn is_unnamed(&self) -> bool {
        let name = &*self.function;
        name.is_empty() || name.starts_with("0x") || name.contains("+0x") || name.starts_with('[')
    }

    /// `cart::{async_fn#0}` may be any async function in cart.rs, and `cart::insert` a method of any type there:
    /// line tables keep no more of an inlined function's name, and the rest was made from its file's.
    pub(crate) fn may_share_its_name(&self) -> bool {
        let module =
            self.file.strip_suffix(".rs").and_then(|path| path.rsplit_once("src/")).map(|(_, module)| module);
        let is_from_file = |module: &str| match self.function.rsplit_once("::") {
            Some((scope, _)) => scope.split("::").eq(module.split('/').filter(|part| *part != "mod")),
            None => matches!(module, "lib" | "main"),
        };
        let number = self.function.rsplit_once('#').map(|(_, number)| number);
        number.is_some_and(|number| number.ends_with('}') && !number.contains(':'))
            || module.is_some_and(is_from_file)
    }

    /// The file, where that is needed to tell the function from others of its name: a name without a scope may
    /// be a static function's, or one that line tables have cut short.
    pub(crate) fn own_file(&self) -> &str {
        if self.function.contains("::") { "" } else { &self.file }
    }

    /// `file:line`, as far as they are known.
    pub(crate) fn source(&self) -> Option<String> {
        match (&*self.file, self.line) {
            ("", _) => None,
            (file, 0) => Some(file.to_owned()),
            (file, line) => Some(format!("{file}:{line}")),
        }
    }
}

impl LocationId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}
