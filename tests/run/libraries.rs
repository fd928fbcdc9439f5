//! Code that is not where the maps say, or no longer there.

use crate::support::*;

#[test]
fn moved_code_is_named_in_the_profile_at_exit() {
    // The code's address then differs from its offset in the file, as it does under lld.
    let (_, folded) = record(&[&build("moved.c", &["-Wl,--section-start=.text=0x450000"])]);
    assert_eq!(mib_of(&folded, "fill_table"), 64.0, "{folded}");
}

#[test]
fn a_library_that_was_unloaded_keeps_its_blocks() {
    // The loader asks for the address that a library was linked at, so both get the same place.
    let plugin = |name| build("plugins.c", &[name, "-shared", "-fPIC", "-Wl,-Ttext-segment=0x10000000"]);
    let program = [build("plugins.c", &[]), plugin("-DNAME=leaky_import"), plugin("-DNAME=small_export")];
    let (_, folded) = record(&program.each_ref().map(String::as_str));
    assert_eq!([mib_of(&folded, "leaky_import"), mib_of(&folded, "small_export")], [32.0; 2], "{folded}");
}
