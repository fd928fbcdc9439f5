//! A URL as the source.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use crate::common::{Demo, get, post, wait_for};
use crate::desk::{Desk, HEAPLENS, frames_of, named_dump, site};

/// Gives each request the next answer, whatever it asks for.
fn serve(answers: Vec<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (answer, socket) in answers.into_iter().zip(listener.incoming()) {
            let socket = socket.unwrap();
            BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).count();
            let _ = (&socket).write_all(answer.as_bytes());
        }
    });
    url
}

pub fn answer(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
}

#[test]
fn a_service_needs_no_local_binary_on_any_of_its_routes() {
    let elsewhere = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = elsewhere.path().join("service");
    std::fs::hard_link(HEAPLENS, &program).unwrap();
    let (demo, desk) = (Demo::of(&program, &["--leak-rate", "8MiB"], &[]), Desk::new());
    drop(elsewhere);
    demo.wait_for_the_leak();
    for route in ["", "/", "/hprof", "/pprof/heap", "/debug/pprof/heap", "/flamegraph", "/metrics"] {
        let report = desk.json(&format!("heaplens top {}{route}", demo.address));
        assert!(site(&report, "leak_receipt")["margin"].is_i64(), "{route}: {report:#}");
    }

    desk.write("saved", get(demo.address, "/hprof").text());
    desk.run("heaplens top saved").warns("No names from service");
    site(&desk.json(&format!("heaplens top saved --binary '{HEAPLENS}'")), "leak_receipt");
    desk.run("heaplens top saved --binary \"$(command -v bash)\"").assert_refusal(1, "build ID");
}

#[test]
fn an_older_service_is_said_not_to_know_at() {
    let refusal = answer("400 Bad Request", "there is no parameter \"at\"; this route takes format, since");
    let run = Desk::new().run(&format!("heaplens top {} --at peak", serve(vec![refusal])));
    run.assert_refusal(1, "runs an older heaplens, which does not know --at");
}

#[test]
fn diff_takes_both_profiles_itself() {
    let (demo, desk) = (Demo::start(&["--leak-rate", "20MiB"], &[]), Desk::new());
    let report = desk.json(&format!("heaplens diff {} --wait 2s -o diff.svg", demo.url));
    let leak = site(&report, "leak_receipt");
    assert!(leak["change"].as_i64().unwrap() > 0 && leak["within_noise"] == false, "{report:#}");
    assert!(!report["notes"].to_string().contains("different processes"), "{report:#}");
    assert!(frames_of(&desk.read("diff.svg")).iter().any(|frame| frame.contains("leak_receipt +")));
}

#[test]
fn a_restart_during_the_wait_is_warned_of() {
    let dump = named_dump(&[("load", 1, 64)]);
    let url = serve(vec![answer("200 OK", &dump), answer("200 OK", &dump.replace("1000-2000", "0-2000"))]);
    Desk::new().run(&format!("heaplens diff {url} --wait 0")).warns("different processes");
}

#[test]
fn the_token_is_sent_and_doctor_follows_the_self_check() {
    let desk = Desk::with(&[("token", "sesame\n"), ("pasted", "\u{feff}sesame\r\n")]);
    let guarded = Demo::start(&[], &[("HEAPLENS_TOKEN_FILE", desk.path("token").to_str().unwrap())]);
    desk.run(&format!("heaplens doctor {}", guarded.url)).assert_refusal(1, "--token-file");
    desk.output(&format!("HEAPLENS_TOKEN_FILE=token heaplens top {}", guarded.url));
    let text = desk.output(&format!("heaplens doctor {} --token-file pasted", guarded.url));
    assert!(text.contains("sampling: every 512"), "{text}");

    let redirect = answer(&format!("302 Found\r\nLocation: {}/hprof", guarded.url), "");
    let elsewhere = format!("heaplens top {}/hprof --token-file token", serve(vec![redirect]));
    desk.run(&elsewhere).assert_refusal(1, "HTTP 401");

    let stopped = Demo::start(&[], &[]);
    post(stopped.address, "/sampling/stop").ok();
    let text = desk.run(&format!("heaplens doctor {}", stopped.url)).stdout;
    assert!(text.contains("sampling: off") && text.contains("/sampling/start"), "{text}");
}

#[test]
fn doctor_fails_on_an_error_and_on_another_kind_of_server() {
    let status =
        r#"{"version": "9", "findings": [{"severity": "error", "cause": "Off.", "fix": "Restart."}]}"#;
    let (desk, url) =
        (Desk::new(), serve(vec![answer("200 OK", status), answer("200 OK", r#"{"ok": true}"#)]));
    let outcome = desk.run(&format!("heaplens doctor {url}"));
    assert!(
        outcome.code == Some(1) && outcome.stdout.ends_with("error: Off.\n  fix: Restart.\n"),
        "{outcome:?}"
    );
    desk.run(&format!("heaplens doctor {url}")).assert_refusal(1, "not a heaplens self-check");
}

#[test]
fn a_failing_server_is_quoted_and_a_busy_one_is_asked_again() {
    let desk = Desk::new();
    let top = |answers: &[String]| desk.run(&format!("heaplens top {}/heap.txt", serve(answers.to_vec())));
    top(&[answer("500 Oops", "sampling is off")]).assert_refusal(1, "HTTP 500: sampling is off");
    top(&[answer("200 OK", "<html><title>Sign in</title>")]).assert_refusal(1, "Sign in");
    top(&[answer("200 OK", "main 1\nload 1234\n").replace("34\n", "")]).assert_refusal(1, "cannot read");
    top(&[String::new()]).assert_refusal(1, "cannot reach");
    let busy = answer("503 Busy\r\nRetry-After: 0", "");
    assert!(top(&[busy, answer("200 OK", "main 7\n")]).quiet().starts_with("inuse_space: 7 B"));
}

#[test]
#[ignore = "needs openssl"]
fn https_checks_the_certificate() {
    let desk = Desk::with(&[("heap.txt", "main 7\n")]);
    desk.output(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
         $new -subj /CN=authority -keyout ca.key -out ca.pem
         $new -subj /CN=service -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let mut server = Command::new("openssl")
        .args("s_server -WWW -accept 127.0.0.1:0 -cert cert.pem -key key.pem -naccept 2".split(' '))
        .current_dir(desk.path(""))
        .stdout(std::fs::File::create(desk.path("log")).unwrap())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let address = wait_for("openssl", || {
        Some(desk.read("log").split_once("ACCEPT ")?.1.split_once('\n')?.0.to_owned())
    });
    let untrusted = desk.run(&format!("heaplens top https://{address}/heap.txt"));
    let trusted = desk.run(&format!("SSL_CERT_FILE=ca.pem heaplens top https://{address}/heap.txt"));
    server.kill().and_then(|()| server.wait()).unwrap();
    untrusted.assert_refusal(1, "SSL_CERT_FILE");
    assert!(trusted.quiet().starts_with("inuse_space: 7 B"));
}
