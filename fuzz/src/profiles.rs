//! The readers of profiles.

use std::io::Write;

use crate::analysis::ranking::{Amount, RankedSite, SiteOptions};
use crate::format;
use crate::formats::{self, ReadOptions};
use crate::profile::{Profile, THREAD_LABEL, View, ViewOptions};

/// A dump's body, maps and trailer. Sharing it out among threads changes no total.
pub fn heap_v2(data: &[u8]) {
    let dump = [b"heap_v2/", data].concat();
    if let (Some(whole), Some(shared)) = (read(&dump, false), read(&dump, true)) {
        assert_eq!(totals(&whole), totals(&shared));
        check(&shared);
    }
}

/// The names in front of a dump, which are also the answer of `/pprof/symbol`.
pub fn jeprof_raw(data: &[u8]) {
    if let Some(mut profile) = read(&[b"--- symbol\n", data].concat(), false) {
        let _ = formats::jeprof_raw::apply_symbol_page(data, &mut profile);
        check(&profile);
    }
}

/// A first line that is surely a stack, and then any others.
pub fn folded(data: &[u8]) {
    read(&[b"main;load 1\n", data].concat(), false).inspect(check);
}

/// Plain or gzipped.
pub fn pprof(data: &[u8]) {
    let _ = format::pprof::read(data).inspect(check);
}

/// Telling formats apart, and peeling off gzip, UTF-16 and HTTP headers. Gzip changes no total.
pub fn saved(data: &[u8]) {
    let Some(plain) = read(data, false) else { return };
    check(&plain);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(data).unwrap();
    if let Some(unpacked) = read(&gzip.finish().unwrap(), false) {
        assert_eq!(totals(&unpacked), totals(&plain));
    }
}

fn read(bytes: &[u8], by_thread: bool) -> Option<Profile> {
    formats::read(bytes, &ReadOptions { metric: None, by_thread }).ok().map(|parsed| parsed.profile)
}

fn totals(profile: &Profile) -> Vec<i64> {
    (0..profile.metrics.len()).map(|metric| profile.total(metric)).collect()
}

/// Whatever a reader accepts must come through the commands' steps with its totals.
fn check(profile: &Profile) {
    let options = ViewOptions { group_by: Some(THREAD_LABEL), ..ViewOptions::default() };
    let view = View::new(profile, &options).unwrap();
    assert_eq!(totals(&view.profile), totals(profile));
    assert_eq!(Amount::of(&RankedSite::all(&view, None, &SiteOptions::default())).value, view.total());
    assert_eq!(Profile::diff(profile, profile).unwrap().samples.len(), 0);

    let text = String::from_utf8(format::folded::write(&view, false)).unwrap();
    let counts = text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap());
    assert_eq!(counts.sum::<i64>(), view.total());
    let back = format::pprof::read(&format::pprof::write(profile)).unwrap();
    assert_eq!(totals(&back), totals(profile));
}
