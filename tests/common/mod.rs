//! What the integration tests share.
#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

#[cfg(feature = "cli")]
mod demo;
mod http;
mod process;

#[cfg(feature = "cli")]
pub use demo::Demo;
pub use http::{Answer, folded_total, get, post, request};
pub use process::{eventually, in_own_process, output_of, own_process};
