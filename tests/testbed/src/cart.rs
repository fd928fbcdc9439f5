//! `cycle`: a cart's lines point back to it, and nobody takes them out.

use std::sync::{Arc, Mutex};

use axum::Json;

use crate::faults::Fault;
use crate::model::Order;

#[derive(Default)]
struct Cart {
    lines: Mutex<Vec<Line>>,
}

struct Line {
    cart: Arc<Cart>,
    tiers: Vec<u64>,
}

pub async fn price(Json(order): Json<Order>) -> Json<u64> {
    let cart = Arc::new(Cart::default());
    for quantity in order.quantities {
        let tiers = (0..256).map(|tier| u64::from(quantity) * tier).collect();
        cart.lines.lock().unwrap().push(Line { cart: cart.clone(), tiers });
    }
    let mut lines = cart.lines.lock().unwrap();
    let total = lines.iter().map(|line| line.tiers[Arc::strong_count(&line.cart) % 256]).sum();
    if !Fault::Cycle.is_on() {
        lines.clear();
    }
    Json(total)
}
