//! The command beside jeprof and flamegraph.pl.

fn main() {}
