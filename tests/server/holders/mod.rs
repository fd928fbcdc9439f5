//! What `/holders` says of a real heap. It runs on each allocator whose heap can be scanned.

mod contents;
mod graphs;
mod report;
mod shop;
mod structures;
