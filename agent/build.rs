//! Links the two shared objects that `heaplens run` embeds: the agent alone, and with jemalloc.

use std::error::Error;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SOURCES: [&str; 8] = [
    "allocator.c",
    "alone.c",
    "channel.c",
    "exec.c",
    "lifecycle.c",
    "old_glibc.c",
    "statistics.c",
    "thread.c",
];
const ALONE: &str = "agent.so";
const WITH_JEMALLOC: &str = "agent-jemalloc.so";

/// glibc also has these under `__libc_`, where wrappers of malloc look for them.
const LIBC_FUNCTIONS: [&str; 7] = ["malloc", "calloc", "realloc", "free", "memalign", "valloc", "pvalloc"];
/// C++ needs no entry: the standard library's `operator new` calls `malloc` and `aligned_alloc`.
const OTHER_FUNCTIONS: [&str; 16] = [
    "aligned_alloc",
    "posix_memalign",
    "malloc_usable_size",
    "free_sized",
    "free_aligned_sized",
    "mallocx",
    "rallocx",
    "xallocx",
    "sallocx",
    "dallocx",
    "sdallocx",
    "nallocx",
    "mallctl",
    "mallctlbymib",
    "mallctlnametomib",
    "malloc_stats_print",
];

/// A toolchain that cannot link the agent costs only `heaplens run`, which then gives the reason.
/// Nobody reads the warnings of a packaged build, so `HEAPLENS_REQUIRE_AGENT=1` makes it an error.
pub fn build() {
    println!("cargo::rerun-if-changed=agent");
    println!("cargo::rerun-if-env-changed=HEAPLENS_REQUIRE_AGENT");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for name in [ALONE, WITH_JEMALLOC] {
        fs::write(out.join(name), []).expect("OUT_DIR is writable");
    }
    if let Err(failure) = link_both(&out) {
        let failure = failure.to_string().replace('\n', " ");
        let is_required = env::var_os("HEAPLENS_REQUIRE_AGENT").is_some_and(|value| value == "1");
        let level = if is_required { "error" } else { "warning" };
        println!("cargo::{level}=`heaplens run` would not work, as its agent was not built: {failure}");
        println!("cargo::rustc-env=HEAPLENS_AGENT_FAILURE={failure}");
    }
}

fn link_both(out: &Path) -> Result<()> {
    let mut build = cc::Build::new();
    build.opt_level(2).debug(false).pic(true).std("gnu11").flag("-fvisibility=hidden");
    build.files(SOURCES.map(|name| Path::new("agent").join(name)));
    let objects = build.try_compile_intermediates().map_err(|cause| toolchain_failure("compile", cause))?;

    let link = |name: &str, jemalloc: &[String]| -> Result<()> {
        let draft = out.join("draft.so");
        let mut command = build.try_get_compiler()?.to_command();
        // The agent must take libm from the program's glibc, not from the one that Nix built it with.
        command.env("NIX_DONT_SET_RPATH", "1");
        // A private unwinder shares no lock with the program's, which allocates while it holds its own.
        command.args(["-shared", "-static-libgcc", "-s", "-Wl,-z,now", "-Wl,-z,noexecstack"]);
        // A missing symbol would otherwise show only when a program loads the agent.
        command.arg("-Wl,-z,defs");
        command.args(["-Wl,--version-script=agent/exports.map", "-o"]).arg(&draft);
        let linked = command.args(&objects).args(jemalloc).args(["-pthread", "-ldl", "-lm"]).output()?;
        if !linked.status.success() {
            return Err(toolchain_failure("link", String::from_utf8_lossy(&linked.stderr).trim()).into());
        }
        Ok(fs::rename(draft, out.join(name))?)
    };
    link(ALONE, &[])?;
    link(WITH_JEMALLOC, &jemalloc_arguments()?)
}

fn toolchain_failure(step: &str, cause: impl Display) -> String {
    format!(
        "the C compiler could not {step} it ({cause}). Build heaplens again with CC set to a gcc or clang \
         that has glibc's headers and a static libgcc"
    )
}

fn jemalloc_arguments() -> Result<Vec<String>> {
    let root = env::var("DEP_JEMALLOC_ROOT").map_err(
        |_| "it needs the jemalloc that Cargo builds. Build heaplens again without JEMALLOC_OVERRIDE",
    )?;
    let archive = format!("{root}/lib/libjemalloc_pic.a");
    let mut arguments = vec!["-Wl,--whole-archive".to_owned(), archive, "-Wl,--no-whole-archive".to_owned()];
    if fs::read_to_string(format!("{root}/include/jemalloc/jemalloc.h"))?.contains("_rjem_malloc") {
        let alias = |prefix: &str, name: &str| format!("-Wl,--defsym={prefix}{name}=_rjem_{name}");
        arguments.extend(LIBC_FUNCTIONS.iter().chain(&OTHER_FUNCTIONS).map(|name| alias("", name)));
        arguments.extend(LIBC_FUNCTIONS.iter().map(|name| alias("__libc_", name)));
    }
    Ok(arguments)
}
