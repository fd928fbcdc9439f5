//! Libraries that are unloaded, replaced or moved lend their names to no other code.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{folded_total, get, in_own_process, output_of, post};
use crate::{blocks, folded, server};

const MIB: i64 = 1 << 20;
/// The loader asks for the address that a library was linked at. No other thread's memory is near it.
const PLACE: &str = "-Wl,-Ttext-segment=0x10000000";
/// `entry` calls back through the function `NAME`. Each build is as long as the others.
const PLUGIN: &str = "#define _GNU_SOURCE
    #include <string.h>
    #include <sys/mman.h>
    __attribute__((noinline)) static int NAME(void (*f)(void)) { f(); return VERSION; }
    int entry(void (*f)(void)) { return NAME(f) + 1; }
    void move_code(void) {
        char *code = (char *)((size_t)NAME & ~4095ul), *copy = mmap(0, 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(memcpy(copy, code, 4096), 4096, PROT_READ | PROT_EXEC);
        mremap(copy, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, code);
    }";

struct Plugin(*mut c_void);

fn build(dir: &Path, function: &str, version: u8, flag: &str) -> PathBuf {
    let (source, library) = (dir.join("plugin.c"), dir.join(format!("{version}.so")));
    std::fs::write(&source, PLUGIN).unwrap();
    let defines = [format!("-DNAME={function}"), format!("-DVERSION={version}")];
    output_of(
        Command::new("cc")
            .args(defines)
            .args([flag, PLACE, "-shared", "-fPIC", "-o"])
            .args([&library, &source]),
    );
    library
}

impl Plugin {
    fn load(path: &Path) -> Self {
        let path = CString::new(path.to_str().unwrap()).unwrap();
        // SAFETY: the library has no constructor.
        Self(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) })
    }

    fn function(&self, name: &std::ffi::CStr) -> extern "C" fn(extern "C" fn()) {
        // SAFETY: each of the library's functions takes this argument or ignores it.
        unsafe { std::mem::transmute::<*mut c_void, Option<_>>(libc::dlsym(self.0, name.as_ptr())).unwrap() }
    }

    /// Leaks 32 MiB, from one line whichever plugin this is. Gives the plugin's address.
    #[inline(never)]
    fn leak(&self) -> usize {
        extern "C" fn leak_for_plugin() {
            blocks(1, 32 << 20).leak();
        }
        self.function(c"entry")(leak_for_plugin);
        self.function(c"entry") as usize
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // SAFETY: none of the library's code is running.
        unsafe { libc::dlclose(self.0) };
    }
}

/// The first plugin leaks 64 MiB and goes. The second leaks 32 MiB in its place, and stays.
fn one_after_the_other(first: &Path, between: impl FnOnce(), second: &Path) -> Plugin {
    let old = Plugin::load(first);
    let places = [old.leak(), old.leak()];
    between();
    drop(old);
    if first == second {
        // In place, so that even the inode stays.
        std::fs::copy(first.with_file_name("2.so"), first).unwrap();
    }
    let new = Plugin::load(second);
    assert_eq!(new.leak(), places[0], "the second plugin is not where the first was");
    new
}

fn mebibytes(stacks: &str, part: &str) -> i64 {
    folded_total(stacks, part) / MIB
}

#[test]
fn an_unloaded_library_keeps_its_blocks_and_its_names() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        let [a, b] =
            [("leaky_import", 1), ("small_export", 2)].map(|(name, nth)| build(dir.path(), name, nth, "-g"));
        post(server(), "/tracking/start").ok();
        let _loaded = one_after_the_other(&a, || {}, &b);
        for stacks in [folded(""), get(server(), "/tracking?format=folded").text()] {
            assert_eq!(
                [";leaky_import;", ";small_export;"].map(|name| mebibytes(&stacks, name)),
                [64, 32],
                "{stacks}"
            );
        }
        // A dump cannot tell the two apart, and says so.
        assert!(
            get(server(), "/hprof")
                .text()
                .lines()
                .any(|line| line.starts_with("# unloaded") && line.ends_with("1.so"))
        );
    });
}

fn replace_at_the_same_path(flag: &str, is_seen: bool) {
    let dir = tempfile::tempdir().unwrap();
    let [a, _] =
        [("leaky_import", 1), ("small_export", 2)].map(|(name, nth)| build(dir.path(), name, nth, flag));
    folded("");
    let look = || assert!(!is_seen || mebibytes(&folded(""), ";leaky_import;") == 64);
    let _loaded = one_after_the_other(&a, look, &a);
    let stacks = folded("");
    let old = if is_seen { ";leaky_import;" } else { ";1.so+0x" };
    assert_eq!([old, ";small_export;"].map(|name| mebibytes(&stacks, name)), [64, 32], "{stacks}");
    assert!(get(server(), "/flamegraph").text().contains("1.so was unloaded"));
}

#[test]
fn a_new_build_at_the_same_path_gets_none_of_the_old_ones_blocks() {
    in_own_process(&[], || replace_at_the_same_path("-Wl,--build-id", false));
}

#[test]
fn nor_does_one_without_a_build_id() {
    in_own_process(&[], || replace_at_the_same_path("-Wl,--build-id=none", false));
}

#[test]
fn names_that_were_known_outlast_their_file() {
    in_own_process(&[], || replace_at_the_same_path("-Wl,--build-id=none", true));
}

#[test]
fn a_library_whose_file_was_replaced_gets_no_names_from_the_new_one() {
    in_own_process(&[], || {
        let dir = tempfile::tempdir().unwrap();
        let [a, b] =
            [("leaky_import", 1), ("small_export", 2)].map(|(name, nth)| build(dir.path(), name, nth, "-g"));
        let plugin = Plugin::load(&a);
        std::fs::rename(b, &a).unwrap();
        plugin.leak();
        assert_eq!(mebibytes(&folded(""), ";1.so+0x"), 32);
        let svg = get(server(), "/flamegraph").text();
        assert!(svg.contains("was replaced after it was loaded") && !svg.contains("unloaded"));
    });
}

#[test]
fn code_that_was_moved_to_anonymous_pages_keeps_its_names() {
    in_own_process(&[], || {
        extern "C" fn unused() {}
        let dir = tempfile::tempdir().unwrap();
        // The code's address then differs from its offset in the file, as it does under lld.
        let plugin =
            Plugin::load(&build(dir.path(), "leaky_import", 1, "-Wl,--section-start=.text=0x10020000"));
        plugin.function(c"move_code")(unused);
        let page = format!("{:x}-", plugin.leak() & !4095);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(maps.lines().any(|line| line.starts_with(&page) && !line.contains('/')), "{maps}");
        assert_eq!(mebibytes(&folded(""), ";entry;leaky_import;"), 32);
    });
}
