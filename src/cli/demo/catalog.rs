//! A bounded cache: large, and no leak.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

const PRODUCT_BYTES: usize = 56 << 10;
const CACHED_PRODUCTS: usize = (48 << 20) / PRODUCT_BYTES;
const PRODUCTS: u64 = 5_003;

type Product = Arc<Vec<u8>>;

#[derive(Default)]
pub(super) struct Catalog {
    cache: Mutex<VecDeque<(u64, Product)>>,
}

impl Catalog {
    #[inline(never)]
    pub(super) fn product(&self, customer: u64) -> Product {
        let id = customer.wrapping_mul(2_654_435_761) % PRODUCTS;
        let mut cache = lock(&self.cache);
        if let Some((_, product)) = cache.iter().find(|(cached, _)| *cached == id) {
            return product.clone();
        }
        if cache.len() == CACHED_PRODUCTS {
            cache.pop_front();
        }
        let product = load_into_cache(id);
        cache.push_back((id, product.clone()));
        product
    }
}

#[inline(never)]
fn load_into_cache(id: u64) -> Product {
    Arc::new(vec![b'a' + (id % 26) as u8; PRODUCT_BYTES])
}
