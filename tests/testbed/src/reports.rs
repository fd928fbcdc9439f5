//! `spike`: every 20 seconds, an export holds all its rows for a moment.

use std::time::Duration;

use tokio::time::sleep;

use crate::faults::Fault;

const ROWS: usize = 200;
const ROW_BYTES: usize = 1 << 20;

pub async fn export_now_and_then() {
    loop {
        sleep(Duration::from_secs(5)).await;
        if Fault::Spike.is_on() {
            let rows: Vec<Vec<u8>> = (0..ROWS).map(|_| vec![b'x'; ROW_BYTES]).collect();
            sleep(Duration::from_millis(1_500)).await;
            std::hint::black_box(rows);
        }
        sleep(Duration::from_secs(15)).await;
    }
}
