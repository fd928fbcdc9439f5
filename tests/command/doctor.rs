//! `heaplens doctor` on programs. `service.rs` has it on a URL.

use crate::desk::Desk;

#[test]
fn heaplens_itself_is_in_order() {
    let text = Desk::new().run("heaplens doctor heaplens").quiet();
    assert!(text.contains("allocator: jemalloc, built in") && !text.contains("warning:"), "{text}");
}

#[test]
fn a_plain_program_is_told_what_it_lacks() {
    let desk = Desk::with_shop("-Wl,--build-id=none");
    let findings = || {
        let outcome = desk.run("heaplens doctor bin/shop");
        assert_eq!(outcome.code, Some(1));
        outcome.stdout
    };
    let whole = findings();
    assert!(whole.contains("fix: Start it with `heaplens run -- bin/shop`") && whole.contains("no build ID"));
    assert!(!whole.contains("DWARF") && !whole.contains("stripped"), "{whole}");
    assert!(desk.run("cd bin; heaplens doctor shop").stdout.contains("`heaplens run -- ./shop`"));
    desk.output("strip --strip-debug bin/shop");
    assert!(findings().contains("hint: The program has no DWARF"));
    desk.output("strip bin/shop");
    assert!(findings().contains("warning: The program is stripped"));
}

#[test]
fn what_is_no_program_is_refused() {
    let desk = Desk::with(&[("start.sh", "#!/bin/sh\n")]);
    desk.run("heaplens doctor start.sh").assert_refusal(1, "its interpreter");
    desk.run("heaplens doctor no-such-program").assert_refusal(1, "cannot read no-such-program");
}

#[test]
#[ignore = "needs libjemalloc-dev"]
fn a_shared_and_a_built_in_jemalloc_are_told_apart() {
    let shared = Desk::with_shop("-Wl,--no-as-needed -ljemalloc").output("heaplens doctor bin/shop");
    assert!(shared.contains("jemalloc, as a shared library"), "{shared}");
    let built_in = |constant: &str| {
        let desk = Desk::with(&[("app.c", &format!("const char *{constant}; int main(void) {{}}"))]);
        desk.output("cc -s app.c -Wl,-u,mallctl -l:libjemalloc_pic.a -lm -o app; heaplens doctor app")
    };
    let advice = "fix: Start it with MALLOC_CONF=prof:true";
    assert!(built_in(r#"message = "set prof:true, and restart""#).contains(advice));
    assert!(!built_in(r#"malloc_conf = "prof:true,prof_final:true""#).contains(advice));
}
