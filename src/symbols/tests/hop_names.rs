//! Variables and type arguments are named in a running program, however it was built.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use super::BuildDir;
use crate::profile::ProcessAddress;
use crate::symbols::lookup_budget::LookupBudget;
use crate::symbols::{HopNames, ProcessFiles};

struct Names {
    statics: Vec<Option<String>>,
    thread_locals: Vec<Option<String>>,
    /// At the first bytes of `keep`.
    frames: Vec<Vec<String>>,
}

fn names_with(flags: &str, max_bytes: Option<u64>) -> Names {
    let build_dir = BuildDir::with(&[("shop.rs", include_str!("programs/hops.rs"))]);
    build_dir.run(&format!("rustc --edition 2024 {flags} shop.rs"));
    let mut shop =
        Command::new(build_dir.path("shop")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(shop.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let [zeroed, filled, keep] = Vec::from_iter(line.split(' ').map(|word| word.parse().unwrap()))[..] else {
        panic!("{line}")
    };
    let proc_dir = Path::new("/proc").join(shop.id().to_string());
    let hop_names = HopNames {
        files: ProcessFiles::new(&proc_dir),
        mappings: crate::format::maps::read(&std::fs::read_to_string(proc_dir.join("maps")).unwrap()),
        new_budget: &|| LookupBudget::new(max_bytes),
    };
    let names = Names {
        statics: hop_names.statics(&[zeroed, 8, filled, zeroed, keep, u64::MAX].map(ProcessAddress)),
        thread_locals: hop_names.thread_locals(&Vec::from_iter((0..256).step_by(8))),
        frames: hop_names.generic_names(&Vec::from_iter((keep..keep + 64).map(ProcessAddress)), None),
    };
    assert!(shop.wait().unwrap().success());
    names
}

#[test]
fn variables_and_type_arguments_are_named_in_every_kind_of_build() {
    for flags in [
        "-Cdebuginfo=line-tables-only",
        "-O -Cdebuginfo=line-tables-only -Crelocation-model=static",
        "-O -Cdebuginfo=limited -Csymbol-mangling-version=v0",
        "-Cdebuginfo=full -Csplit-debuginfo=unpacked",
    ] {
        let Names { statics, thread_locals, frames } = names_with(flags, None);
        let (zeroed, filled) = (Some("shop::ZEROED"), Some("shop::FILLED"));
        let statics = Vec::from_iter(statics.iter().map(Option::as_deref));
        assert_eq!(statics, [zeroed, None, filled, zeroed, None, None], "{flags}");
        assert!(thread_locals.contains(&Some("shop::CARTS".to_owned())), "{flags}: {thread_locals:?}");
        assert_eq!(frames[0].last().unwrap(), "keep<shop::App>", "{flags}");
        let inlined = ["wrap<(shop::App, u8)>", "keep<shop::App>"].map(String::from);
        assert!(frames.iter().any(|frames| frames.ends_with(&inlined)), "{flags}: {frames:?}");
    }
}

#[test]
fn without_dwarf_or_memory_there_are_symbols_and_without_those_no_names() {
    for (flags, max_bytes) in [("-Cstrip=debuginfo", None), ("-g", Some(1 << 20))] {
        let Names { statics, frames, .. } = names_with(flags, max_bytes);
        assert_eq!(
            (statics[0].as_deref(), &*frames[0]),
            (Some("shop::ZEROED"), &["shop::keep".to_owned()][..])
        );
    }
    let Names { statics, thread_locals, frames } = names_with("-Cstrip=symbols", None);
    assert!(statics.iter().chain(&thread_locals).all(Option::is_none) && frames[0].is_empty());
}
