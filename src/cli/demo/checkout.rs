//! The leak: receipts wait for a mailer that nobody started.

use std::sync::Mutex;

use crate::sync::lock;

pub(super) const RECEIPT_BYTES: usize = 128 << 10;
/// A demo left running must not take the machine's memory.
const MAX_RECEIPTS: usize = (256 << 20) / RECEIPT_BYTES;

#[derive(Default)]
pub(super) struct Checkout {
    unsent_receipts: Mutex<Vec<Vec<u8>>>,
}

impl Checkout {
    pub(super) async fn place_order(&self, customer: u64) {
        tokio::time::sleep(super::backend::DELAY).await;
        leak_receipt(&mut lock(&self.unsent_receipts), customer);
    }
}

#[inline(never)]
fn leak_receipt(unsent: &mut Vec<Vec<u8>>, customer: u64) {
    if unsent.len() < MAX_RECEIPTS {
        unsent.push(vec![b'0' + (customer % 10) as u8; RECEIPT_BYTES]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leak_stops_at_its_cap() {
        let mut unsent = vec![Vec::new(); MAX_RECEIPTS - 1];
        (0..3).for_each(|customer| leak_receipt(&mut unsent, customer));
        assert_eq!(unsent.len() * RECEIPT_BYTES, 256 << 20);
    }
}
