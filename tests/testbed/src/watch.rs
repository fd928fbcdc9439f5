//! `tasks`: each subscription starts a task that waits for news without a timeout.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use tokio::sync::Notify;

use crate::app::App;
use crate::faults::Fault;
use crate::tasks::spawn_named;

#[derive(Default)]
pub struct Stock(Notify);

pub async fn subscribe(State(app): State<Arc<App>>, Path(id): Path<u64>) {
    spawn_named("watch", wait_for_stock(app, id));
}

async fn wait_for_stock(app: Arc<App>, id: u64) {
    // It lives across the wait, and so is part of the task.
    let message = [id as u8; 6_000];
    if Fault::Tasks.is_on() {
        app.stock.0.notified().await;
    } else {
        let _ = tokio::time::timeout(Duration::from_millis(200), app.stock.0.notified()).await;
    }
    std::hint::black_box(&message);
}
