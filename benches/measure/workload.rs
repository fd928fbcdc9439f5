//! What a test might do: build, write and parse some JSON, and leak a little.

use std::hint::black_box;

use serde_json::{Value, json};

pub fn run() {
    for order in 0..2000 {
        let items = Vec::from_iter((0..10).map(|item| json!({"sku": format!("sku-{item}"), "count": item})));
        let text = json!({"order": order, "items": items}).to_string();
        black_box(serde_json::from_str::<Value>(&text).unwrap());
    }
    std::mem::forget(black_box(vec![0_u8; 200_000]));
}
