//! Tells the code whether the target has profiling support, and builds the agent for the command.

#[cfg(feature = "cli")]
#[path = "agent/build.rs"]
mod agent;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(profiling)");
    // recorder/build.rs decides.
    if std::env::var_os("DEP_HEAPLENS_RECORDER_PROFILING").is_some() {
        println!("cargo::rustc-cfg=profiling");
        #[cfg(feature = "cli")]
        agent::build();
    }
}
