//! The arithmetic of sampling: scaling counts up, and how far the result may be off.
//!
//! Both our sampler and jemalloc's pick bytes as a Poisson process, so a block is picked with a chance that depends only
//! on its size.

/// Standard deviations in a 95% margin.
const MARGIN_DEVIATIONS: f64 = 1.96;

/// The chance that a block of `size` bytes is sampled.
pub(crate) fn chance(size: f64, interval: u64) -> f64 {
    if interval <= 1 { 1.0 } else { -(-size / interval as f64).exp_m1() }
}

/// The objects and bytes that sampled `objects` and `bytes` of one stack stand for.
pub(crate) fn scale(objects: u64, bytes: u64, interval: u64) -> (i64, i64) {
    if objects == 0 || bytes == 0 {
        return (0, 0);
    }
    let chance = chance(bytes as f64 / objects as f64, interval);
    ((objects as f64 / chance).round() as i64, (bytes as f64 / chance).round() as i64)
}

/// The variance of an estimate of `bytes`, held in about `objects` blocks of one size.
pub(crate) fn byte_variance(objects: f64, bytes: f64, interval: u64) -> f64 {
    if objects <= 0.0 || bytes <= 0.0 {
        // Sizes unknown: small blocks are the worst case.
        return bytes.abs() * interval as f64;
    }
    let size = bytes / objects;
    let chance = chance(size, interval);
    bytes * size * (1.0 - chance) / chance
}

/// Half the width of the 95% interval. Variances of different samples add.
pub(crate) fn margin(variance: f64) -> i64 {
    (MARGIN_DEVIATIONS * variance.sqrt()).round() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: u64 = 512 * 1024;

    #[test]
    fn a_small_block_stands_for_an_interval_and_a_huge_one_for_itself() {
        assert_eq!(scale(1, 64, INTERVAL), (8_193, 524_320));
        assert_eq!(scale(2, 128 << 20, INTERVAL), (2, 128 << 20));
        assert_eq!(scale(0, 0, INTERVAL), (0, 0));
    }

    #[test]
    fn the_margin_holds_nineteen_times_in_twenty() {
        let mut random = fastrand::Rng::with_seed(7);
        let (blocks, size) = (2_000, 65_536);
        let within = (0..1_000)
            .filter(|_| {
                let sampled =
                    (0..blocks).filter(|_| random.f64() < chance(size as f64, INTERVAL)).count() as u64;
                let (objects, bytes) = scale(sampled, sampled * size, INTERVAL);
                let error = (bytes - blocks * size as i64).abs();
                error <= margin(byte_variance(objects as f64, bytes as f64, INTERVAL))
            })
            .count();
        assert!((930..=970).contains(&within), "{within}");
    }
}
