//! What is no profile is refused by name, and a wrong call is told from a failure.

use crate::desk::{Desk, gzip};

#[test]
fn what_is_no_profile_is_refused_by_name() {
    let desk = Desk::with(&[("out.svg", "earlier")]);
    let inputs: [(&[u8], &str); 17] = [
        (b"Attaching 1 probe...\n\n@bytes[\n    malloc+0\n    main+18\n]: 64\n", "stackcollapse-bpftrace.pl"),
        (b"Using local file app.\nUsing local file dump.\n", "Using local file app."),
        (b"It failed; see the log.\nexit status 1\n", "error page or message"),
        (b"# HELP up Whether it runs.\n# TYPE up gauge\nup 1\n", "Prometheus"),
        (b"", "empty"),
        (b"\xef\xbb\xbf\r\n", "empty"),
        (b"JAVA PROFILE 1.0.2\0\0\0\0\x08", "Java heap dump"),
        (b"<!DOCTYPE html><title>502 Bad Gateway</title>", "HTML or XML page (\"502 Bad Gateway\")"),
        (b"HTTP/1.1 401 Unauthorized\r\n\r\nno token\n", "HTTP error page"),
        (b"{\"kind\":\"Status\",\"code\":403}", "JSON"),
        (b"error code: 502", "error page or message"),
        (b"404 page not found\n", "404 page not found"),
        (b"heap profile: 1: 2 [3: 4] @ heap_v2/524288\n", "gperftools"),
        (b"<svg xmlns=\"http://www.w3.org/2000/svg\"/>", "SVG"),
        (b"\x7fELF\x02\x01\x01", "--binary"),
        (b"@ 0x10\n t*: 1: 8 [0: 0]\n", "without its first line"),
        (b"heap_v2/1\n@ 0x1g\n t*: 1: 8 [0: 0]\n@ 0x20\n", "line 2 is damaged"),
    ];
    for (bytes, words) in inputs {
        desk.write("input", bytes);
        let outcome = desk.run("heaplens flame input -o out.svg");
        outcome.assert_refusal(1, words);
        assert!(outcome.stderr.starts_with("heaplens: input: "), "{outcome:?}");
    }
    desk.run("heaplens flame missing -o out.svg").assert_refusal(1, "cannot read missing");
    desk.run("heaplens flame . -o out.svg").assert_refusal(1, "directory");
    assert_eq!(desk.output("ls -A; cat out.svg"), "input\nout.svg\nearlier");
}

#[test]
fn input_past_a_limit_is_refused() {
    let desk = Desk::new();
    std::fs::File::create(desk.path("huge")).unwrap().set_len(2 << 30).unwrap();
    desk.run("heaplens top huge").assert_refusal(1, "limit of 1.00 GiB");

    let inputs: [(Vec<u8>, &str); 5] = [
        (format!("heap_v2/1\n@{}\n t*: 1: 8 [0: 0]\n", " 0x10".repeat(10_001)).into(), "depth limit"),
        (format!("{}f 1\n", "f;".repeat(10_000)).into(), "depth limit"),
        ([gzip(b"heap_v2/1\n"), gzip(&[b'1'; 1 << 20]).repeat(9)].concat(), "limit of 8.0 MiB"),
        ((0..9).fold(b"main 1\n".to_vec(), |bytes, _| gzip(&bytes)), "layers of compression"),
        ("a 9223372036854775807\nb 9223372036854775807\n".into(), "limit of 2^62"),
    ];
    for (bytes, words) in inputs {
        desk.write("input", bytes);
        desk.run("heaplens top input").assert_refusal(1, words);
    }
}

#[test]
#[ignore = "needs several seconds, to unpack a gibibyte"]
fn the_size_limit_holds_after_decompression() {
    let desk = Desk::new();
    desk.write("bomb", [gzip(b"main 1\n"), gzip(&vec![b'\n'; 16 << 20]).repeat(200)].concat());
    desk.run("heaplens top bomb").assert_refusal(1, "limit of 1.00 GiB");
}

#[test]
fn a_stack_at_the_depth_limit_is_drawn() {
    let desk = Desk::with(&[("deep", &format!("{}f 1\n", "f;".repeat(9_999)))]);
    assert_eq!(desk.output("heaplens flame deep").matches("<title>f (1 B").count(), 10_000);
}

#[test]
fn a_wrong_call_exits_with_two() {
    let desk = Desk::with(&[("a", "main 1\n"), ("dump", "heap_v2/1\n t*: 0: 0 [0: 0]\n")]);
    for (arguments, words) in [
        ("top", "<SOURCE>"),
        ("top a --focus '('", "not a regular expression"),
        ("top a --limit 0", "--limit"),
        ("top dump --metric alloc_space", "prof_accum"),
        ("top dump --metric bytes", "choose from inuse_objects, inuse_space"),
        ("convert a --to json", "folded, pprof"),
        ("diff a", "AFTER"),
        ("diff a --wait 1s", "needs a service's URL"),
        ("diff a --wait soon", "not a time"),
        ("diff - - <a", "standard input holds one profile"),
        ("diff a a --json -o -", "both need standard output"),
    ] {
        desk.run(&format!("heaplens {arguments}")).assert_refusal(2, words);
    }
}

#[test]
fn an_input_too_large_for_the_memory_is_refused_in_words() {
    let desk = Desk::new();
    // Long names fill the memory in few lines.
    let endless =
        r#"awk 'BEGIN { name = sprintf("%8000s", ""); gsub(/ /, "x", name); for (;;) print name n++, 1 }'"#;
    desk.run(&format!("({endless} || true) | (ulimit -v 600000; heaplens top -)"))
        .assert_refusal(1, "not enough memory");
}
