//! `channel`: the consumer of an unbounded channel falls behind.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::app::App;
use crate::faults::Fault;
use crate::model::Payload;
use crate::tasks::spawn_named;

pub struct Outbox(UnboundedSender<Payload>);

impl Outbox {
    pub fn start() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        spawn_named("deliver", deliver(receiver));
        Self(sender)
    }
}

pub async fn publish(State(app): State<Arc<App>>, Json(event): Json<Payload>) -> StatusCode {
    app.events.0.send(event).map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::ACCEPTED)
}

async fn deliver(mut events: UnboundedReceiver<Payload>) {
    while let Some(event) = events.recv().await {
        std::hint::black_box(serde_json::to_vec(&event).ok());
        if Fault::Channel.is_on() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
