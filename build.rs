//! Tells the code whether the target has profiling support and jemalloc, and builds the agent for the command.

#[cfg(feature = "cli")]
#[path = "agent/build.rs"]
mod agent;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(profiling, jemalloc)");
    // recorder/build.rs decides.
    if std::env::var_os("DEP_HEAPLENS_RECORDER_PROFILING").is_some() {
        println!("cargo::rustc-cfg=profiling");
        // Cargo.toml brings it in for these.
        if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "gnu") {
            println!("cargo::rustc-cfg=jemalloc");
            #[cfg(feature = "cli")]
            agent::build();
        }
    }
}
