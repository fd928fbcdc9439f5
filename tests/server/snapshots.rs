//! The numbers of a `Snapshot`.

use std::hint::black_box;

use heaplens::{ErrorKind, FlamegraphOptions, snapshot};

use crate::common::{in_own_process, post};
use crate::server;

/// So large that every one is sampled.
const BLOCK: i64 = 16 << 20;
/// The test harness may have a sample or two of its own.
const SLACK: i64 = 4 << 20;

#[inline(never)]
fn load_index(blocks: i64) -> (Vec<u8>, u32) {
    (black_box(Vec::with_capacity((blocks * BLOCK) as usize)), line!())
}

#[inline(never)]
fn fill_cache() -> Vec<u8> {
    black_box(Vec::with_capacity(BLOCK as usize))
}

#[test]
fn a_snapshot_has_a_total_and_its_sites_and_a_diff_says_where_the_bytes_came_from() {
    in_own_process(&[], || {
        let (_kept, released) = (load_index(2), fill_cache());
        let before = snapshot().unwrap();
        assert!((before.total() as i64 - 3 * BLOCK).abs() < SLACK, "{}", before.total());
        let [first, second] = &before.top(2)[..] else { panic!("{:?}", before.top(2)) };
        assert!(first.function.ends_with("load_index") && first.bytes == 2 * BLOCK, "{first}");
        assert!(second.function.ends_with("fill_cache") && second.bytes == BLOCK, "{second}");
        assert_eq!(before.top(usize::MAX).iter().map(|site| site.bytes).sum::<i64>(), before.total() as i64);

        drop(released);
        let (_added, line) = load_index(4);
        let after = snapshot().unwrap();
        let diff = after.diff(&before).unwrap();
        assert_eq!(diff.total(), after.total() as i64 - before.total() as i64);
        assert_eq!(Vec::from_iter(diff.top(2).iter().map(|site| site.bytes)), [4 * BLOCK, -BLOCK]);
        assert!((diff.margin() as i64) < SLACK, "{diff}");
        let (text, place) = (diff.to_string(), format!("snapshots.rs:{line})"));
        let rows: Vec<&str> = text.lines().collect();
        assert!(rows[0].starts_with("The heap grew by ") && rows[1].starts_with("  +64.0 MiB in "), "{text}");
        assert!(rows[1].ends_with(&place) && rows[2].starts_with("  -16.0 MiB"), "{text}");
        let svg = diff.svg(&FlamegraphOptions::new()).unwrap();
        assert!(["released", "fill_cache", "load_index"].iter().all(|word| svg.contains(word)), "{svg}");
        assert_eq!(before.diff(&after).unwrap().total(), -diff.total());
        assert_eq!(after.diff(&after).unwrap().top(1), []);

        post(server(), "/sampling/stop").ok();
        post(server(), "/sampling/start").ok();
        assert_eq!(snapshot().unwrap().diff(&after).unwrap_err().kind(), ErrorKind::Unavailable);
    });
}
