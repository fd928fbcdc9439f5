//! `sessions`: a logout leaves its entry in the map.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::{Path, State};

use crate::app::App;
use crate::faults::Fault;
use crate::model::Payload;

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<u64, Payload>>);

pub async fn login(State(app): State<Arc<App>>, Json(profile): Json<Payload>) -> Json<u64> {
    let user = profile.user;
    app.sessions.0.lock().unwrap().insert(user, profile);
    Json(user)
}

pub async fn logout(State(app): State<Arc<App>>, Path(user): Path<u64>) {
    if !Fault::Sessions.is_on() {
        app.sessions.0.lock().unwrap().remove(&user);
    }
}
