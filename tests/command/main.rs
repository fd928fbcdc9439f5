//! The viewing commands, run as a user runs them.
#![cfg(jemalloc)]

mod blame;
#[path = "../common/mod.rs"]
mod common;
mod desk;
mod diff;
mod doctor;
mod holders;
mod inputs;
mod jemalloc_pprof;
mod layouts;
mod output;
mod peers;
mod program;
mod refusals;
mod samples;
mod service;
mod symbols;
mod top;
mod track;
