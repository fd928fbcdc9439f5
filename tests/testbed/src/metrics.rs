//! `labels`: the latency histogram is labelled with the request's path in place of its route.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;

use crate::app::App;
use crate::faults::Fault;

const BUCKETS: usize = 192;

#[derive(Default)]
pub struct Registry(Mutex<HashMap<String, Vec<u64>>>);

pub async fn measure(
    State(app): State<Arc<App>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    let label = if Fault::Labels.is_on() { request.uri().path() } else { route.as_str() }.to_owned();
    let started = Instant::now();
    let response = next.run(request).await;
    let bucket = (started.elapsed().as_micros() as usize / 100).min(BUCKETS - 1);
    app.metrics.0.lock().unwrap().entry(label).or_insert_with(|| vec![0; BUCKETS])[bucket] += 1;
    response
}
