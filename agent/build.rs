//! Links the two shared objects that the command embeds: the agent alone, and with jemalloc.

use std::error::Error;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SOURCES: [&str; 10] = [
    "allocator",
    "channel",
    "exec",
    "hooks",
    "lifecycle",
    "modules",
    "old_glibc",
    "operators",
    "redirect",
    "sandbox",
];
const ALONE: &str = "agent.so";
const WITH_JEMALLOC: &str = "agent-jemalloc.so";

/// sandbox.c stands between the agent and these.
const SYSTEM_CALLS: [&str; 11] = [
    "getpid",
    "getppid",
    "madvise",
    "mmap",
    "mprotect",
    "mremap",
    "munmap",
    "prctl",
    "sched_yield",
    "sigaction",
    "syscall",
];
const C_FUNCTIONS: [&str; 8] =
    ["free", "malloc", "calloc", "realloc", "memalign", "aligned_alloc", "posix_memalign", "valloc"];
const HOOKED_IN_JEMALLOC: [&str; 5] = ["mallocx", "rallocx", "xallocx", "dallocx", "sdallocx"];
const OTHERS_IN_JEMALLOC: [&str; 7] = [
    "malloc_usable_size",
    "sallocx",
    "nallocx",
    "mallctl",
    "mallctlbymib",
    "mallctlnametomib",
    "malloc_stats_print",
];

/// A toolchain that cannot link the agent costs only `run` and `attach`, which then give the reason.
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
        println!(
            "cargo::{level}=`heaplens run` and `attach` would not work, as their agent was not built: {failure}"
        );
        println!("cargo::rustc-env=HEAPLENS_AGENT_FAILURE={failure}");
    }
}

fn link_both(out: &Path) -> Result<()> {
    let recorder = build_recorder(&out.join("recorder"))?;
    let mut build = cc::Build::new();
    build.opt_level(2).debug(false).pic(true).std("gnu11").flag("-fvisibility=hidden");
    // The agent defines malloc and some of libm, so the compiler must not call them for it.
    build.flag("-fno-builtin-malloc").flag("-fno-builtin-free").flag("-U_FORTIFY_SOURCE");
    build.files(SOURCES.map(|name| Path::new("agent").join(name).with_extension("c")));
    let objects = build.try_compile_intermediates().map_err(|cause| toolchain_failure("compile", cause))?;
    let linker = |output: &Path| -> Result<Command> {
        let mut command = build.try_get_compiler()?.to_command();
        // The agent must use the program's glibc, not the one that Nix built it with.
        command.env("NIX_DONT_SET_RPATH", "1").args(["-shared", "-nodefaultlibs", "-o"]).arg(output);
        Ok(command)
    };
    // Linked with a real libc, the agent would ask for that one's versions.
    let libc = out.join("empty-libc.so");
    run(linker(&libc)?.args(["-Wl,-soname,libc.so.6", "-x", "c", "/dev/null"]))
        .map_err(|cause| toolchain_failure("link", cause))?;

    for (name, jemalloc) in [(ALONE, Vec::new()), (WITH_JEMALLOC, jemalloc_arguments()?)] {
        let draft = out.join("draft.so");
        let mut command = linker(&draft)?;
        command.args(["-s", "-Wl,-z,now,-z,noexecstack,-z,nodelete,--gc-sections,--eh-frame-hdr"]);
        command.args(["-Wl,--version-script=agent/exports.map", "-Wl,--exclude-libs,librecorder.a"]);
        command.args(SYSTEM_CALLS.map(|name| format!("-Wl,--wrap={name}")));
        command.args(&objects).arg(&recorder).args(jemalloc).args(["-lgcc", "-Wl,--no-as-needed"]).arg(&libc);
        run(&mut command).map_err(|cause| toolchain_failure("link", cause))?;
        let mut object = fs::read(&draft)?;
        weaken_imports(&mut object).ok_or("the linker made no 64-bit shared object of it")?;
        fs::write(out.join(name), object)?;
    }
    Ok(())
}

/// Cargo cannot hand one package's static library to another, so a second Cargo builds it. It is optimised in
/// every profile, since it runs inside other people's `malloc`.
fn build_recorder(directory: &Path) -> Result<PathBuf> {
    let source = env::var("DEP_HEAPLENS_RECORDER_DIRECTORY")?;
    println!("cargo::rerun-if-changed={source}/src");
    fs::create_dir_all(directory)?;
    let manifest = format!(
        "[workspace]\n\
         [package]\nname = \"recorder\"\nedition = \"2024\"\n\
         [lib]\npath = \"lib.rs\"\ncrate-type = [\"staticlib\"]\n\
         [dependencies]\nheaplens-recorder = {{ path = {source:?}, features = [\"agent\"] }}\n\
         [profile.release]\nlto = true\ncodegen-units = 1\npanic = \"abort\"\n"
    );
    for (name, content) in [("Cargo.toml", &*manifest), ("lib.rs", "extern crate heaplens_recorder;\n")] {
        if fs::read(directory.join(name)).ok().is_none_or(|old| old != content.as_bytes()) {
            fs::write(directory.join(name), content)?;
        }
    }
    // Where there is one, it keeps the versions that have been fetched and tested.
    let _ = fs::read("Cargo.lock").and_then(|lock| fs::write(directory.join("Cargo.lock"), lock));

    let target = env::var("TARGET")?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--quiet", "--offline", "--release", "--target", &target, "--manifest-path"]);
    cargo.arg(directory.join("Cargo.toml")).arg("--target-dir").arg(directory.join("target"));
    // The agent is for other programs, so it takes over nothing that was meant for this one.
    let is_inherited = |name: &str| name.starts_with("CARGO_PROFILE_") || name == "RUSTC_WORKSPACE_WRAPPER";
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)) {
        cargo.env_remove(name);
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-unwind-tables=yes");
    // A directory that the first Cargo has locked would be waited for without end.
    cargo.env("CARGO_BUILD_BUILD_DIR", directory.join("target"));
    run(&mut cargo)
        .map_err(|cause| format!("Cargo could not build the recorder for it, offline ({cause})"))?;
    Ok(directory.join("target").join(target).join("release/librecorder.a"))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
}

/// Rust's panic handler and jemalloc's own profiler import functions that the agent never calls, and that the
/// program may lack. The loader passes over a weak import that it cannot find.
fn weaken_imports(object: &mut [u8]) -> Option<()> {
    const DYNAMIC_SYMBOLS: usize = 11;
    const WEAK: u8 = 2 << 4;
    let number = |at: usize, bytes: usize| {
        Some(object.get(at..at + bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    let first_section = number(0x28, 8)?;
    let mut sections = (0..number(0x3c, 2)?).map(|index| first_section + 64 * index);
    let table = sections.find(|section| number(section + 4, 4) == Some(DYNAMIC_SYMBOLS))?;
    let (start, size) = (number(table + 24, 8)?, number(table + 32, 8)?);
    for symbol in object.get_mut(start..start + size)?.chunks_exact_mut(24).skip(1) {
        if symbol[6..8] == [0, 0] {
            symbol[4] = WEAK | symbol[4] & 0xf;
        }
    }
    Some(())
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
    // Without its prefix, jemalloc's functions have the names of the hooks. `run` then keeps glibc's malloc.
    if !fs::read_to_string(format!("{root}/include/jemalloc/jemalloc.h"))?.contains("_rjem_malloc") {
        return Ok(Vec::new());
    }
    let archive = format!("{root}/lib/libjemalloc_pic.a");
    let mut arguments = vec!["-Wl,--whole-archive".to_owned(), archive, "-Wl,--no-whole-archive".to_owned()];
    let bundled = C_FUNCTIONS.iter().chain(&HOOKED_IN_JEMALLOC).chain(&OTHERS_IN_JEMALLOC);
    arguments.extend(bundled.map(|name| format!("-Wl,--defsym=heaplens_bundled_{name}=_rjem_{name}")));
    arguments.extend(HOOKED_IN_JEMALLOC.map(|name| format!("-Wl,--defsym={name}=heaplens_hook_{name}")));
    arguments.extend(OTHERS_IN_JEMALLOC.map(|name| format!("-Wl,--defsym={name}=_rjem_{name}")));
    Ok(arguments)
}
