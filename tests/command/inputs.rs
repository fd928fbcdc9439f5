//! A file as people really save it reads like the clean one.

use std::io::Write;

use crate::desk::{Desk, gzip, named_dump};

const DUMP: &str = "heap_v2/524288\n  t*: 3: 8388736 [0: 0]\n  t0: 3: 8388736 [0: 0] pool: é\n\
    @ 0x2011 0x2021\n  t*: 2: 128 [0: 0]\n  t0: 2: 128 [0: 0]\n\
    @ 0x2031 0x2021\n  t*: 1: 8388608 [0: 0]\n  t0: 1: 8388608 [0: 0]\n\n\
    MAPPED_LIBRARIES:\n2000-3000 r-xp 00001000 fe:00 7 /no/app\n";
const FOLDED: &str = "main;<T as Größe>::load 30\nmain;parse 12\n";
const HEADERS: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n";

fn ways_to_save(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let crlf = text.replace('\n', "\r\n");
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let (first, second) = text.as_bytes().split_at(text.len() / 2);
    vec![
        ("CRLF", crlf.clone().into()),
        ("CRLF twice", crlf.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("BOM", format!("\u{feff}{crlf}").into()),
        ("UTF-16 LE", utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
        ("UTF-16 without a BOM", utf16(text, u16::to_le_bytes)),
        ("gzip", gzip(text.as_bytes())),
        ("gzip in two members", [gzip(first), gzip(second)].concat()),
        ("gzip of UTF-16", gzip(&utf16(&format!("\u{feff}{text}"), u16::to_le_bytes))),
        ("blank lines", format!("\n \n{}", text.replace('\n', "\n\n")).into()),
        ("indented and padded", format!("    {}", text.replace('\n', " \t\n    ")).into()),
        ("no last newline", text.trim_end().into()),
        ("a code fence", format!("```\n{text}```\n").into()),
        ("curl -i", format!("{HEADERS}{text}").into()),
        ("curl -iL", format!("HTTP/2 302\r\nlocation: /b\r\n\r\n{HEADERS}{text}").into()),
        ("curl -i of gzip", [HEADERS.as_bytes(), &gzip(text.as_bytes())].concat()),
        ("curl -i in PowerShell", utf16(&format!("\u{feff}{HEADERS}{crlf}"), u16::to_le_bytes)),
    ]
}

#[test]
fn no_way_of_saving_text_changes_its_result() {
    let desk = Desk::new();
    let raw = named_dump(&[("load", 1, 64 << 20), ("Größe::parse", 2, 128)]);
    for (text, expected) in [
        (DUMP, "app+0x1020;app+0x1010 1048640\napp+0x1020;app+0x1030 8388609\n"),
        (&raw, "Größe::parse 1048640\nload 67108864\n"),
        (FOLDED, FOLDED),
    ] {
        desk.write("input", text);
        let clean = desk.run("heaplens convert input --to folded").ok();
        assert_eq!(clean.stdout, expected);
        for (way, bytes) in ways_to_save(text) {
            desk.write("input", bytes);
            let saved = desk.run("heaplens convert input --to folded");
            assert_eq!((&saved.stdout, &saved.stderr), (&clean.stdout, &clean.stderr), "{way}");
        }
    }
}

#[test]
fn pprof_is_read_plain_after_headers_and_through_a_terminal() {
    let stacks: String = (10..500).map(|index| format!("main;f{index} {index}\n")).collect();
    let desk = Desk::with(&[("input", &stacks)]);
    desk.output("heaplens convert input --to pprof -o packed; gunzip <packed >plain");
    let expected = desk.output("heaplens convert input --to folded");
    for name in ["packed", "plain"] {
        let bytes = std::fs::read(desk.path(name)).unwrap();
        let through_terminal = bytes.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
        assert_ne!(through_terminal, bytes);
        for saved in [[HEADERS.as_bytes(), &bytes].concat(), through_terminal, bytes] {
            desk.write("saved", saved);
            assert_eq!(desk.run("heaplens convert - --to folded <saved").quiet(), expected);
        }
    }
}

#[test]
fn a_cut_dump_gives_its_whole_stacks_with_a_warning() {
    let desk = Desk::with(&[("cut", &DUMP[..DUMP.find("1: 8388608").unwrap() + 6])]);
    assert_eq!(desk.run("heaplens convert cut --to folded").warns("cut off"), "0x2020;0x2010 1048640\n");
    assert!(desk.output("heaplens flame cut").contains("cut off"));

    let packed = gzip(DUMP.as_bytes());
    desk.write("cut.gz", &packed[..packed.len() - 20]);
    desk.run("heaplens top cut.gz").warns("gzip data is cut off");
}

#[test]
fn a_cut_archive_gives_no_cut_count() {
    let mut stored = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    stored.write_all(b"main;a 1000\nmain;b 987654\n").unwrap();
    let (desk, packed) = (Desk::new(), stored.finish().unwrap());
    desk.write("cut.gz", &packed[..memchr::memmem::find(&packed, b"654").unwrap()]);
    assert_eq!(desk.run("heaplens convert cut.gz --to folded").warns("cut off"), "main;a 1000\n");
}

#[test]
fn an_empty_heap_is_a_result() {
    let desk = Desk::with(&[("empty", "heap_v2/524288\n  t*: 0: 0 [0: 0]\n\nMAPPED_LIBRARIES:\n")]);
    assert_eq!(desk.run("heaplens top empty").warns("no live block was sampled"), "inuse_space: 0 B\n");
    assert_eq!(desk.json("heaplens convert empty --to pprof | heaplens diff - empty")["change"], 0);
}

#[test]
fn a_file_may_be_a_pipe_or_be_named_like_an_address() {
    let desk = Desk::with(&[("app:9334", FOLDED)]);
    assert_eq!(desk.json("heaplens top app:9334")["total"], 42);
    assert_eq!(desk.json("heaplens top <(cat app:9334)")["total"], 42);
}

#[test]
fn jeprofs_collapsed_stacks_are_read_with_its_messages() {
    let stacks = "Using local file shop.\nUsing local file dump.\n\
        shop::main;<[u8; 32] as shop::Digest>::expand 64\nsh: 1: dot: not found\nshop::main;shop::load_rows 32\n";
    let desk = Desk::with(&[("input", stacks)]);
    desk.run("heaplens top input").warns("3 lines are not folded stacks");
    for source in ["heaplens top input", "heaplens convert input --to folded | heaplens top -"] {
        let report = desk.json(source);
        assert_eq!(report["sites"][0]["function"], "<[u8; 32] as shop::Digest>::expand");
        assert_eq!(report["total"], 96);
    }
}
