//! `leaks` and `top` for many replicas. `--pods` meets a real API server in `tests/deploy`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::Demo;
use crate::live::demo_with_history;
use crate::{Outcome, functions, heaplens, size};

fn ask(command: &str, urls: &[impl AsRef<str>], flags: &[&str]) -> Outcome {
    let urls = urls.iter().map(AsRef::as_ref);
    heaplens(&[command].into_iter().chain(urls).chain(flags.iter().copied()).collect::<Vec<_>>())
}

/// Has `answer` deal with each request, on a thread of its own.
fn stand_in(answer: impl Fn(&TcpStream) + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().map(Result::unwrap) {
            let answer = answer.clone();
            thread::spawn(move || {
                BufReader::new(&socket)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .count();
                answer(&socket);
            });
        }
    });
    url
}

fn send(mut socket: &TcpStream, status: &str, body: &str) {
    let _ = write!(
        socket,
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
}

/// What `/leaks` gives, with one suspect or with none.
fn report(leaking: Option<&str>) -> String {
    let suspect = |name: &str| {
        json!({"function": name, "location": name, "stack": [name], "bytes": 9, "growth": 9, "series": [0, 9],
            "bytes_per_second": 1, "margin": 0, "growing_for": 9})
    };
    json!({"verdict": if leaking.is_some() { "leak" } else { "none" }, "summary": leaking.unwrap_or("Calm."),
        "unit": "seconds", "observed": 9, "suspects": Vec::from_iter(leaking.map(suspect)), "levelled_off": [],
        "notes": Vec::from_iter(leaking), "history": [{"at": 0, "heap": 0}, {"at": 9, "heap": 9}]})
    .to_string()
}

fn healthy() -> String {
    stand_in(|socket| send(socket, "200 OK", &report(None)))
}

/// It hangs up without a word.
fn dead() -> String {
    stand_in(|_| {})
}

fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[test]
fn the_replicas_that_leak_are_named_and_their_suspect_is_merged() {
    let other = thread::spawn(|| demo_with_history(&[]));
    let leaking = [demo_with_history(&[("HEAPLENS_MEMORY_LIMIT", "1Gi")]), other.join().unwrap()];
    let young = [(); 3].map(|()| Demo::start(&["--leak-rate", "0"], &[]));
    let urls = [&young[0].url, &leaking[1].url, &dead(), &young[1].url, &leaking[0].url, &young[2].url]
        .map(String::clone);
    let patient = ["--timeout", "2m"];
    let with = |flags: &[&'static str]| [&patient, flags].concat();

    let fleet = ask("leaks", &urls, &with(&["--json"])).json();
    assert_eq!(column(&fleet["replicas"], "url"), urls.iter().collect::<Vec<_>>());
    let verdicts = json!(["too-early", "leak", null, "too-early", "leak", "too-early"]);
    assert_eq!(json!(column(&fleet["replicas"], "verdict")), verdicts, "{fleet}");
    assert!(fleet["verdict"] == "leak" && fleet["replicas"][2]["error"].is_string(), "{fleet}");
    assert_eq!(functions(&fleet["suspects"])[0], "leak_receipt", "{fleet}");
    assert_eq!(fleet["suspects"][0]["replicas"].as_array().unwrap().len(), 2, "{fleet}");
    let rate = |report: &Value| size(&report["suspects"][0]["bytes_per_second"]);
    assert!(
        (rate(&fleet) - rate(&fleet["replicas"][1]) - rate(&fleet["replicas"][4])).abs() < 1e-6,
        "{fleet}"
    );

    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("report.html");
    let text =
        ask("leaks", &urls, &[&patient[..], &["-o", page.to_str().unwrap(), "--fail-on-leak"]].concat());
    assert!(text.code == 1 && text.stdout.starts_with("A leak in 2 of 6 replicas."), "{}", text.stdout);
    let rows = text.stdout.lines().filter(|line| line.starts_with("http://"));
    let first: Vec<&str> = rows.map(|row| row.split(' ').next().unwrap()).take(3).collect();
    assert_eq!(first, [&urls[4], &urls[1], &urls[2]], "the one with a limit, the other, and the dead one");
    assert!(text.stderr.contains(&format!("next: heaplens leaks {} --holders", urls[4])), "{}", text.stderr);
    let page = std::fs::read_to_string(page).unwrap();
    assert!(urls.iter().all(|url| page.contains(url)) && page.contains("checkout.rs:"), "{page}");
    assert!(page.split_once(r#"id="outliers""#).unwrap().1.contains("leak_receipt"), "{page}");

    let top = ask("top", &urls, &with(&["--json"])).json();
    let totals = column(&top["replicas"], "total").into_iter().filter_map(Value::as_i64);
    assert!(top["total"] == totals.sum::<i64>() && top["replicas"][2]["error"].is_string(), "{top}");
    let is_the_leak = |it: &&Value| it["function"].as_str().unwrap().ends_with("leak_receipt");
    let outlier = top["outliers"].as_array().unwrap().iter().find(is_the_leak).unwrap();
    let larger = column(&outlier["replicas"], "url");
    assert!(larger.len() == 2 && larger.iter().all(|&url| *url == urls[1] || *url == urls[4]), "{top}");
    let text = ask("top", &urls, &with(&["--at", "peak", "--focus", "leak_receipt"])).stdout;
    let parts = [
        "the sum of 5 of 6 replicas",
        "Far larger in some",
        &format!("Not counted:\n{}  cannot reach", urls[2]),
    ];
    assert!(parts.iter().all(|part| text.contains(part)) && !text.contains("load_into_cache"), "{text}");
}

#[test]
fn a_replica_that_hangs_trickles_or_talks_nonsense_is_a_row_and_fails_the_gate() {
    let hangs = stand_in(|socket| _ = std::io::copy(&mut &*socket, &mut std::io::sink()));
    let trickles = stand_in(|mut socket| {
        let _ = socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n");
        while socket.write_all(b" ").is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
    });
    let is_busy = stand_in(|socket| send(socket, "503 Busy\r\nRetry-After: 5", "no memory to spare"));
    let is_another = stand_in(|socket| send(socket, "200 OK", "<html>"));
    let urls = [healthy(), hangs, trickles, is_busy, is_another];
    let outcome = ask("leaks", &urls, &["--json", "--timeout", "4s", "--fail-on-leak"]);
    outcome.assert_failure(1, "cannot be ruled out");
    let fleet: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert!(fleet["verdict"] == "too-early" && fleet["replicas"][0]["verdict"] == "none", "{fleet}");
    let causes =
        ["no answer in 4 s", "no answer in 4 s", "no memory to spare", "does not answer as heaplens"];
    for (error, cause) in column(&fleet["replicas"], "error")[1..].iter().zip(causes) {
        assert!(error.as_str().unwrap().contains(cause), "{error}");
    }

    let passed = ask("leaks", &[&urls[0], &healthy(), &format!("{}/", urls[0])], &["--fail-on-leak"]);
    assert!(passed.code == 0 && passed.stdout.starts_with("No leak in 2 replicas.\n"), "{}", passed.stdout);
    assert_eq!(ask("leaks", &[healthy(), dead()], &[]).code, 0);
    for command in ["leaks", "top"] {
        ask(command, &[dead(), dead()], &[]).assert_failure(1, "no replica gave an answer");
    }
}

#[test]
fn sixty_four_replicas_are_asked_at_once_and_no_more() {
    // How many are being asked, and the most so far. None answers until that is 64.
    let counts = Arc::new((Mutex::new((0, 0)), Condvar::new()));
    let seen = counts.clone();
    let server = stand_in(move |socket| {
        let (mut now, arrived) = (counts.0.lock().unwrap(), &counts.1);
        *now = (now.0 + 1, now.1.max(now.0 + 1));
        arrived.notify_all();
        arrived.wait_while(now, |(_, most)| *most < 64).unwrap().0 -= 1;
        send(socket, "200 OK", &report(None));
    });
    let urls: Vec<String> = (0..200).map(|nth| format!("{server}/{nth}")).collect();
    let text = ask("leaks", &urls, &["--timeout", "30s"]).stdout;
    assert!(
        text.starts_with("No leak in 200 replicas.") && text.ends_with("[180 more in --json]\n"),
        "{text}"
    );
    assert_eq!(seen.0.lock().unwrap().1, 64);
}

#[test]
fn what_a_replica_says_stays_text() {
    const MARKUP: &str = "<img src=x>\"\x1b[2J";
    let leaks = stand_in(|socket| send(socket, "200 OK", &report(Some(MARKUP))));
    let urls = [leaks, stand_in(|socket| send(socket, "500 Broken", MARKUP))];
    let (page, text) = (ask("leaks", &urls, &["-o", "-"]), ask("leaks", &urls, &[]));
    assert!(
        page.stdout.contains("&lt;img src=x&gt;&quot;") && !page.stdout.contains("<img"),
        "{}",
        page.stdout
    );
    assert!(
        text.stdout.contains("<img") && ![page.stdout, text.stdout, text.stderr].concat().contains('\x1b')
    );
}

#[test]
fn wrong_calls_say_what_to_do() {
    let (first, second) = (healthy(), healthy());
    for (arguments, words) in [
        (&["leaks", &first, &second, "--holders"][..], "that one's URL alone"),
        (&["leaks", &first, &second, "-o", "report.svg"], "would hold a web page"),
        (&["leaks", &first, "--timeout", "1s"], "for many replicas"),
        (&["leaks", &first, "--pods", "shop/app=cart"], "cannot be used with"),
        (&["leaks", "--pods", "app=cart"], "shop/app=cart"),
        (&["top", &first, &second, "--binary", "Cargo.toml"], "give their own names"),
        (&["top", "Cargo.toml", "Cargo.lock"], "heaplens diff"),
    ] {
        heaplens(arguments).assert_failure(2, words);
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_heaplens"));
    let output = command.args(["top", "--pods", "shop/app=cart"]).env("PATH", "/nowhere").output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("cannot start kubectl"));
}

#[test]
fn another_servers_text_is_not_counted_as_a_heap() {
    let urls = [(); 2].map(|()| stand_in(|socket| send(socket, "200 OK", "requests_total 500000000\n")));
    let top = ask("top", &urls, &[]);
    assert!(top.code == 1 && top.stdout.contains("answers with text"), "{}", top.stdout);
}
