//! Tells the code whether the target has profiling support, and builds the agent for the command.

#[cfg(feature = "cli")]
#[path = "agent/build.rs"]
mod agent;

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(profiling)");
    if has_profiling_support() {
        println!("cargo::rustc-cfg=profiling");
        #[cfg(feature = "cli")]
        agent::build();
    }
}

/// The platforms for which Cargo.toml brings in jemalloc.
fn has_profiling_support() -> bool {
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    target("OS") == "linux"
        && target("ENV") == "gnu"
        && matches!(target("ARCH").as_str(), "x86_64" | "aarch64")
}
