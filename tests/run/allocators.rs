//! The recorder in front of each allocator, and on an old glibc.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

const C_FUNCTIONS: &str = "with_malloc with_calloc with_realloc with_reallocarray by_posix with_aligned_alloc \
    with_memalign with_valloc with_pvalloc";
const OPERATORS: &str = "with_new with_array with_nothrow with_aligned";

/// Each also allocates as much and frees it.
#[track_caller]
fn assert_each_holds_16_mib(options: &[&str], program: &[&str], functions: &str) {
    let (output, folded) = record_with(options, program);
    assert!(output.status.success(), "{output:?}");
    for function in functions.split(' ') {
        // A block that must be aligned to a page may take the next size class.
        assert!((16.0..=20.1).contains(&mib_of(&folded, function)), "{program:?}, {function}: {folded}");
    }
}

fn allocator_of(running: &Running) -> Value {
    serde_json::from_str::<Value>(&running.get("/memory")).unwrap()["allocator"].clone()
}

#[test]
fn the_whole_malloc_family_is_seen() {
    for allocator in ["jemalloc", "keep"] {
        assert_each_holds_16_mib(&["--allocator", allocator], &[&build("family.c", &[])], C_FUNCTIONS);
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn every_operator_new_is_seen() {
    for allocator in ["jemalloc", "keep"] {
        assert_each_holds_16_mib(
            &["--allocator", allocator],
            &[&build("new.cpp", &["-std=c++17"])],
            OPERATORS,
        );
    }
}

#[test]
#[ignore = "needs a C++ compiler, and Debian's jemalloc, mimalloc and tcmalloc"]
fn a_programs_own_allocator_stays_and_is_seen() {
    for name in ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let (preload, link) = (format!("LD_PRELOAD={name}"), format!("-l:{name}"));
        assert_each_holds_16_mib(&[], &["env", &preload, &build("family.c", &[]), "only-hold"], C_FUNCTIONS);
        // mimalloc's operator aborts where the standard one throws.
        let program = build("new.cpp", &["-std=c++17", "-Wl,--no-as-needed,-z,now", &link]);
        assert_each_holds_16_mib(&[], &[&program, "only-hold"], OPERATORS);
        let running = Running::start(run(&[&*habits(), "hold"]).env("LD_PRELOAD", name));
        assert!(running.get("/hprof").contains(name));
        assert_eq!(
            allocator_of(&running).as_str(),
            ["jemalloc", "mimalloc"].into_iter().find(|it| name.contains(it))
        );
    }
}

#[test]
#[ignore = "needs Debian's libjemalloc-dev"]
fn a_jemalloc_that_is_built_in_as_malloc_is_seen() {
    let program = build("steps.c", &["-rdynamic", "-l:libjemalloc_pic.a", "-lstdc++", "-lm", "-pthread"]);
    let mut running = Running::start(&mut run(&[program]));
    running.step("Op");
    let folded = running.folded();
    assert_within_sampling_error(mib_where(&folded, |_| true), 62.5);
    assert!(mib_of(&folded, "take_orders") > 0.0 && allocator_of(&running) == "jemalloc", "{folded}");
}

#[test]
fn glibc_is_kept_on_request_and_the_options_work_on_it_too() {
    let mut command = run_with(&["--allocator", "keep"], &[&*build("memory.c", &["-pthread"]), "thinned"]);
    let running = Running::start(command.env("MALLOC_CONF", "lg_prof_sample:14,prof_accum:true"));
    let (memory, dump): (Value, _) =
        (serde_json::from_str(&running.get("/memory")).unwrap(), running.get("/hprof"));
    let share_free = memory["parts"]["fragmentation"].as_f64().unwrap() / memory["rss"].as_f64().unwrap();
    assert!(memory["allocator"] == "glibc" && (0.75..0.95).contains(&share_free), "{memory:#}");
    assert!(
        dump.starts_with("heap_v2/16384\n") && !dump.lines().nth(1).unwrap().contains("[0: 0]"),
        "{dump}"
    );
    assert_eq!(allocator_of(&Running::start(&mut run(&[&*habits(), "hold"]))), "jemalloc");
}

#[test]
fn a_library_that_binds_to_its_own_dependencies_first_is_seen() {
    let program =
        [build("steps.c", &["-pthread", "-ldl"]), build("plugins.c", &["-DNAME=deep", "-shared", "-fPIC"])];
    for allocator in ["jemalloc", "keep"] {
        let mut running = Running::start(&mut run_with(&["--allocator", allocator], &program));
        running.step("l");
        assert_eq!(mib_of(&running.folded(), "deep").floor(), 32.0, "{allocator}");
    }
}

#[test]
#[ignore = "needs a sysroot of glibc 2.17 in OLD_GLIBC_SYSROOT, and the right to ptrace"]
fn glibc_2_17_loads_either_agent_and_can_be_attached_to() {
    let root = std::env::var("OLD_GLIBC_SYSROOT").unwrap();
    let paths = format!(
        "-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,-rpath,{root}/lib64,--disable-new-dtags"
    );
    let (sysroot, files) = (format!("--sysroot={root}"), format!("-B{root}/usr/lib64"));
    // The sysroot has no kernel headers.
    let kernel = format!("-idirafter/usr/include/{}-linux-gnu", std::env::consts::ARCH);
    let old = |source, flags: &[&str]| {
        build(source, &[&[&*sysroot, &files, &paths, "-idirafter/usr/include", &kernel], flags].concat())
    };
    let (leak, steps) = (old("leak.c", &[]), old("steps.c", &["-pthread", "-ldl"]));
    for allocator in ["jemalloc", "keep"] {
        let (output, folded) = record_with(&["--allocator", allocator], &[&leak, "once"]);
        assert!(
            output.status.code() == Some(3) && mib_of(&folded, "load_table").floor() == 32.0,
            "{output:?}"
        );
    }
    let mut running = Running::start(run(&[&steps]).env("MALLOC_CONF", "background_thread:true"));
    running.step("Ocs");
    assert!(
        running.get("/hprof").contains("libc-2.17.so")
            && running.get("/flamegraph/cpu?seconds=1").contains("spin")
    );

    let mut target = Running::alone(&mut Command::new(steps));
    let attached = attach(&target, &[]);
    target.step("O");
    assert_within_sampling_error(mib_of(&attached.folded(), "take_orders"), 62.5);
}
