//! The verdict that is saved in a dump directory, with its history.

use std::time::{Duration, SystemTime};

use libfuzzer_sys::Corpus;
use serde_json::{Value, json};

use crate::analysis::last_record::{LastRecord, MAX_RECORD_BYTES};
use crate::analysis::post_mortem::{self, Moment};
use crate::calendar::Utc;
use crate::cli::commands::leaks::text;
use crate::formats::{self, ReadOptions};
use crate::render::report::{self, Live, Page};

/// Whatever is read must be fit to show, in a terminal and on the next process's page, however many profiles lie
/// beside it. What follows the first line is patches, since few changes to the text leave it JSON.
pub fn verdict(data: &[u8]) -> Corpus {
    // The many ways to be no JSON would crowd out the rest.
    let Ok(mut record) = LastRecord::read(&patched(data).unwrap_or(data.to_vec())) else {
        return Corpus::Reject;
    };
    for count in 0..3 {
        let examine = || post_mortem::examine((0..count).map(moment).collect(), record.clone());
        let (report, earlier) = (examine().report, Some(examine()));
        text::render(&report, true);
        serde_json::to_vec(&report).unwrap();
        report::render(&Page {
            subject: "dumps",
            time: Utc::of_unix(0.0),
            leaks: Ok(&report),
            timeline: None,
            memory: None,
            flamegraph: None,
            warnings: Vec::new(),
            downloads: Vec::new(),
            live: Some(Live { routes: Vec::new(), can_track: false, skip: None, saved: Vec::new(), earlier }),
        });
    }
    assert!(record.fit_and_write().len() as u64 <= MAX_RECORD_BYTES);
    Corpus::Keep
}

/// Each patch is two bytes: which value, and what becomes of it.
fn patched(data: &[u8]) -> Option<Vec<u8>> {
    let (text, patches) = data.split_at(memchr::memchr(b'\n', data)? + 1);
    let mut json = serde_json::from_slice(text).ok()?;
    for &[mut index, choice] in patches.as_chunks().0.iter().take(64) {
        let Some(value) = nth(&mut json, &mut index) else { continue };
        let choices = match &*value {
            Value::Number(number) if number.is_f64() => {
                json!([0.0, -1.0, 1e-300, 1e19, 1e308, -1e308, 111.0])
            }
            Value::Number(_) => json!([0, 1, 1 << 30, i64::MAX, 1_u64 << 63, u64::MAX]),
            Value::String(_) => json!(["", "dumps", "too-early", "é::<\u{1b}\n", "é".repeat(300), null]),
            Value::Array(all) => {
                json!([[], all.get(..1), all.get(1..), Vec::from_iter(all.iter().chain(all.last()))])
            }
            _ => json!([null, true, false]),
        };
        *value = choices[usize::from(choice) % choices.as_array()?.len()].clone();
    }
    serde_json::to_vec(&json).ok()
}

fn nth<'a>(value: &'a mut Value, index: &mut u8) -> Option<&'a mut Value> {
    let Some(rest) = index.checked_sub(1) else { return Some(value) };
    *index = rest;
    match value {
        Value::Array(all) => all.iter_mut().find_map(|value| nth(value, index)),
        Value::Object(all) => all.values_mut().find_map(|value| nth(value, index)),
        _ => None,
    }
}

/// At the time of one of the seeds' marks.
fn moment(index: u64) -> Moment {
    let folded = format!("main;keep {}\nmain;load 1000000\n", (index + 1) * 20_000_000);
    let options = ReadOptions { metric: None, by_thread: false };
    let mut heap = formats::read(folded.as_bytes(), &options).unwrap().profile;
    heap.time = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(100 + 10 * index));
    Moment::of(&heap, None)
}
