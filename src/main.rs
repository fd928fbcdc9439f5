//! The `heaplens` command.

fn main() {}
