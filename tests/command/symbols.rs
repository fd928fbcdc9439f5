//! Names are right however a program was linked, stripped or moved, and otherwise absent.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::common::{get, wait_for};
use crate::desk::{Desk, site};
use crate::program::{BUILD_ID, CC};

const SPLIT: &str = "objcopy --only-keep-debug bin/shop shop.debug; strip bin/shop";
/// Stripping or rebuilding here makes the file newer than the dump, which would be a doubt of its own.
const FOLD: &str = "touch dump; heaplens convert dump --to folded";

#[track_caller]
fn assert_unnamed(folded: &str) {
    let names = ["load_table", "open_session", "fill_cache", "record", "added_later", ";main;"];
    assert!(folded.contains("shop+0x") && !names.iter().any(|name| folded.contains(name)), "{folded}");
}

#[test]
fn every_way_of_linking_gives_the_same_names() {
    for flags in [
        "-fPIE -pie",
        "-fno-pie -no-pie",
        "-Wl,-z,noseparate-code",
        "-Wl,-z,max-page-size=0x200000",
        "-no-pie -Wl,-Ttext-segment=0x10000000",
        "-ffunction-sections -Wl,--gc-sections -DSECOND_BUILD",
        "-gdwarf-4 -gz",
        "-Wl,--build-id=none",
    ] {
        Desk::with_shop(flags).assert_named("", "");
    }
}

#[test]
#[ignore = "needs a static glibc and the gold linker"]
fn static_programs_and_other_linkers_do_too() {
    for flags in ["-static", "-static-pie", "-fuse-ld=gold", "-flto"] {
        Desk::with_shop(flags).assert_named("", "");
    }
}

#[test]
fn a_shared_library_is_named_in_place_and_when_moved() {
    let desk = Desk::with_sources();
    desk.output(&format!(
        "mkdir 'my libs'; {CC} -shared -fPIC cache.c -o 'my libs/libcache.so'
         {CC} shop.c -rdynamic -L'my libs' -lcache -o shop; LD_LIBRARY_PATH=\"$PWD/my libs\" ./shop >dump"
    ));
    desk.assert_named("", "");
    desk.output("mv 'my libs' moved");
    assert!(desk.run(FOLD).warns("No names from libcache.so").contains("main;libcache.so+0x"));
    desk.assert_named("", "--binary moved/libcache.so");
    desk.assert_named("", "--binary moved");
}

#[test]
fn a_moved_program_is_found_by_flag_sysroot_or_beside_the_dump() {
    for desk in [Desk::with_shop(""), Desk::with_identified_shop()] {
        // Images are full of absolute links, which must be followed inside the root.
        desk.output("mkdir -p \"root$PWD\"; mv bin root/real; ln -s /real \"root$PWD/bin\"; cp root/real/shop renamed");
        assert_unnamed(&desk.run(FOLD).warns("No names from shop"));
        desk.assert_named("", "--binary renamed");
        desk.assert_named("", "--sysroot root");
        desk.run("heaplens flame dump --binary renamed -o renamed").assert_refusal(2, "also an input");
        desk.output("mv renamed shop");
        desk.assert_named("", "");
        desk.run("heaplens flame dump -o shop").assert_refusal(2, "also an input");
    }
}

#[test]
fn a_stripped_program_borrows_no_name_from_a_neighbour() {
    let desk = Desk::with_shop("-rdynamic");
    desk.output("strip bin/shop");
    let folded = desk.run(FOLD).warns("has a frame with no name (in shop");
    // Static functions are not exported, and lie just after `record`, which is.
    assert_eq!(folded.matches("main;shop+0x").count(), 3, "{folded}");
    assert!(folded.contains("main;fill_cache 50") && !folded.contains("record"), "{folded}");
}

#[test]
fn debug_files_are_found_by_flag_build_id_and_link() {
    for desk in [Desk::with_shop(""), Desk::with_identified_shop()] {
        desk.output(SPLIT);
        assert_unnamed(&desk.output(FOLD));
        desk.assert_named("", "--binary shop.debug");

        let dir = "root/usr/lib/debug/.build-id/00";
        desk.output(&format!(
            "mkdir -p {dir}; cp shop.debug {dir}/{}.debug; cp bin/shop root",
            &BUILD_ID[2..]
        ));
        desk.assert_named("", "--sysroot root");

        desk.output(
            "mkdir bin/.debug; objcopy --add-gnu-debuglink shop.debug bin/shop; mv shop.debug bin/.debug",
        );
        desk.assert_named("", "--binary bin/shop");
        desk.build_another_shop("bin/.debug/shop.debug");
        assert_unnamed(&desk.output(FOLD));
    }
}

#[test]
fn a_build_id_that_differs_is_refused() {
    let desk = Desk::with_identified_shop();
    desk.build_another_shop("other");
    desk.run("heaplens top dump --binary other").assert_refusal(1, BUILD_ID);
    desk.output("mv other bin/shop");
    assert_unnamed(&desk.run(FOLD).warns("does not match"));
}

#[test]
fn without_a_build_id_another_build_gives_a_warning_and_no_names() {
    let desk = Desk::with_shop("");
    desk.build_another_shop("other");
    assert_unnamed(&desk.run(&format!("{FOLD} --binary other")).warns("do not follow a call"));
    desk.output("mv other bin/shop");
    assert_unnamed(&desk.run(FOLD).warns("does not match"));
}

#[test]
fn a_rebuild_beside_the_dump_is_doubted_even_if_its_code_lies_alike() {
    let desk = Desk::with_shop("");
    desk.output("mv dump bin; cp bin/shop copy; mv copy bin/shop; touch -d '1 hour ago' bin/dump");
    desk.run("cd bin; heaplens top dump").warns("it is newer than the dump");
}

#[test]
fn a_dump_without_maps_is_named_only_from_a_fixed_address_program() {
    let cut = "sed -i '/^MAPPED_LIBRARIES/,$d' dump";
    let desk = Desk::with_shop("-fno-pie -no-pie");
    desk.output(cut);
    desk.assert_named("", "--binary bin/shop");
    let desk = Desk::with_shop("-fPIE -pie");
    desk.output(cut);
    desk.run("heaplens top dump --binary bin/shop").assert_refusal(1, "no maps");
}

#[test]
fn pprof_without_names_can_be_named_later() {
    let desk = Desk::with_identified_shop();
    desk.output("mv bin/shop hidden; heaplens convert dump --to pprof -o saved; mv saved dump");
    desk.assert_named("", "--binary hidden");
}

#[test]
fn lines_of_one_function_are_added_up_unless_asked_for() {
    let desk = Desk::with_shop("");
    assert!(desk.output("heaplens top dump").contains(" and 1 more line\n"));
    assert_eq!(site(&desk.json("heaplens top dump --lines"), "open_session")["bytes"], 200);
}

#[test]
fn two_runs_and_two_builds_compare_by_function() {
    let desk = Desk::with_shop("");
    desk.build_another_shop("bin/next");
    desk.output("bin/shop 1700 >rerun; bin/next 1700 >rebuilt");
    let only_change = |arguments: &str| {
        let report = desk.json(&format!("heaplens diff {arguments}"));
        assert!(report["sites"].as_array().unwrap().len() == 1 && report["change"] == 700, "{report:#}");
        report["sites"][0]["function"].clone()
    };
    assert_eq!(only_change("dump rerun"), "add_row");
    assert_eq!(only_change("dump rebuilt"), "add_row");
    desk.output("mv bin/shop v1; mv bin/next v2");
    assert_eq!(only_change("dump rebuilt --binary v2 --binary v1"), "add_row");
    desk.output("strip --strip-debug v2");
    assert_eq!(only_change("dump rebuilt --binary v1 --binary v2"), "load_table");
}

#[test]
#[ignore = "needs debuginfod"]
fn debuginfod_supplies_names_and_they_are_cached() {
    let desk = Desk::with_identified_shop();
    desk.output(&format!("{SPLIT}; mkdir served; mv shop.debug served; rm bin/shop"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut server = Command::new("debuginfod")
        .args(["-F", "-d", ":memory:", "-c", "1", "-p", &address.port().to_string()])
        .arg(desk.path("served"))
        .env_remove("DEBUGINFOD_URLS")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let variables = format!("DEBUGINFOD_URLS=http://{address} DEBUGINFOD_CACHE_PATH=cache");
    let served = std::panic::catch_unwind(|| {
        wait_for("debuginfod", || TcpStream::connect(address).ok());
        let has_scanned = || get(address, "/metrics").text().contains("\nfound_debuginfo_total");
        wait_for("its scan", || has_scanned().then_some(()));
        assert!(desk.output(&format!("{variables} heaplens top dump")).contains("add_row"));
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    served.unwrap();
    desk.assert_named(&variables, "");
}
