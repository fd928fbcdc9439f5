//! Seeded properties of the formats, and of the transforms between reading and writing.

use std::collections::BTreeMap;
use std::fmt::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::ReadOptions;
use crate::analysis::ranking::{Amount, RankedSite, SiteOptions};
use crate::format::{folded, heap_v2, pprof};
use crate::profile::{
    Frame, Label, Location, LocationId, Mapping, Metric, Pattern, ProcessAddress, Profile, SPAN_LABEL, View,
    ViewOptions,
};

/// Own code, libraries, plumbing, the allocator, and names that a format could trip on.
const NAMES: &[&str] = &[
    "shop::load",
    "shop::cart",
    "<T as shop::Größe>::f 2",
    "#odd",
    "serde_json::parse",
    "alloc::vec::Vec<T>::push",
    "tokio::runtime::task::poll",
    "start_thread",
    "malloc",
    "__rust_alloc",
];
const LOCATIONS: usize = 12;

fn profiles() -> impl Strategy<Value = Profile> {
    let frame = (select(NAMES), 0..3_u32).prop_map(|(name, line)| Frame {
        file: if line > 0 { "src/shop.rs" } else { "" }.into(),
        line,
        ..Frame::named(name)
    });
    let stack = vec((0..LOCATIONS as u32).prop_map(LocationId), 0..7);
    let sample =
        (stack, proptest::option::of(select(&["login", "login > shop"][..])), -9..99_i64, -999..1_i64 << 40);
    (vec(vec(frame, 0..4), LOCATIONS), vec(sample, 1..30), 1..3_u64).prop_map(|(locations, samples, page)| {
        let mut profile = Profile::new(Metric::live_heap());
        let start = page << 12;
        for (frames, address) in locations.into_iter().zip((start..).map(ProcessAddress)) {
            profile.add_location(Location { address, mapping: None, frames: frames.into() });
        }
        profile.set_mappings(vec![Mapping {
            start: ProcessAddress(start),
            end: ProcessAddress(start + 10),
            path: "/app".into(),
            ..Mapping::default()
        }]);
        for (stack, span, objects, bytes) in samples {
            let labels: Vec<Label> = span.iter().map(|span| Label::new(SPAN_LABEL, span)).collect();
            profile.samples.add(&stack, &labels, &[objects, bytes]);
        }
        profile
    })
}

fn view_options() -> impl Strategy<Value = ViewOptions> {
    any::<(bool, bool)>().prop_map(|(all_frames, is_grouped)| ViewOptions {
        all_frames,
        group_by: is_grouped.then_some(SPAN_LABEL),
        ..ViewOptions::default()
    })
}

/// Stacks of addresses, each with its objects and their size.
fn dumped_stacks() -> impl Strategy<Value = Vec<(Vec<u64>, u64, u64)>> {
    vec((vec(1..9_u64, 0..5), 1..50_u64, (3..26_u32).prop_map(|bits| 1 << bits)), 0..20)
}

fn dump_of(stacks: &[(Vec<u64>, u64, u64)]) -> String {
    let mut dump = "heap_v2/524288\n".to_owned();
    for (stack, objects, size) in stacks {
        let addresses: String = stack.iter().map(|address| format!(" {address:#x}")).collect();
        writeln!(dump, "@{addresses}\n  t*: {objects}: {} [0: 0]", objects * size).unwrap();
    }
    dump + "\nMAPPED_LIBRARIES:\n"
}

fn read(bytes: &[u8]) -> crate::error::Result<Profile> {
    super::read(bytes, &ReadOptions::default()).map(|parsed| parsed.profile)
}

fn totals(profile: &Profile) -> [i64; 2] {
    [profile.total(0), profile.total(1)]
}

fn bytes_by_names(profile: &Profile) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for (stack, bytes) in profile.to_stacks(profile.metrics.len() - 1) {
        *sums.entry(stack).or_default() += bytes;
    }
    sums.retain(|_, bytes| *bytes != 0);
    sums
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::with_cases(128)
    })]

    #[test]
    fn pprof_gives_back_every_sample(profile in profiles()) {
        let samples = |profile: &Profile| -> Vec<_> {
            let frames = |stack: &[LocationId]| stack.iter().map(|&id| {
                (profile.location(id).address, profile.location(id).frames.clone())
            }).collect::<Vec<_>>();
            profile.samples.iter().map(|row| (frames(row.stack), row.labels.to_vec(), row.values.to_vec())).collect()
        };
        let back = read(&pprof::write(&profile)).unwrap();
        prop_assert_eq!(samples(&back), samples(&profile));
        prop_assert_eq!((&back.metrics, &back.mappings[0]), (&profile.metrics, &profile.mappings[0]));
    }

    #[test]
    fn folded_gives_back_every_stack(profile in profiles(), options in view_options()) {
        let view = View::new(&profile, &options).unwrap();
        let back = read(&folded::write(&view, false)).unwrap();
        prop_assert_eq!(bytes_by_names(&back), bytes_by_names(&view.profile));
    }

    #[test]
    fn a_dump_is_scaled_stack_by_stack(stacks in dumped_stacks()) {
        let scaled = |&(_, objects, size): &(_, u64, u64)| (objects * size) as f64 / (1.0 - (size as f64 / -524_288.0).exp());
        let total = heap_v2::read(dump_of(&stacks).as_bytes()).unwrap().total(1);
        prop_assert!((total as f64 - stacks.iter().map(scaled).sum::<f64>()).abs() <= stacks.len() as f64);
    }

    #[test]
    fn a_cut_dump_gives_its_first_stacks_and_says_so(stacks in dumped_stacks(), cut in any::<Index>()) {
        let dump = dump_of(&stacks);
        let heading = "heap_v2/524288\n".len();
        let kept = &dump[..heading + cut.index(dump.find("MAPPED").unwrap() - heading)];
        let (profile, whole_stacks) = (read(kept.as_bytes()).unwrap(), kept.matches(']').count());
        prop_assert_eq!(totals(&profile), totals(&read(dump_of(&stacks[..whole_stacks]).as_bytes()).unwrap()));
        prop_assert!(profile.notes[0].contains("cut off"));
    }

    #[test]
    fn no_transform_changes_a_total(profile in profiles(), options in view_options(), limit in 1..9_usize, by_line: bool) {
        let view = View::new(&profile, &options).unwrap();
        prop_assert_eq!(totals(&view.profile), totals(&profile));
        prop_assert_eq!(totals(&profile.shrunk_to(limit)), totals(&profile));
        let sites = RankedSite::all(&view, None, &SiteOptions { by_line, group_by: options.group_by });
        prop_assert_eq!(Amount::of(&sites).value, profile.total(1));
        let reversed = read(&folded::write(&view, true)).unwrap();
        prop_assert_eq!(reversed.total(0), profile.total(1));
    }

    #[test]
    fn focus_and_ignore_share_the_total(profile in profiles(), options in view_options(), name in select(NAMES)) {
        let pattern = Some(Pattern::new(name).unwrap());
        let focused = View::new(&profile, &ViewOptions { focus: pattern.clone(), ..options.clone() }).unwrap();
        let rest = View::new(&profile, &ViewOptions { ignore: pattern, ..options }).unwrap();
        prop_assert_eq!(focused.total() + rest.total(), profile.total(1));
    }

    #[test]
    fn a_diff_is_after_minus_before(before in profiles(), after in profiles()) {
        let change = Profile::diff(&before, &after).unwrap();
        prop_assert_eq!(totals(&change), [0, 1].map(|metric| after.total(metric) - before.total(metric)));
        prop_assert_eq!(Profile::diff(&after, &after).unwrap().samples.len(), 0);

        let aligned = crate::analysis::ranking::align([before.clone(), after.clone()]).unwrap();
        prop_assert_eq!(aligned.each_ref().map(totals), [totals(&before), totals(&after)]);
        let mut expected = bytes_by_names(&aligned[1]);
        bytes_by_names(&aligned[0]).into_iter().for_each(|(stack, bytes)| *expected.entry(stack).or_default() -= bytes);
        expected.retain(|_, bytes| *bytes != 0);
        prop_assert_eq!(bytes_by_names(&change), expected);
    }
}
