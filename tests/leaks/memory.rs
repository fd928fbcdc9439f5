//! Real processes get the right explanation of their RSS.

use std::hint::black_box;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Barrier;
use std::thread;

use heaplens::Config;
use serde_json::Value;

use crate::common::{get, in_own_process};
use crate::{MIB, heaplens, serve, size};

fn sum(parts: &Value) -> u64 {
    parts.as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_gap(address: SocketAddr, gap: &str, mebibytes: Range<f64>, words: &str) -> Value {
    let memory = get(address, "/memory").json();
    assert_eq!(memory["largest_gap"], gap, "{memory}");
    assert!(mebibytes.contains(&size(memory["parts"].get(gap).unwrap_or(&memory[gap]))), "{memory}");
    assert!(memory["summary"].as_str().unwrap().contains(words), "{memory}");
    assert_eq!(memory["rss"], sum(&memory["parts"]));

    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: Vec<f64> = statm.split_whitespace().map(|count| count.parse().unwrap()).collect();
    let page_sizes = [4_096.0, 16_384.0, 65_536.0];
    assert!(page_sizes.iter().any(|page| (pages[1] * page / MIB as f64 - size(&memory["rss"])).abs() < 8.0));
    memory
}

fn map_and_touch(bytes: usize) -> memmap2::MmapMut {
    let mut mapping = memmap2::MmapMut::map_anon(bytes).unwrap();
    mapping.fill(1);
    mapping
}

fn with_options(options: &str) -> [(&str, &str); 2] {
    [("_RJEM_MALLOC_CONF", options), ("MALLOC_CONF", options)]
}

#[test]
fn an_anonymous_mapping_is_outside_jemalloc() {
    in_own_process(&[], || {
        let (address, _mapping) = (serve(Config::new()), map_and_touch(200 * MIB));
        assert_gap(address, "outside_jemalloc", 198.0..215.0, "mmap");
    });
}

#[test]
fn freeing_nine_small_objects_in_ten_is_fragmentation() {
    in_own_process(&[], || {
        let address = serve(Config::new());
        let mut objects: Vec<Option<Box<[u8; 256]>>> =
            (0..200 * MIB / 256).map(|_| Some(Box::new([1; 256]))).collect();
        objects.chunks_mut(10).for_each(|ten| ten[1..].fill(None));
        let memory = assert_gap(address, "fragmentation", 170.0..200.0, "surviving objects");
        assert!((20.0..35.0).contains(&size(&memory["parts"]["live_heap"])), "{memory}");
        black_box(objects);
    });
}

#[test]
fn a_reservation_is_untouched_and_does_not_hide_a_mapping() {
    in_own_process(&[], || {
        let (address, _reserved) = (serve(Config::new()), black_box(Vec::<u8>::with_capacity(256 * MIB)));
        let _mapping = map_and_touch(100 * MIB);
        let memory = assert_gap(address, "untouched", 245.0..265.0, "never touched");
        assert!((98.0..115.0).contains(&size(&memory["parts"]["outside_jemalloc"])), "{memory}");
    });
}

#[test]
fn what_jemalloc_keeps_after_a_free_is_not_yet_returned() {
    in_own_process(&with_options("dirty_decay_ms:-1"), || {
        let address = serve(Config::new());
        drop(black_box(vec![vec![1_u8; MIB]; 150]));
        assert_gap(address, "freed_not_returned", 135.0..170.0, "dirty_decay_ms");
    });
}

#[test]
fn unwritten_pages_are_the_live_heaps_only_if_they_lie_in_its_blocks() {
    in_own_process(&with_options("dirty_decay_ms:-1"), || {
        let (address, _written) = (serve(Config::new()), black_box(vec![vec![1_u8; MIB]; 100]));
        let _reserved = black_box([(); 20].map(|()| Vec::<u8>::with_capacity(4 * MIB)));
        let never_written = black_box([(); 20].map(|()| Vec::<u8>::with_capacity(4 * MIB)));
        drop((black_box(vec![vec![1_u8; MIB]; 60]), never_written));
        let memory = get(address, "/memory").json();
        assert!((98.0..108.0).contains(&size(&memory["parts"]["live_heap"])), "{memory:#}");
        assert!((74.0..86.0).contains(&size(&memory["untouched"])), "{memory:#}");
        assert!((52.0..68.0).contains(&size(&memory["parts"]["freed_not_returned"])), "{memory:#}");
    });
}

#[test]
fn idle_threads_that_hold_nothing_are_no_live_heap() {
    in_own_process(&[], || {
        static STARTED: Barrier = Barrier::new(201);
        let address = serve(Config::new());
        for _ in 0..200 {
            thread::spawn(|| {
                (1..=8).for_each(|pages| drop(black_box(vec![vec![1_u8; pages << 12]; 8])));
                STARTED.wait();
                loop {
                    thread::park();
                }
            });
        }
        STARTED.wait();
        let memory = assert_gap(address, "freed_not_returned", 100.0..400.0, "tcache_max");
        assert!(
            size(&memory["allocated"]) < 8.0 && size(&memory["within_parts"]["thread_caches"]) > 100.0,
            "{memory:#}"
        );
        assert!(size(&memory["within_parts"]["stacks"]) > 1.5, "{memory:#}");
    });
}

#[test]
#[cfg(not(feature = "unprefixed"))]
fn a_worker_threads_malloc_is_not_hidden_by_untouched_capacity() {
    in_own_process(&[], || {
        let address = serve(Config::new());
        let worker = thread::spawn(|| {
            let block = || {
                #[allow(unsafe_code)]
                // SAFETY: the block has this size.
                unsafe {
                    black_box(libc::malloc(4096)).cast::<u8>().write_bytes(1, 4096)
                };
            };
            // jemalloc then maps next to glibc's arena, and the kernel may join the two.
            let reserve = |_| {
                (0..10 * MIB / 4096).for_each(|_| block());
                Vec::<u8>::with_capacity(8 * MIB)
            };
            Vec::from_iter((0..20).map(reserve))
        });
        let _reserved = worker.join().unwrap();
        let memory = assert_gap(address, "outside_jemalloc", 198.0..215.0, "from C's malloc");
        assert!((198.0..205.0).contains(&size(&memory["within_parts"]["c_malloc"])), "{memory:#}");
        assert!(
            size(&memory["untouched"]) > 155.0 && size(&memory["parts"]["live_heap"]) < 8.0,
            "{memory:#}"
        );
    });
}

#[test]
fn metadata_that_a_spike_left_is_blamed_on_the_spike() {
    in_own_process(&with_options("narenas:4,dirty_decay_ms:0"), || {
        let address = serve(Config::new());
        // Its metadata must outweigh this program's file, all of which is resident just after it was linked.
        drop(black_box(vec![vec![1_u8; 2048]; 500 * 1024]));
        let memory = assert_gap(address, "allocator_metadata", 16.0..60.0, "left from a spike");
        assert!(size(&memory["peak_rss"]) > 600.0 && !memory.to_string().contains("narenas"), "{memory:#}");
    });
}

#[test]
fn the_site_that_pins_pages_is_named_and_not_the_one_that_holds_most() {
    #[inline(never)]
    fn packed() -> Vec<u8> {
        black_box(Vec::from([1; 512]))
    }
    #[inline(never)]
    fn survivor() -> Vec<u8> {
        black_box(Vec::from([2; 512]))
    }
    in_own_process(&with_options("lg_prof_sample:17"), || {
        let address = serve(Config::new().snapshot_interval(std::time::Duration::ZERO));
        let _packed = Vec::from_iter((0..40 * MIB / 512).map(|_| packed()));
        let many = Vec::from_iter((0..80 * MIB / 512).map(|_| survivor()));
        let _survivors = Vec::from_iter(many.into_iter().step_by(8));
        let memory = assert_gap(address, "fragmentation", 66.0..80.0, "512 bytes");
        let class = &memory["size_classes"][0];
        assert!((68.0..72.0).contains(&size(&class["free"])), "{memory:#}");
        // With jemalloc's own sampler, only the bytes that each site holds are known.
        let (sites, first) =
            (class["sites"].as_array().unwrap(), if cfg!(feature = "unprefixed") { 1 } else { 0 });
        assert!(sites[first]["function"].to_string().contains("survivor"), "{memory:#}");
        // There, a stray sample of this size is listed too.
        assert!(sites.len() == 1 || cfg!(feature = "unprefixed"), "{memory:#}");

        let url = format!("http://{address}");
        assert_eq!(heaplens(&["memory", &url, "--json"]).json()["size_classes"][0]["size"], 512);
        let (table, page) = (heaplens(&["memory", &url]).stdout, get(address, "/").text());
        let row = |words: [&str; 2]| table.lines().any(|line| words.iter().all(|it| line.contains(it)));
        assert!(
            row(["  Fragmentation ", "<- the largest gap"]) && row(["survivor", "memory.rs:"]),
            "{table}"
        );
        assert!(page.split_once("Fragmentation by size class").unwrap().1.contains("survivor</code> "));
    });
}

#[test]
fn the_metrics_are_well_formed_and_add_up() {
    in_own_process(&[], || {
        let address = serve(Config::new().memory_limit(1 << 30));
        let text = get(address, "/metrics").text();
        let samples =
            text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        let samples: Vec<(&str, u64)> = samples
            .map(|(series, value)| (series.split('{').next().unwrap(), value.parse().unwrap()))
            .collect();
        assert!(samples.iter().all(|(name, _)| text.matches(&format!("# TYPE {name} gauge\n")).count() == 1));
        let total =
            |name: &str| samples.iter().filter(|sample| sample.0 == name).map(|sample| sample.1).sum::<u64>();
        assert!(total("heaplens_rss_bytes") > MIB as u64 && total("heaplens_limit_bytes") == 1 << 30);
        assert_eq!(total("heaplens_rss_part_bytes"), total("heaplens_rss_bytes"));
        assert_eq!(total("heaplens_cgroup_part_bytes"), total("heaplens_cgroup_usage_bytes"));
    });
}
