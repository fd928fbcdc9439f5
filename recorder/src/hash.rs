//! Quick hashes for the tables. They need not resist an attacker.

/// Spreads keys that differ in few bits, such as addresses, over all 64.
#[inline]
pub(crate) const fn mix(key: u64) -> u64 {
    let product = (key ^ 0x243f_6a88_85a3_08d3) as u128 * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

pub(crate) fn hash(seed: u64, bytes: &[u8]) -> u64 {
    // Four chains at once, since each step waits for a multiplication.
    let (blocks, rest) = bytes.as_chunks::<32>();
    let mut lanes = [seed; 4];
    for block in blocks {
        for (lane, word) in lanes.iter_mut().zip(block.as_chunks().0) {
            *lane = mix(*lane ^ u64::from_le_bytes(*word));
        }
    }
    let last_words =
        rest.chunks(8).map(|bytes| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    lanes.into_iter().chain(last_words).fold(0, |hash, word| mix(hash ^ word))
}
