use super::*;

const NO_LIMIT: Pressure = Pressure { used: 0, limit: None };

fn of(readings: Readings) -> Breakdown {
    Breakdown::new(readings, None, NO_LIMIT)
}

#[test]
fn the_parts_add_up_whatever_is_read() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut size = || random.u64(..1 << 40) >> random.u32(..41);
    let sum = |parts: &[Part]| parts.iter().map(|part| part.bytes).sum::<u64>();
    let allocators = [Allocator::Jemalloc, Allocator::Glibc, Allocator::Mimalloc, Allocator::Unknown];
    for (round, allocator) in allocators.into_iter().cycle().take(4_000).enumerate() {
        #[rustfmt::skip]
        let readings = Readings {
            allocator, allocated: size(), margin: size() * (size() % 2), is_incomplete: round % 5 == 0,
            tuning: Tuning { is_malloc_unseen: round % 7 < 4, sample_interval: size(), ..Tuning::default() },
            unwritten: (round % 3 > 0).then(|| Estimate { bytes: size(), margin: size() }),
            large_blocks: size(), huge_blocks: size(), unsampled: size(), in_arenas: size(), profiler: size(),
            fragmentation: size(), padding: size(), cached: size(), unreturned: size(), lazily_returned: size(),
            metadata: size(), mapped: size(), anonymous: size(), mapped_files: size(), shared: size(),
            swapped: size(), peak_rss: size(), threads: size(),
            mappings: AnonymousMappings {
                brk: size(), thread_arenas: size(), stacks: size(), marked: size(), marked_size: size(),
                marked_huge: size(), plain: size(),
            },
        };
        let breakdown = of(readings);
        assert_eq!(sum(&breakdown.parts.list()), breakdown.rss, "{readings:?}");
        for part in breakdown.parts.list() {
            assert!(sum(&Vec::from_iter(breakdown.within_parts.of(&part))) <= part.bytes, "{readings:?}");
        }

        let [this_process, other_processes, tmpfs, page_cache, usage] = [(); 5].map(|()| size());
        let claims = CgroupParts { this_process, other_processes, tmpfs, page_cache, kernel: 0 };
        assert_eq!(sum(&CgroupBreakdown::new(2, None, usage, claims).parts.list()), usage);
    }
}

#[test]
fn unmarked_mappings_are_foreign_only_if_jemalloc_marks_its_own() {
    let live = |marked_size| {
        let mappings = AnonymousMappings { marked_size, plain: 300 * MIB, ..AnonymousMappings::default() };
        let (allocated, anonymous) = (210 * MIB, 310 * MIB);
        of(Readings { allocated, mapped: allocated, anonymous, mappings, ..Readings::default() })
            .parts
            .live_heap
    };
    assert_eq!((live(220 * MIB), live(0)), (10 * MIB, 210 * MIB));
}

#[test]
fn swapped_heap_is_not_called_untouched() {
    let readings =
        Readings { allocated: 90 * MIB, anonymous: 10 * MIB, swapped: 80 * MIB, ..Readings::default() };
    assert_eq!(of(readings).untouched, 0);
}

#[test]
fn page_cache_is_the_gap_only_under_a_limit() {
    let readings = Readings { allocated: 50 * MIB, anonymous: 52 * MIB, ..Readings::default() };
    let claims = CgroupParts { this_process: 52 * MIB, page_cache: 400 * MIB, ..CgroupParts::default() };
    let gap = |limit| {
        Breakdown::new(readings, Some(CgroupBreakdown::new(2, limit, 455 * MIB, claims)), NO_LIMIT)
            .largest_gap
    };
    assert_eq!((gap(Some(512 * MIB)).as_deref(), gap(None)), (Some("page_cache"), None));
}

#[test]
fn sampling_error_is_neither_fragmentation_nor_untouched() {
    for allocated in [970 * MIB, 1030 * MIB] {
        let (allocator, unwritten) = (Allocator::Mimalloc, Some(Estimate::default()));
        let (margin, anonymous) = (45 * MIB, 1000 * MIB);
        let memory =
            of(Readings { allocator, allocated, margin, unwritten, anonymous, ..Readings::default() });
        assert_eq!((memory.parts.live_heap, memory.untouched), (anonymous, 0));
    }
}

#[test]
fn an_old_account_of_glibcs_still_shows_its_arenas_growing_empty() {
    let mappings = AnonymousMappings { thread_arenas: 300 * MIB, ..AnonymousMappings::default() };
    let (allocated, fragmentation) = (100 * MIB, 50 * MIB);
    let old = Readings { allocated, in_arenas: allocated, fragmentation, ..Readings::default() };
    let memory = of(Readings { allocator: Allocator::Glibc, anonymous: 300 * MIB, mappings, ..old });
    assert_eq!(memory.parts.fragmentation, 200 * MIB);
}

#[test]
fn a_mapping_that_glibc_made_before_sampling_began_is_not_denied_to_be_its() {
    let mappings = AnonymousMappings { plain: 100 * MIB, ..AnonymousMappings::default() };
    let readings =
        Readings { allocator: Allocator::Glibc, anonymous: 100 * MIB, mappings, ..Readings::default() };
    for is_incomplete in [false, true] {
        let summary = of(Readings { is_incomplete, ..readings }).summary;
        assert_eq!(summary.contains("large blocks from before sampling began"), is_incomplete, "{summary}");
    }
}

#[test]
fn the_flamegraph_is_said_to_show_what_there_is_to_save_only_if_the_heap_is_most_of_it() {
    for (allocated, is_said) in [(MIB, false), (100 * MIB, true)] {
        let readings = Readings { allocated, anonymous: allocated + 10 * MIB, ..Readings::default() };
        let summary = of(readings).summary;
        assert_eq!(summary.contains("the flamegraph shows"), is_said, "{summary}");
    }
}

#[test]
fn advice_names_only_what_is_not_set_yet() {
    let bytes = 100 * MIB;
    let base = Readings { anonymous: bytes, threads: 300, ..Readings::default() };
    let (dirty, cached) = (Readings { unreturned: bytes, ..base }, Readings { cached: bytes, ..base });
    let metadata = Readings { metadata: bytes, ..base };
    let padded =
        Readings { fragmentation: bytes, padding: bytes, allocated: 400 * MIB, anonymous: 5 * bytes, ..base };
    let none = Tuning::default();
    let dense =
        Tuning { has_paged_samples: true, sample_interval: 32 << 10, pads_large_blocks: true, ..none };
    for (readings, tuning, expected) in [
        (dirty, Tuning { decay_ms: 10_000, ..none }, "`background_thread:true,dirty_decay_ms:1000`"),
        (dirty, Tuning { decay_ms: 1_000, ..none }, "`background_thread:true`"),
        (dirty, Tuning { decay_ms: -1, has_background_thread: true, ..none }, "`dirty_decay_ms:1000`"),
        (dirty, Tuning { decay_ms: 1_000, has_background_thread: true, ..none }, "reuse large buffers"),
        (Readings { lazily_returned: bytes, ..dirty }, none, "`muzzy_decay_ms:0`"),
        (cached, Tuning { max_cached_size: 32 << 10, ..none }, "`tcache_max:1024`"),
        (cached, Tuning { max_cached_size: 1024, ..none }, "`tcache:false`"),
        (metadata, Tuning { arenas: 256, ..none }, "`narenas:4`"),
        (Readings { threads: 2_000, ..metadata }, Tuning { arenas: 4, ..none }, "fewer threads"),
        (Readings { threads: 8, peak_rss: 30 * bytes, ..metadata }, Tuning { arenas: 256, ..none }, "spike"),
        (padded, dense, "interval=512KiB"),
        (padded, Tuning { has_paged_samples: false, ..dense }, "`cache_oblivious:false`"),
    ] {
        let summary = of(Readings { tuning, ..readings }).summary;
        assert!(summary.contains(expected), "{expected}: {summary}");
    }
}

#[test]
fn an_older_services_answer_is_read() {
    let mut json = serde_json::to_value(of(Readings::default())).unwrap();
    for added in ["within_parts", "peak_rss", "allocator", "size_classes", "notes"] {
        json.as_object_mut().unwrap().remove(added).unwrap();
    }
    assert_eq!(serde_json::from_value::<Breakdown>(json).unwrap().peak_rss, None);
}
