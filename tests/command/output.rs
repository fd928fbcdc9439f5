//! Where results go, and how they look there.

use crate::desk::{Desk, frames_of};

const STACKS: &str = "main;load 30\nmain;parse 12\n";

#[test]
fn an_input_is_never_overwritten_under_any_name() {
    let desk = Desk::with(&[("input", STACKS), ("other", STACKS)]);
    desk.output("ln input hard; ln -s input soft");
    for arguments in [
        "flame input -o ./input",
        "flame input -o hard",
        "convert soft --to folded -o input",
        "convert - --to pprof -o input <input",
        "diff other input -o soft",
    ] {
        desk.run(&format!("heaplens {arguments}")).assert_refusal(2, "also an input");
    }
    assert_eq!(desk.read("input"), STACKS);
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_no_draft() {
    let desk = Desk::with(&[("input", STACKS), ("out.svg", "earlier")]);
    desk.run("trap '' XFSZ; ulimit -f 1; heaplens flame input -o out.svg").assert_refusal(1, "cannot write");
    desk.run("heaplens flame input -o no/such.svg").assert_refusal(1, "choose another place");
    desk.run("heaplens top input >/dev/full").assert_refusal(1, "cannot write to standard output");
    assert_eq!(desk.output("ls -A; cat out.svg"), "input\nout.svg\nearlier");
}

#[test]
fn a_signal_in_the_middle_of_a_write_leaves_no_draft() {
    let desk = Desk::with(&[("input", STACKS), ("out.svg", "earlier")]);
    // The kernel sends SIGXFSZ just when the draft is half written.
    let signal = desk.output("ulimit -c 0 -f 1; heaplens flame input -o out.svg || kill -l $?");
    assert_eq!(signal + &desk.output("ls -A; cat out.svg"), "XFSZ\ninput\nout.svg\nearlier");
}

#[test]
fn a_replaced_file_keeps_its_mode_and_its_link() {
    let desk = Desk::with(&[("input", STACKS), ("kept.svg", "earlier")]);
    let script =
        "chmod 640 kept.svg; ln -s kept.svg link.svg; heaplens flame input -o link.svg; stat -c %a kept.svg";
    assert_eq!(desk.output(script), "640\n");
    assert_eq!(frames_of(&desk.read("kept.svg")), ["all 42 B", "load 30 B", "main 42 B", "parse 12 B"]);
    assert_eq!(desk.run("heaplens flame input").quiet(), desk.read("kept.svg"));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let stacks: String = (0..8_000).map(|index| format!("main;a_function_named_{index} 1\n")).collect();
    let desk = Desk::with(&[("many", &stacks), ("few", STACKS)]);
    for arguments in
        ["top many -n 8000", "top many --json", "convert many --to folded", "diff few many --json"]
    {
        assert_eq!(desk.run(&format!("heaplens {arguments} | head -c 1")).quiet().len(), 1);
    }
}

#[test]
fn names_stay_text_and_a_pipe_gets_no_colour() {
    let desk = Desk::with(&[("odd", "main;<script>&\x1b[2J 5\n"), ("input", STACKS)]);
    assert!(frames_of(&desk.output("heaplens flame odd")).contains(&"<script>&\u{fffd}[2J 5 B".to_owned()));
    let text = desk.output("heaplens top odd; heaplens diff input odd; heaplens convert odd --to folded");
    assert!(text.matches("<script>").count() == 3 && !text.contains('\x1b'), "{text:?}");
}

#[test]
#[ignore = "needs script, from util-linux"]
fn a_terminal_gets_colour_and_files_in_place_of_bulk() {
    let desk = Desk::with(&[("input", STACKS), ("flamegraph.svg", "earlier")]);
    let at_terminal = |line: &str| desk.run(&format!("TERM=xterm script -qec '{line}' /dev/null"));
    assert!(at_terminal("heaplens top input").stdout.contains("\x1b[1m"));
    assert!(!at_terminal("NO_COLOR=1 heaplens top input").ok().stdout.contains('\x1b'));
    assert_eq!(at_terminal("heaplens flame input").stdout.trim(), "flamegraph-2.svg");
    assert_eq!(
        (frames_of(&desk.read("flamegraph-2.svg")).len(), &*desk.read("flamegraph.svg")),
        (4, "earlier")
    );
    for line in ["heaplens convert input --to pprof", "heaplens top -"] {
        let outcome = at_terminal(line);
        assert!(outcome.code == Some(2) && outcome.stdout.contains("this is a terminal"), "{outcome:?}");
    }
}

#[test]
fn a_verdict_is_not_saved_under_the_name_of_another_format() {
    let desk = Desk::with(&[("1.folded", "main 1\n"), ("2.folded", "main 2\n")]);
    let leaks = |name: &str| desk.run(&format!("heaplens leaks 1.folded 2.folded -o {name}"));
    leaks("out.SVG").assert_refusal(2, "end it in .html or .json");
    assert!(!desk.path("out.SVG").exists());
    for (name, start) in
        [("out.json", "{\n  \"verdict\""), ("out.html", "<!DOCTYPE"), ("tmp.x7Qa", "<!DOCTYPE")]
    {
        leaks(name).ok();
        assert!(desk.read(name).starts_with(start), "{name}");
    }
}

#[test]
fn help_has_examples_and_completions_know_the_flags() {
    let desk = Desk::new();
    for command in ["", "flame", "top", "diff", "convert", "holders", "doctor", "completions"] {
        let help = desk.run(&format!("heaplens {command} --help")).quiet();
        assert!(help.split_once("Examples:\n").unwrap().1.contains(&format!("heaplens {command}")), "{help}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(desk.run(&format!("heaplens completions {shell}")).quiet().contains("sysroot"));
    }
}
