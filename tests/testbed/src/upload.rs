//! `bytes`: the index keeps a few bytes of each upload as a slice, which pins the whole read buffer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use bytes::Bytes;

use crate::app::App;
use crate::faults::Fault;

const MAX_ENTRIES: usize = 50_000;
const KEY_BYTES: usize = 8;

pub struct Index(Mutex<VecDeque<Bytes>>);

impl Index {
    pub fn new() -> Self {
        Self(Mutex::new(VecDeque::with_capacity(MAX_ENTRIES)))
    }
}

pub async fn receive(State(app): State<Arc<App>>, body: Bytes) {
    let key = body.slice(..KEY_BYTES.min(body.len()));
    let key = if Fault::Bytes.is_on() { key } else { Bytes::copy_from_slice(&key) };
    let mut index = app.uploads.0.lock().unwrap();
    if index.len() == MAX_ENTRIES {
        index.pop_front();
    }
    index.push_back(key);
}
