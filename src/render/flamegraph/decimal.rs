//! Writes a graph's many coordinates. `{:.3}` is exact for any float, and takes ten times as long.

use std::fmt;

/// A small number that is not negative, shown with this many places after the point, and at least one.
pub(super) struct Decimal<const PLACES: usize>(pub(super) f64);

impl<const PLACES: usize> fmt::Display for Decimal<PLACES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = (self.0 * 10_f64.powi(PLACES as i32)).round_ties_even() as u32;
        let mut text = [b'.'; 16];
        let (point, mut start) = (text.len() - 1 - PLACES, text.len());
        while rest > 0 || start >= point {
            start -= 1;
            if start != point {
                text[start] = b'0' + (rest % 10) as u8;
                rest /= 10;
            }
        }
        f.write_str(str::from_utf8(&text[start..]).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_the_standard_library_writes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let any = (0..2_000).map(|index| random.f64() * [0.01, 1.0, 1_200.0][index % 3]);
        for number in any.chain([0.0, 0.125, 0.375, 9.9996, 100.0, 1_190.0]) {
            let ours = format!("{} {} {}", Decimal::<1>(number), Decimal::<2>(number), Decimal::<3>(number));
            assert_eq!(ours, format!("{number:.1} {number:.2} {number:.3}"));
        }
    }
}
