//! Code that is not where the maps say, or no longer there.

use crate::support::*;

#[test]
fn moved_code_is_named_in_the_profile_at_exit() {
    // The code's address then differs from its offset in the file, as it does under lld.
    let (_, folded) = record(&[&build("moved.c", &["-Wl,--section-start=.text=0x450000"])]);
    assert_eq!(mib_of(&folded, "fill_table"), 64.0, "{folded}");
}

#[test]
fn a_library_that_was_seen_and_then_unloaded_gives_its_blocks_to_no_other() {
    // The loader asks for the address that a library was linked at, so both get the same place.
    let plugin = |name| build("plugins.c", &[name, "-shared", "-fPIC", "-Wl,-Ttext-segment=0x10000000"]);
    let program = [build("plugins.c", &[]), plugin("-DNAME=leaky_import"), plugin("-DNAME=small_export")];
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("exit.folded");
    let mut running = Running::start(&mut run_with(&["-o", file.to_str().unwrap()], &program));
    assert_eq!(mib_of(&running.folded(), "leaky_import"), 32.0);
    let (_, said) = running.finish();
    let folded = std::fs::read_to_string(file).unwrap();
    assert_eq!(mib_where(&folded, |stack| stack.contains(";use;0x1000")), 64.0, "{folded}");
    assert!(said.contains("A library was unloaded"), "{said}");
}
