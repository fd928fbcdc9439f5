//! The request bodies. Sessions and events share one type, so one `derive` line allocates for both.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct Payload {
    pub user: u64,
    pub note: String,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
pub struct Order {
    pub quantities: Vec<u32>,
}
