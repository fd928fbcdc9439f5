//! Decides whether the target can be profiled, for this crate and for heaplens.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(profiling)");
    if has_profiling_support() {
        println!("cargo::rustc-cfg=profiling");
        println!("cargo::metadata=profiling=1");
        // The agent is built from these sources.
        println!("cargo::metadata=directory={}", env::var("CARGO_MANIFEST_DIR").unwrap_or_default());
    }
}

/// heaplens' Cargo.toml brings in jemalloc for those of them that have glibc.
fn has_profiling_support() -> bool {
    let target = |key: &str| env::var(key).unwrap_or_default();
    target("CARGO_CFG_TARGET_OS") == "linux"
        && matches!(target("CARGO_CFG_TARGET_ENV").as_str(), "gnu" | "musl")
        && matches!(target("CARGO_CFG_TARGET_ARCH").as_str(), "x86_64" | "aarch64")
}
