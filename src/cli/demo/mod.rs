//! A small shop that sends itself customers. Its cache fills and levels off, its pages come and go, and
//! its checkout leaks.

mod backend;
mod catalog;
mod checkout;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{interval, sleep};
use tracing::{Instrument, info_span};

use self::catalog::Catalog;
use self::checkout::{Checkout, RECEIPT_BYTES};

const PAGE_VIEWS_PER_SECOND: u32 = 200;

/// `leak_rate` is in bytes a second.
pub(super) async fn run(leak_rate: u64) {
    let (catalog, checkout) = (Arc::new(Catalog::default()), Arc::new(Checkout::default()));
    let mut page_views = interval(Duration::from_secs(1) / PAGE_VIEWS_PER_SECOND);
    let order_gap = Duration::from_secs_f64(RECEIPT_BYTES as f64 / leak_rate.max(1) as f64);
    let mut orders = interval(order_gap.max(Duration::from_micros(100)));
    for customer in 0_u64.. {
        let request = info_span!("request");
        tokio::select! {
            _ = page_views.tick() => tokio::spawn(browse(catalog.clone(), customer).instrument(request)),
            _ = orders.tick() => tokio::spawn(buy(checkout.clone(), customer).instrument(request)),
        };
    }
}

async fn browse(catalog: Arc<Catalog>, customer: u64) {
    let product = info_span!("lookup").in_scope(|| catalog.product(customer));
    let page = info_span!("render").in_scope(|| render_page(&product));
    sleep(backend::DELAY).await;
    std::hint::black_box(page);
}

async fn buy(checkout: Arc<Checkout>, customer: u64) {
    checkout.place_order(customer).instrument(info_span!("checkout")).await;
}

#[inline(never)]
fn render_page(product: &[u8]) -> Vec<u8> {
    [b"<html>", &product.repeat(8)[..], b"</html>"].concat()
}
