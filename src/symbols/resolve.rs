//! Resolves a batch of addresses in one module. Nothing that it loads outlives the call.

use std::sync::Arc;

use addr2line::Loader;
use hashbrown::HashSet;

use super::{ModuleFiles, names};
use crate::error::Result;
use crate::profile::Frame;

/// Lets every frame share one copy of its function's and its file's name.
#[derive(Default)]
pub(super) struct Strings(HashSet<Arc<str>>);

impl Strings {
    fn share(&mut self, text: &str) -> Arc<str> {
        self.0.get_or_insert_with(text, |text| text.into()).clone()
    }
}

/// The frames at each of the sorted `addresses`, innermost first; none where no symbol's range holds it.
pub(super) fn resolve(
    files: &ModuleFiles,
    addresses: &[u64],
    use_dwarf: bool,
    strings: &mut Strings,
) -> Result<Vec<Arc<[Frame]>>> {
    let symbols = files.symbol_table().function_names(addresses)?;
    let supplement = files.supplement.as_ref().map(|file| &file.path);
    let dwarf = files
        .dwarf()
        .filter(|_| use_dwarf)
        .and_then(|file| Loader::new_with_sup(&file.path, supplement).ok());
    let frames_at = |(&address, symbol): (&u64, Option<String>)| {
        let mut frames =
            dwarf.as_ref().and_then(|dwarf| dwarf_frames(dwarf, address, strings)).unwrap_or_default();
        // The symbol table has the outermost function's whole name, which DWARF may not.
        match (symbol.map(|symbol| strings.share(&names::demangle(&symbol))), frames.last_mut()) {
            (Some(function), Some(outermost)) => outermost.function = function,
            (Some(function), None) => frames.push(Frame { function, file: strings.share(""), line: 0 }),
            // DWARF keeps entries, at small addresses, for functions that the linker dropped.
            (None, _) if files.symbol_table().has_symbol_table => frames.clear(),
            (None, _) => {}
        }
        frames.retain(|frame| !frame.function.is_empty());
        frames.into()
    };
    Ok(addresses.iter().zip(symbols).map(frames_at).collect())
}

fn dwarf_frames(dwarf: &Loader, address: u64, strings: &mut Strings) -> Option<Vec<Frame>> {
    let mut found = dwarf.find_frames(address).ok()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next().ok()? {
        let (file, line) =
            frame.location.map_or(("", 0), |at| (at.file.unwrap_or_default(), at.line.unwrap_or(0)));
        let name = frame.function.as_ref().and_then(|function| function.raw_name().ok()).unwrap_or_default();
        let function = match &*name {
            "" => String::new(),
            name if names::is_mangled(name) => names::demangle(name),
            name => names::qualify(name, file),
        };
        frames.push(Frame { function: strings.share(&function), file: strings.share(file), line });
    }
    Some(frames)
}
