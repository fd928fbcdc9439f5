//! Detects an input's format from its first bytes. For what is not a profile, the error says what it is.

use super::folded::line::{self, LineKind};
use super::jeprof_raw;
use super::utf16::ByteOrder;
use crate::error::{Error, Result};
use crate::format::lines::is_blank;
use crate::format::{gzip, heap_v2};

const BOM: &[u8] = b"\xef\xbb\xbf";
const FORMATS: &str = "heaplens reads jemalloc dumps (heap_v2), `jeprof --raw`, pprof and folded stacks";

/// Magic bytes of other formats, each with a description and a fix.
const FOREIGN: &[(&[u8], [&str; 2])] = &[
    (
        b"JAVA PROFILE",
        ["a Java heap dump (HPROF), not a jemalloc one", "open it with Eclipse MAT or VisualVM"],
    ),
    (
        b"heap profile:",
        ["a gperftools (tcmalloc) or Go text profile", "convert it first, with `pprof -proto`"],
    ),
    (b"\x7fELF", ["a program (ELF), not a profile", "give the dump first, and the program with --binary"]),
    (b"PERFILE2", ["perf.data", "fold it first, with `perf script | stackcollapse-perf.pl`"]),
    (
        b"___ Begin jemalloc statistics",
        ["jemalloc's statistics, which have no stacks", "take a dump with prof.dump"],
    ),
    (b"# HELP ", PROMETHEUS),
    (b"# TYPE ", PROMETHEUS),
    (b"version https://git-lfs", ["a Git LFS pointer", "fetch the file with `git lfs pull`"]),
    (b"PK\x03\x04", ["a zip archive", "unpack it first"]),
    (b"\x28\xb5\x2f\xfd", ["compressed with zstd", "unpack it first"]),
    (b"\xfd7zXZ\0", ["compressed with xz", "unpack it first"]),
    (b"BZh9", ["compressed with bzip2", "unpack it first"]),
    (b"\x1f\xef\xbf\xbd", MANGLED),
    (b"\x1f\xc3\xaf", MANGLED),
    (b"\x1f\xe2\x80\xb9", MANGLED),
    (b"\x1f?", MANGLED),
];
const PROMETHEUS: [&str; 2] =
    ["Prometheus metrics, which have no stacks", "save /hprof or /debug/pprof/heap"];
const MANGLED: [&str; 2] =
    ["gzip that was saved as text, as PowerShell's `>` does", "take it again with `curl -o FILE`"];

pub(super) enum Content {
    /// This many bytes stand before the content.
    Prefix(usize),
    Utf16(ByteOrder),
    Gzip,
    HeapV2,
    JeprofRaw,
    Folded,
    Pprof,
}

/// `is_whole` says that nothing follows `head`.
pub(super) fn content(head: &[u8], is_whole: bool) -> Result<Content> {
    if head.starts_with(gzip::MAGIC) {
        return Ok(Content::Gzip);
    } else if head.starts_with(BOM) {
        return Ok(Content::Prefix(BOM.len()));
    } else if let Some(order) = utf16_order(head) {
        return Ok(Content::Utf16(order));
    }
    let text = head.trim_ascii_start();
    if text.starts_with(b"HTTP/") {
        return Ok(Content::Prefix(head.len() - after_http_headers(text)?.len()));
    }
    refuse_foreign(text)?;

    let lines = text.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| !line.iter().copied().all(is_blank));
    let is_text = |line: &[u8]| line[0] >= b' ' && !line.contains(&0);
    // A prompt or a sentence may have been pasted above a dump.
    for line in lines.clone().take_while(|line| is_text(line)) {
        if line.starts_with(heap_v2::heading::MAGIC) {
            return Ok(Content::HeapV2);
        } else if line == jeprof_raw::MAGIC {
            return Ok(Content::JeprofRaw);
        }
    }
    // Other text may come before folded stacks too, if some line is clearly a stack.
    let is_sure =
        |text: &[u8]| matches!(line::kind(text), LineKind::Stack(names, _) if line::has_frames(names));
    if lines.clone().take_while(|line| is_text(line)).any(is_sure) && !is_protobuf(head) {
        return Ok(Content::Folded);
    }
    let Some(first) = lines.find(|text| !matches!(line::kind(text), LineKind::Comment | LineKind::Message))
    else {
        return Err(if !head.iter().copied().all(is_blank) {
            unknown(text)
        } else if is_whole {
            refusal("empty", "check that the command that wrote it succeeded")
        } else {
            refusal(&format!("blank for more than the limit of {} bytes", head.len()), FORMATS)
        });
    };
    let is_alone = lines.next().is_none();
    let is_folded = match line::split_count(first).filter(|(names, _)| !names.is_empty()) {
        Some((names, count)) => !(first.starts_with(b"t*:") || is_alone && is_status_line(names, count)),
        // The first stack may be longer than the head.
        None => is_alone && !is_whole && first.contains(&b';'),
    };
    if is_folded && !first.contains(&0) && (is_text(first) || first[0] == 0x1b) {
        Ok(Content::Folded)
    } else if is_protobuf(head) {
        Ok(Content::Pprof)
    } else {
        Err(unknown(text))
    }
}

/// By its BOM, or by the zeros between ASCII letters.
pub(super) fn utf16_order(head: &[u8]) -> Option<ByteOrder> {
    match head {
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, ..] => {
            Some(u16::from_le_bytes)
        }
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, ..] => {
            Some(u16::from_be_bytes)
        }
        _ => None,
    }
}

/// `curl -i` saves the headers of each answer: from a proxy, a redirect, and then the service.
fn after_http_headers(mut text: &[u8]) -> Result<&[u8]> {
    loop {
        let mut lines = text.split_inclusive(|&byte| byte == b'\n');
        let status_line = lines.clone().next().unwrap_or_default();
        let headers: usize =
            lines.by_ref().take_while(|line| !line.trim_ascii().is_empty()).map(<[u8]>::len).sum();
        let body = &text
            [headers + text[headers..].iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1)..];
        if body.trim_ascii_start().starts_with(b"HTTP/") {
            text = body.trim_ascii_start();
        } else if status_line.split(|&byte| byte == b' ').nth(1).is_some_and(|code| code.starts_with(b"2")) {
            return Ok(body);
        } else {
            return Err(refusal(
                &format!(
                    "an HTTP error page ({:?}, then {:?}), not a profile",
                    excerpt(status_line),
                    excerpt(body)
                ),
                "fix the request and take it again",
            ));
        }
    }
}

fn refuse_foreign(text: &[u8]) -> Result<()> {
    if let Some((_, [what, fix])) = FOREIGN.iter().find(|(magic, _)| text.starts_with(magic)) {
        return Err(refusal(what, fix));
    }
    let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    if lines.any(|line| line.starts_with(b"@") && line.ends_with(b"["))
        && lines.any(|line| line.starts_with(b"]: "))
    {
        return Err(refusal("bpftrace's own output", "fold it first, with stackcollapse-bpftrace.pl"));
    }
    if text.get(257..262) == Some(b"ustar") {
        return Err(refusal("a tar archive", "unpack it first"));
    }
    let start = String::from_utf8_lossy(&text[..text.len().min(1024)]).to_ascii_lowercase();
    let starts_with_any = |tags: &[&str]| tags.iter().any(|tag| start.starts_with(tag));
    if starts_with_any(&["<svg ", "<?xml"]) && start.contains("<svg") {
        Err(refusal(
            "an SVG picture, not a profile",
            "open it in a browser, or save /hprof or /debug/pprof/heap",
        ))
    } else if starts_with_any(&[
        "<!doctype",
        "<html",
        "<head>",
        "<body",
        "<h1>",
        "<title>",
        "<a href",
        "<?xml",
        "<!--",
    ]) {
        let title =
            start.find("<title>").and_then(|at| text.get(at + 7..)?.split(|&byte| byte == b'<').next());
        Err(refusal(
            &format!(
                "an HTML or XML page ({:?}), such as an error page or a login, not a profile",
                excerpt(title.unwrap_or(text))
            ),
            "check the URL and the \
             token, and take it again with `curl --fail`",
        ))
    } else {
        Ok(())
    }
}

/// `error code: 502` has the form of a folded stack.
fn is_status_line(names: &[u8], count: i64) -> bool {
    let names = String::from_utf8_lossy(names).to_ascii_lowercase();
    let is_status_word =
        |word: &str| ["error", "http", "status", "code"].contains(&word.trim_end_matches(':'));
    (400..600).contains(&count) && !names.contains(';') && names.split(' ').any(is_status_word)
}

/// It starts with one of pprof's fields, and is not text.
fn is_protobuf(head: &[u8]) -> bool {
    let head = head.strip_prefix(b"\r").unwrap_or(head);
    let is_field = |key: &u8| (1..=15).contains(&(key >> 3)) && matches!(key & 7, 0 | 2);
    head.first().is_some_and(is_field) && head.iter().any(|byte| matches!(byte, 0..=8 | 0x10..=0x12))
}

fn unknown(text: &[u8]) -> Error {
    let what = match text.trim_ascii_start() {
        [b'{' | b'[', ..] => "JSON, such as an error from a service or a proxy",
        [b'@', ..] | [b't', b'*', b':', ..] => "a dump without its first line, heap_v2/INTERVAL",
        _ if text.contains(&0) => "binary data of an unknown kind",
        _ => "text, perhaps an error page or message",
    };
    refusal(&format!("not a profile but {what}: it starts {:?}", excerpt(text)), FORMATS)
}

fn refusal(what: &str, fix: &str) -> Error {
    Error::invalid_data(format!("this is {what}")).with_fix(fix)
}

fn excerpt(text: &[u8]) -> String {
    let text = text.trim_ascii();
    String::from_utf8_lossy(&text[..text.len().min(120)]).split_whitespace().collect::<Vec<_>>().join(" ")
}
