//! The healthy cache: it fills within seconds, and then replaces its entries.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use lru::LruCache;

use crate::app::App;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(500).unwrap();
const PRODUCTS: u64 = 4_001;

pub struct Catalog(Mutex<LruCache<u64, Arc<String>>>);

impl Catalog {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(CAPACITY)))
    }
}

pub async fn product(State(app): State<Arc<App>>, Path(id): Path<u64>) -> String {
    let id = id.wrapping_mul(id) % PRODUCTS;
    let page = app.catalog.0.lock().unwrap().get_or_insert(id, || Arc::new(describe(id))).clone();
    page[..200].to_owned()
}

fn describe(id: u64) -> String {
    format!("Product {id:07}.").repeat(3_000)
}
