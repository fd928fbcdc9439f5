//! `heaplens run`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::command::{Process, Run, announced_address, heaplens};
use crate::support::http::{Client, TEXT};
use crate::support::pprof::Profile;
use crate::support::{Scratch, assert_contains, fixture};

const SHOPS_EXIT_CODE: i32 = 7;

fn build_shop(scratch: &Scratch) -> String {
    let program = scratch.path("shop");
    Command::new("cc").args(["-g", "-o", &program, &fixture("programs/shop.c")]).exits_with(0);
    program
}

#[test]
fn the_output_format_follows_the_name() {
    let scratch = Scratch::new();
    let shop = build_shop(&scratch);
    let record = |flag: &str, name: &str| {
        let mut run = heaplens(&["run", "--listen", "off", flag, &scratch.path(name), "--", &shop]);
        assert_eq!(run.exits_with(SHOPS_EXIT_CODE), b"ready\n");
    };
    for (name, part) in [
        ("exit.svg", "<svg"),
        ("exit.folded", "main;leak_order "),
        ("exit.hprof", "heap_v2/524288\n"),
        ("exit.heap", "heap_v2/524288\n"),
    ] {
        record("-o", name);
        assert_contains(&scratch.read(name), part);
    }
    record("--output", "exit");
    assert!(Profile::open(&scratch.path("exit")).metrics().contains(&"alloc_space/bytes".to_owned()));
}

#[test]
fn the_program_is_served_with_its_own_options() {
    let scratch = Scratch::new();
    let shop = build_shop(&scratch);
    for (flags, variable) in [(&["--listen", "127.0.0.1:0"][..], "off"), (&[], "127.0.0.1:0")] {
        let mut run = heaplens(&["run"]);
        run.args(flags).arg(&shop).env("HEAPLENS_LISTEN", variable).env("HEAPLENS_MEMORY_LIMIT", "64GiB");
        run.env("MALLOC_CONF", "lg_prof_sample:12,prof_accum:true")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = Process::spawn(&mut run);
        let server = Client(announced_address(process.0.stderr.take().unwrap()));
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

        assert_contains(&server.get("/flamegraph?format=folded").text(TEXT), "main;leak_order ");
        assert_eq!(server.get("/debug/pprof/allocs").pprof().period, 4096);
        assert_eq!(server.metric("heaplens_limit_bytes"), Some(64 << 30));
        // Waiting closes its input.
        assert_eq!(process.0.wait().unwrap().code(), Some(SHOPS_EXIT_CODE));
    }
}

#[test]
fn exit_codes() {
    let scratch = Scratch::new();
    let run =
        |words: &[&str], code| heaplens(&["run"]).args(words).env("HEAPLENS_LISTEN", "off").exits_with(code);
    run(&["sh", "-c", "exit 42"], 42);
    run(&["--listen", "no port", "sh"], 2);
    run(&["-o", &scratch.path("missing/exit"), "sh"], 1);
    run(&[&scratch.write("not-executable", "")], 126);
    run(&[&scratch.path("missing")], 127);
}
