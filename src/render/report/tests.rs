use serde_json::json;

use super::*;
use crate::analysis::breakdown::{Breakdown, Pressure, Readings};
use crate::analysis::history::History;
use crate::analysis::holders::HolderReport;
use crate::analysis::leaks::{self, GrowingSite, LeakReport, Unit, VerdictOptions};
use crate::analysis::post_mortem::PostMortem;
use crate::analysis::timeline::Timeline;
use crate::calendar::Utc;
use crate::error::Error;
use crate::finding::Severity;
use crate::profile::Profile;

const HOSTILE: &str = "\"></script><img onerror=x>&\0\n\u{85}\u{fffe}\u{ffff}";
const ESCAPED: &str =
    "&quot;&gt;&lt;/script&gt;&lt;img onerror=x&gt;&amp;\u{fffd}\u{fffd}\u{fffd}\u{fffd}\u{fffd}";

/// Hostile text that starts with the name of its field, so that a test can find each field in the page.
fn hostile(field: &str) -> String {
    format!("{field}{HOSTILE}")
}

fn hostile_link(name: &str) -> Link {
    let [text, url, file] = ["text", "url", "file"].map(|part| hostile(&format!("{name}_{part}")));
    Link::download(&text, &url, &file)
}

fn hostile_report(verdict: &str) -> LeakReport {
    let frame = json!({
        "function": hostile("frame"), "location": hostile("line"), "own": false, "blamed": false,
    });
    let suspect = json!({
        "function": hostile("suspect"), "location": hostile("location"), "span": hostile("span"),
        "stack": [], "frames": vec![frame; 10], "bytes": 2, "growth": 1, "series": [1, 2],
        "bytes_per_second": 1.0, "margin": 0.1, "growing_for": 1.0,
    });
    let plateau = json!({
        "function": hostile("plateau"), "stack": [hostile("stack")], "bytes": 2, "growth": 1,
        "series": [1, 2], "flat_for": 1.0,
    });
    let report = json!({
        "verdict": verdict, "summary": hostile("summary"), "unit": "seconds", "observed": 1.0,
        "suspects": [suspect], "levelled_off": [plateau], "notes": [hostile("note")],
        "history": [{ "at": 0.0, "heap": 1 }, { "at": 1.0, "heap": 2 }],
    });
    serde_json::from_value(report).unwrap()
}

fn hostile_timeline() -> Timeline {
    let timeline = json!({
        "sites": [{ "function": hostile("band"), "location": hostile("place") }],
        "functions": [[hostile("function"), "application"]], "frames": [[null, 0]], "rows": [[0, 0]],
        "snapshots": [{ "at": 0.0, "bytes": [1] }, { "at": 1.0, "bytes": [2] }],
        "peak": { "bytes": 9, "noise": 0, "time": 0, "seconds_ago": 1.0, "heap": { "at": 0.5, "bytes": [9] } },
        "interval": 1, "notes": [hostile("remark")],
    });
    serde_json::from_value(timeline).unwrap()
}

fn hostile_page(leaks: Result<&LeakReport, &Error>) -> String {
    let time = Utc::of(std::time::UNIX_EPOCH);
    let mut memory = Breakdown::new(Readings::default(), None, Pressure { used: 0, limit: None });
    memory.summary = hostile("memory");
    memory.notes = vec![hostile("doubt")];
    let classes = json!([{ "sites": [{ "function": hostile("pin"), "location": hostile("place") }] }]);
    memory.size_classes = serde_json::from_value(classes).unwrap();
    let (graph, file) = (hostile_link("graph"), hostile_link("saved"));
    let saved = vec![SavedProfile { percent: 90, time, is_from_this_process: true, graph, file }];
    let earlier =
        Some(PostMortem { circumstances: hostile("circumstances"), report: hostile_report("leak") });
    render(&Page {
        subject: &hostile("subject"),
        time,
        leaks,
        timeline: Some(&hostile_timeline()),
        memory: Some(&memory),
        flamegraph: None,
        warnings: vec![Finding::new(Severity::Warning, hostile("cause"), hostile("fix"))],
        downloads: vec![hostile_link("download")],
        live: Some(Live {
            routes: vec![hostile_link("route")],
            can_track: true,
            skip: Some(hostile("skip")),
            saved,
            earlier,
        }),
    })
}

fn assert_escaped(html: &str, fields: &[&str]) {
    let html = html.replace(include_str!("style.css"), "").replace(SCRIPT, "");
    assert!(!html.contains("<img") && html.matches("</script>").count() == 1, "{html}");
    assert!(!html.contains(['\0', '\n', '\u{85}', '\u{fffe}', '\u{ffff}']), "{html}");
    for field in fields {
        assert!(html.contains(&format!("{field}{ESCAPED}")), "{field} is missing from {html}");
    }
}

#[test]
fn hostile_text_is_escaped_in_every_field() {
    let html = hostile_page(Ok(&hostile_report("leak")));
    assert_escaped(&html, &["subject", "cause", "fix", "note", "memory", "doubt", "pin", "place"]);
    assert_escaped(&html, &["band", "remark"]);
    assert_escaped(&html, &["circumstances"]);
    assert_escaped(&html, &["suspect", "location", "span", "frame", "line", "plateau", "stack"]);
    for link in ["download", "route", "graph", "saved"] {
        assert_escaped(&html, &[&format!("{link}_text"), &format!("{link}_url"), &format!("{link}_file")]);
    }
    assert_escaped(&hostile_page(Ok(&hostile_report("none"))), &["summary"]);
    assert_escaped(&hostile_page(Err(&Error::unavailable(hostile("error")))), &["error"]);
}

#[test]
fn the_button_gives_way_to_the_holders_or_to_why_there_are_none() {
    let (button, link) = ("Find who holds it", r#"href="holders?skip=skip%22%3E%3C"#);
    let mut report = hostile_report("leak");
    let html = hostile_page(Ok(&report));
    assert!(html.contains(button) && html.contains(link), "{html}");
    assert_escaped(&html, &[r#"name="skip" value="skip"#]);

    let mut failed = report.clone();
    failed.add_holders::<fn(&GrowingSite) -> HolderReport>(|| Err(Error::busy(hostile("busy"))));
    assert_escaped(&hostile_page(Ok(&failed)), &["<p>The holders are not known: busy"]);

    let holder = |reachable: bool| {
        json!({
            "bytes": 1, "objects": 1, "reachable": reachable, "function": hostile("maker"),
            "location": hostile("made"), "path": [{ "name": hostile("hop"), "location": hostile("stop") }],
        })
    };
    let undecided = json!({ "bytes": 1, "objects": 1, "reason": "moved", "function": hostile("open") });
    let found = json!({ "holders": [holder(true), holder(false)], "undecided": [undecided] });
    report.add_holders(|| Ok(|_: &GrowingSite| serde_json::from_value(found.clone()).unwrap()));
    let html = hostile_page(Ok(&report));
    assert_escaped(&html, &["maker", "made", "hop", "stop", "open"]);
    assert!(!html.contains(button) && html.contains(link), "{html}");

    report.suspects.clear();
    assert!(!hostile_page(Ok(&report)).contains(r#"id="holders""#));
}

#[test]
fn a_history_of_any_length_is_drawn() {
    let mut history = History::default();
    for step in 0..8 {
        let report =
            leaks::judge(&history, VerdictOptions { unit: Unit::Dumps, min_span: 0.0, spacing: 1.0 }, None);
        let html = hostile_page(Ok(&report));
        assert_escaped(&html, &[]);
        assert!(!html.contains("NaN"), "{html}");
        assert_eq!(html.contains(r#"id="suspects""#), step >= 5);
        history.record(step as f64, &Profile::of_stacks(&[(HOSTILE, step << 24)]), None);
    }
}
