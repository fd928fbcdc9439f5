//! Stacks are whole, and their names are right.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::path::Path;
use std::process::Command;

use crate::common::{folded_total, get, output_of, own_process};
use crate::pprof::Profile;
use crate::{blocks, folded, server};

/// Builds a library whose `plugin_entry` calls back through `plugin_inner`, and loads it.
pub fn load_plugin(dir: &Path, name: &str, flags: &[&str]) -> extern "C" fn(extern "C" fn()) {
    let (source, library) = (dir.join("plugin.c"), dir.join(name));
    let code = "__attribute__((noinline)) static int plugin_inner(void (*f)(void)) { f(); return 1; }
                int plugin_entry(void (*f)(void)) { return plugin_inner(f) + 1; }";
    std::fs::write(&source, code).unwrap();
    output_of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).args(flags));
    let path = CString::new(library.to_str().unwrap()).unwrap();
    // SAFETY: the library has no constructor, and the function has this signature.
    unsafe {
        let entry = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"plugin_entry".as_ptr());
        std::mem::transmute::<*mut c_void, Option<extern "C" fn(extern "C" fn())>>(entry).unwrap()
    }
}

extern "C" fn leak_from_callback() {
    blocks(1, 32 << 20).leak();
}

#[test]
fn a_library_loaded_late_is_walked_and_named() {
    let dir = tempfile::tempdir().unwrap();
    get(server(), "/flamegraph").ok();
    let no_tables = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fno-omit-frame-pointer"];
    load_plugin(dir.path(), "tables.so", &["-O1", "-fomit-frame-pointer"])(leak_from_callback);
    load_plugin(dir.path(), "pointers.so", &no_tables)(leak_from_callback);
    let stacks = folded("focus=loaded_late");
    assert_eq!(folded_total(&stacks, ";plugin_entry;plugin_inner;") >> 24, 4, "{stacks}");
}

#[test]
fn a_frame_without_a_name_stays_and_is_explained() {
    let dir = tempfile::tempdir().unwrap();
    load_plugin(dir.path(), "stripped.so", &["-s"])(leak_from_callback);
    assert!(folded("focus=without_a_name").contains(";plugin_entry;stripped.so+0x"));
    let svg = get(server(), "/flamegraph?focus=without_a_name").text();
    assert!(svg.contains("has a frame with no name (in stripped.so)") && svg.contains("--binary"));
    assert!(svg.contains("blamed may be the standard library"));
}

#[test]
fn no_stack_has_the_recorders_frame_which_a_stripped_program_could_not_name() {
    let mut held = [Vec::with_capacity(32 << 20), vec![0_u8; 32 << 20], vec![1]];
    held[2].reserve(32 << 20);
    std::hint::black_box(&held);
    let stacks = folded("all_frames&focus=could_not_name");
    assert!(folded_total(&stacks, "could_not_name") >= 96 << 20, "{stacks}");
    assert!(!stacks.contains(";heaplens_recorder::allocator::"), "{stacks}");
}

#[test]
fn pprof_has_lines_inlined_frames_and_build_ids() {
    #[inline(always)]
    fn inlined() -> (Vec<Vec<u8>>, u32) {
        (blocks(1, 32 << 20), line!())
    }
    crate::common::in_own_process(&[], || {
        let (_held, line) = inlined();
        let profile = Profile::fetch("/debug/pprof/heap");
        let sample = profile.under("support::blocks").next().unwrap();
        let frames = profile.frames(sample);
        assert!(frames.len() > sample.location_id.len());
        let is_here = |&(name, file, at): &(&str, &str, i64)| {
            name.ends_with("inlined") && file.ends_with(file!()) && at == i64::from(line)
        };
        assert!(frames.iter().any(is_here), "{frames:?}");
        let libc = profile
            .mapping
            .iter()
            .find(|mapping| profile.text(mapping.filename).contains("libc.so"))
            .unwrap();
        assert_eq!(profile.text(libc.build_id).len(), 40);
    });
}

#[inline(never)]
fn allocate_in_many_ways() {
    let tree: std::collections::BTreeMap<_, _> = (0..100).map(|key| (key, format!("{key:?}"))).collect();
    let json: serde_json::Value = serde_json::from_str(r#"{"a": [[[{"b": ["c"]}]]]}"#).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let boxed = runtime.block_on(async { tokio::spawn(async { Box::new([0_u8; 100]) }).await });
    std::hint::black_box((tree, json, boxed.unwrap()));
}

#[test]
fn our_stacks_equal_libgccs_on_the_same_allocations() {
    let Some(mut child) = own_process(|| {
        std::thread::spawn(allocate_in_many_ways).join().unwrap();
        let profile = Profile::fetch("/flamegraph?format=pprof&all_frames&focus=in_many_ways");
        for sample in &profile.sample {
            // Inside jemalloc, the two are called from different places.
            let frames = profile.frames(sample);
            let callers = frames.iter().rev().take_while(|(name, ..)| {
                !name.ends_with("__rust_alloc") && !name.ends_with("__rust_realloc")
            });
            println!("stack {} {:?}", sample.value[0], callers.collect::<Vec<_>>());
        }
        println!("unwinder {}", get(server(), "/status").json()["unwinder"]);
    }) else {
        return;
    };
    let [ours, theirs] = ["heaplens", "jemalloc"].map(|unwinder| {
        let report =
            output_of(child.env("HEAPLENS_UNWINDER", unwinder).env("_RJEM_MALLOC_CONF", "lg_prof_sample:0"));
        assert!(report.contains(&format!("unwinder {unwinder:?}")));
        let mut stacks: Vec<String> =
            report.lines().filter_map(|line| Some(line.split_once("stack ")?.1.to_owned())).collect();
        stacks.sort();
        stacks
    });
    assert!(ours.len() > 20 && ours.iter().all(|stack| stack.contains("in_many_ways")));
    assert_eq!(ours, theirs);
}
