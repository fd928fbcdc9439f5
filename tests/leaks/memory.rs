//! Real processes get the right explanation of their RSS.

use std::hint::black_box;
use std::net::SocketAddr;
use std::ops::Range;

use heaplens::Config;
use serde_json::Value;

use crate::common::{get, in_own_process};
use crate::{MIB, serve, size};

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
    let options = "dirty_decay_ms:-1";
    in_own_process(&[("_RJEM_MALLOC_CONF", options), ("MALLOC_CONF", options)], || {
        let address = serve(Config::new());
        drop(black_box(vec![vec![1_u8; MIB]; 150]));
        assert_gap(address, "freed_not_returned", 135.0..170.0, "dirty_decay_ms");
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
