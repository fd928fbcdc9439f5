//! Finds a program's own entry function, which tells its crate and sources from its dependencies'.

use gimli::Reader as _;
use memchr::memmem;

use super::elf::Machine;
use super::lookup_budget::LookupBudget;
use super::resolve::{self, StringPool};
use super::symbol_table::{Symbol, SymbolTable};
use super::{ModuleFiles, names};
use crate::profile::{Frame, LinkAddress};

/// The lookups here are of a few addresses, and may run in a host that is short of memory.
const BUDGET_BYTES: u64 = 12 << 20;
const MAX_CANDIDATES: usize = 4096;
/// With LTO, the runtime's start is inlined into `main`.
const MAX_CODE_BYTES: u64 = 16 << 10;

impl ModuleFiles {
    /// Rust's `CRATE::main`, or else C's `main`, with its file if there is DWARF. `None` for a library or a
    /// stripped program. It reads the whole symbol table, so the answer is worth keeping.
    pub(super) fn main_frame(&self) -> Option<Frame> {
        let read = |file: &_| {
            SymbolTable::all_of(file, &LookupBudget::new(Some(BUDGET_BYTES))).iter().flat_map(mains).collect()
        };
        let symbols: Vec<(Symbol, String)> = self.symbol_table().read(read).ok()?;
        let c_main = symbols.iter().find(|(_, name)| name == "main")?.0;
        let c_frame = self.outermost_frame(c_main.address, "main");
        // The `main` that rustc generates has no source file. One that has is the program's own.
        if !c_frame.file.is_empty() {
            return Some(c_frame);
        }
        let rust = symbols.iter().filter_map(|(symbol, name)| {
            let (krate, rest) = name.split_once("::main")?;
            let is_crate = krate.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            // If `main` itself was inlined away, its closure or async block may be left.
            (is_crate && (rest.is_empty() || rest.starts_with("::{"))).then_some((
                symbol.address,
                krate,
                rest,
            ))
        });
        // A dependency may have a `main` too. The generated `main` passes the program's own to the runtime.
        // Failing that, the program's crate is the first that the linker is given.
        let code = self.code_of(c_main).unwrap_or_default();
        let is_handed_on = |address| loads_address(self.binary.machine, &code, c_main.address, address);
        match rust.min_by_key(|&(address, _, rest)| (!is_handed_on(address), !rest.is_empty(), address)) {
            Some((address, krate, _)) => Some(self.outermost_frame(address, &format!("{krate}::main"))),
            None => Some(c_frame),
        }
    }

    fn code_of(&self, function: Symbol) -> Option<Vec<u8>> {
        let offset = self.binary.offset_of(function.address).filter(|_| self.binary.has_code)?;
        self.binary.read(|file| file.read_small((offset.0, function.size.min(MAX_CODE_BYTES)))).ok()?
    }

    fn outermost_frame(&self, address: LinkAddress, name: &str) -> Frame {
        let budget = LookupBudget::new(Some(BUDGET_BYTES));
        let frames =
            resolve::resolve(self, &[address], &budget, &mut StringPool::default()).unwrap_or_default();
        let frame = frames.first().and_then(|frames| frames.last()).cloned().unwrap_or_default();
        Frame { function: name.into(), ..frame }
    }
}

/// Whether `code`, which lies at `start`, has an instruction that puts `target` into a register.
fn loads_address(
    machine: Option<Machine>,
    code: &[u8],
    LinkAddress(start): LinkAddress,
    LinkAddress(target): LinkAddress,
) -> bool {
    let mut words =
        code.windows(4).map(|word| u32::from_le_bytes([word[0], word[1], word[2], word[3]])).zip(0..);
    match machine {
        // Relative to the instruction's end, or absolute.
        Some(Machine::X86_64) => words.any(|(word, at)| {
            start.wrapping_add(at + 4).wrapping_add_signed((word as i32).into()) == target
                || u64::from(word) == target
        }),
        // The `add` that follows an `adrp` has the low twelve bits.
        Some(Machine::Aarch64) => words
            .step_by(4)
            .any(|(word, _)| word >> 22 == 0x244 && u64::from(word >> 10 & 0xfff) == target & 0xfff),
        None => false,
    }
}

/// The functions that may be a `main` or lie within one, demangled. Looking up each symbol's name would
/// jump about the strings, so those are searched first.
fn mains(table: &SymbolTable) -> Vec<(Symbol, String)> {
    /// How far into a mangled name its `main` may stand: the crate's name comes before.
    const MAX_PREFIX: usize = 128;
    let (mut reader, mut window, mut starts) = (table.names.reader(), Vec::new(), Vec::new());
    while !reader.is_empty() && starts.len() < MAX_CANDIDATES {
        window.drain(..window.len().saturating_sub(MAX_PREFIX));
        let (kept, base) = (window.len(), table.names.size() - reader.len() - window.len());
        window.resize(kept + reader.len().min(64 << 10), 0);
        if reader.read_slice(&mut window[kept..]).is_err() {
            break;
        }
        for at in memmem::find_iter(&window, "main") {
            // The linker may store `main` as the tail of a longer name.
            if window.get(at + 4).is_none_or(|&next| next == 0) {
                starts.push(base + at);
            }
            let before = &window[at.saturating_sub(MAX_PREFIX)..at];
            if let Some(end) = memchr::memrchr(0, before).filter(|_| before.ends_with(b"4")) {
                starts.push(base + at - before.len() + end + 1);
            }
        }
    }
    starts.sort_unstable();
    let mut symbols = Vec::new();
    let _ = table.for_each_function(|symbol| {
        if symbols.len() < MAX_CANDIDATES && starts.binary_search(&(symbol.name as usize)).is_ok() {
            symbols.push(symbol);
        }
    });
    let named = symbols.into_iter().filter_map(|symbol| Some((symbol, table.name(symbol.name).ok()?)));
    let is_c_or_rust = |name: &str| name == "main" || names::is_rust(name);
    named
        .filter(|(_, name)| is_c_or_rust(name))
        .map(|(symbol, name)| (symbol, names::demangle(&name)))
        .collect()
}
