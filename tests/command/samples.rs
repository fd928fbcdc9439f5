//! Public profiles with known answers, from `$HEAPLENS_SAMPLES` or `../shared/samples`.

use crate::desk::Desk;

fn sample(name: &str) -> String {
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/samples").to_owned();
    let dir = std::fs::canonicalize(std::env::var("HEAPLENS_SAMPLES").unwrap_or(beside));
    format!("'{}'", dir.expect("set HEAPLENS_SAMPLES").join(name).display())
}

#[test]
#[ignore = "needs the public samples"]
fn each_gives_its_total_also_after_conversion() {
    let desk = Desk::new();
    for (name, metric, expected, tolerance) in [
        ("clickhouse-subset.heap", "inuse_space", 90_662_471, 7),
        ("alloy-go-heap.before.pprof", "inuse_space", 1_049_360, 0),
        ("alloy-go-heap.after.pprof", "inuse_space", 1_049_360, 0),
        ("parca-alloc_objects.pb.gz", "inuse_space", 14_730_706, 0),
        ("parca-alloc_space_delta.pb.gz", "alloc_space", 80_453_753_612, 0),
        ("parca-profile-with-labels.pb.gz", "samples", 462, 0),
        ("parca-normal-cpu.stripped.pprof", "cpu", 9_070_000_000, 0),
    ] {
        let source = format!("{} --metric {metric}", sample(name));
        let total = desk.json(&format!("heaplens top {source}"))["total"].as_i64().unwrap();
        assert!(total.abs_diff(expected) <= tolerance, "{name}: {total}");
        for format in ["folded", "pprof"] {
            let again = desk
                .json(&format!("heaplens convert {source} --to {format} | heaplens top - --metric {metric}"));
            assert_eq!(again["total"], total, "{name} as {format}");
        }
        assert!(
            desk.output(&format!("heaplens flame {source}")).contains(&format!("data-total=\"{total}\""))
        );
    }
}

#[test]
#[ignore = "needs the public samples"]
fn the_odd_ones_are_explained() {
    let desk = Desk::new();
    desk.run(&format!("heaplens top {}", sample("pprof-cppbench.heap"))).assert_refusal(1, "gperftools");
    desk.run(&format!("heaplens top {}", sample("parca-normal-cpu.stripped.pprof")))
        .warns("100.0% of the total");
    let change = desk.json(&format!("heaplens top {}", sample("parca-alloc_space_delta.pb.gz")));
    assert!(change["margin"].is_null() && change["total"].is_i64());
    let [before, after] = ["before", "after"].map(|when| sample(&format!("alloy-go-heap.{when}.pprof")));
    assert_eq!(desk.json(&format!("heaplens diff {before} {after}"))["change"], 0);
    let cpu = sample("parca-normal-cpu.stripped.pprof");
    desk.run(&format!("heaplens diff {before} {cpu}")).assert_refusal(1, "measure different things");
}
