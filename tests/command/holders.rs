//! `heaplens holders`, against a server with fixed answers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use crate::desk::Desk;
use crate::service::answer;

/// Gives each request the next answer, and passes on its head.
fn serve(answers: &[String]) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (answers, (heads, received)) = (answers.to_vec(), mpsc::channel());
    std::thread::spawn(move || {
        for (answer, socket) in answers.into_iter().zip(listener.incoming()) {
            let socket = socket.unwrap();
            let lines = BufReader::new(&socket).lines().map(Result::unwrap);
            let _ = heads.send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
            let _ = (&socket).write_all(answer.as_bytes());
        }
    });
    (url, received)
}

fn ok(json: &Value) -> String {
    answer("200 OK", &json.to_string())
}

fn report() -> Value {
    json!({
        "holders": [
            {
                "bytes": 61 << 20, "objects": 48_000, "entries": 16_000, "reachable": true,
                "function": "shop::parse", "location": "model.rs:4",
                "path": [
                    { "name": "task shop::main" },
                    { "name": "Arc<App>" },
                    { "name": "a table grown at session::login", "location": "session.rs:13" },
                ],
            },
            {
                "bytes": 48 << 20, "objects": 23_400, "entries": 7_800, "reachable": false, "cycle": true,
                "function": "cart::price", "location": "cart.rs:19",
                "path": [
                    { "name": "an Arc<Cart>", "location": "cart.rs:18" },
                    { "name": "an Arc<Line>", "location": "cart.rs:20" },
                ],
            },
        ],
        "undecided": [{ "bytes": 3 << 20, "objects": 9, "reason": "moved", "function": "shop::send" }],
        "total": 114 << 20, "notes": ["A path is one way."], "of_a_newer_service": 1,
    })
}

const TEXT: &str = "\
61.0 MiB in 16,000 entries, allocated by shop::parse (model.rs:4), held through
  task shop::main -> Arc<App> -> a table grown at session::login (session.rs:13)

48.0 MiB unreachable: a cycle of an Arc<Cart> (cart.rs:18) and an Arc<Line> (cart.rs:20)
  7,800 cycles, allocated mostly by cart::price (cart.rs:19)

The scan cannot tell who holds 3.0 MiB from shop::send: pointers to it moved during the scan

2.0 MiB more is spread too thin to list

A path is one way.
";

#[test]
fn the_answer_is_printed_and_the_flags_reach_the_service() {
    let (desk, (url, heads)) = (Desk::with(&[("token", "sesame")]), serve(&vec![ok(&report()); 4]));
    let flags = "--focus 'a|b' --ignore c --skip d --token-file token";
    assert_eq!(desk.run(&format!("heaplens holders {url}/app/ {flags}")).quiet(), TEXT);
    let head = heads.recv().unwrap();
    assert!(head.starts_with("GET /app/holders?format=json&focus=a%7Cb&ignore=c&skip=d "), "{head}");
    assert!(head.contains("Bearer sesame"), "{head}");

    assert_eq!(desk.json(&format!("heaplens holders {url}")), report());
    assert_eq!(
        desk.json(&format!("heaplens holders {url} -n 1"))["holders"],
        json!([report()["holders"][0]])
    );
    let text = desk.output(&format!("heaplens holders {url} -n 1"));
    assert!(text.contains("48.0 MiB more is in 1 smaller holder\n") && !text.contains("cycle"), "{text}");
}

#[test]
fn the_ending_of_the_file_picks_its_format() {
    let desk = Desk::new();
    for (name, format) in [("a.SVG", "svg"), ("a.pb.gz", "pprof"), ("a.folded", "folded"), ("-", "svg")] {
        let (url, heads) = serve(&[ok(&report()), answer("200 OK", "drawn")]);
        let printed = desk.output(&format!("heaplens holders {url} --focus a -o {name}"));
        assert!(heads.iter().nth(1).unwrap().starts_with(&format!("GET /holders?format={format}&focus=a ")));
        match name {
            "-" => assert_eq!(printed, "drawn"),
            _ => assert_eq!([printed, desk.read(name)], [TEXT, "drawn"]),
        }
    }
    let (url, _) = serve(&[ok(&report())]);
    desk.run(&format!("heaplens holders {url} -o a.png")).assert_refusal(2, "choose .svg");
    desk.run(&format!("heaplens holders {url} -o - --json")).assert_refusal(2, "both go to standard output");
    desk.output(&format!("heaplens holders {url} -o a.json"));
    assert_eq!(serde_json::from_str::<Value>(&desk.read("a.json")).unwrap(), report());
}

#[test]
fn what_cannot_be_scanned_is_told_why() {
    let desk = Desk::with(&[("heap.folded", "main 1\n")]);
    desk.run("heaplens holders heap.folded").assert_refusal(2, "no live service");
    desk.run("heaplens holders $$").assert_refusal(2, "is a PID");
    let routes = "there is no such route; choose from\n/\n/leaks";
    for (status, body, words) in [
        ("404 Not Found", routes, "runs an older heaplens"),
        ("404 Not Found", &format!("{routes}\n/holders"), "check the port and the path"),
        ("200 OK", r#"{"ok": true}"#, "does not answer as heaplens does"),
        ("200 OK", "[[]]", "does not answer as heaplens does"),
        // A second try would find nobody listening.
        ("503 Busy\r\nRetry-After: 0", "the scan ran out of time", "ran out of time"),
    ] {
        desk.run(&format!("heaplens holders {}", serve(&[answer(status, body)]).0)).assert_refusal(1, words);
    }
}

fn verdict(with_holders: bool) -> Value {
    let mut suspect = json!({
        "function": "shop::parse", "location": "model.rs:4", "stack": ["shop::parse"], "bytes": 2, "growth": 1,
        "series": [1, 2], "bytes_per_second": 1.0, "margin": 0.1, "growing_for": 1.0,
    });
    if with_holders {
        suspect["holders"] = json!([report()["holders"][0]]);
        suspect["undecided"] = report()["undecided"].take();
    }
    json!({
        "verdict": "leak", "summary": "Leak.", "unit": "seconds", "observed": 1.0, "suspects": [suspect],
        "levelled_off": [], "notes": [], "history": [{ "at": 0.0, "heap": 1 }, { "at": 1.0, "heap": 2 }],
    })
}

#[test]
fn a_verdict_has_holders_only_when_they_are_asked_for() {
    let desk = Desk::new();
    let (url, heads) = serve(&[false, true, true].map(|with_holders| ok(&verdict(with_holders))));
    let plain = desk.run(&format!("heaplens leaks {url}")).ok();
    assert!(heads.recv().unwrap().starts_with("GET /leaks "));
    assert!(plain.stderr.ends_with("add --holders to find what keeps it alive\n"), "{plain:?}");

    let asked = desk.run(&format!("heaplens leaks {url} --holders --skip a")).ok();
    assert!(heads.recv().unwrap().starts_with("GET /leaks?skip=a&holders=true "));
    let holders = "
Who holds what shop::parse (model.rs:4) allocated:
  61.0 MiB in 16,000 entries, allocated by shop::parse (model.rs:4), held through
    task shop::main -> Arc<App> -> a table grown at session::login (session.rs:13)

  The scan cannot tell who holds 3.0 MiB from shop::send: pointers to it moved during the scan
";
    assert_eq!(asked.stdout, plain.stdout + holders);
    assert!(asked.stderr.ends_with("-o report.html --holders --skip a\n"), "{asked:?}");
    let json = desk.json(&format!("heaplens leaks {url} --holders"));
    assert_eq!(json["suspects"][0]["holders"][0]["entries"], 16_000);
}

#[test]
fn a_saved_page_has_the_holders_that_were_asked_for_and_no_button() {
    for (flag, is_asked) in [("--holders", true), ("", false)] {
        let answers = [vec![ok(&verdict(is_asked))], vec![answer("409 Conflict", "off"); 4]].concat();
        let page = Desk::new().output(&format!("heaplens leaks {} {flag} -o -", serve(&answers).0));
        assert_eq!([r#"id="holders""#, "Arc&lt;App&gt;"].map(|part| page.contains(part)), [is_asked; 2]);
        assert!(!page.contains("Find who holds it") && !page.contains(r#"href="holders"#));
    }
}

#[test]
fn holders_of_a_verdict_need_a_live_service_that_knows_them() {
    let desk = Desk::new();
    desk.run("heaplens leaks . --holders").assert_refusal(2, "needs a live service");
    let (url, _) =
        serve(&[answer("400 Bad Request", "there is no parameter \"holders\"; this route takes skip")]);
    desk.run(&format!("heaplens leaks {url} --holders")).assert_refusal(1, "runs an older heaplens");
}
