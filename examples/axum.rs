//! The routes inside an axum router, under a prefix. Each visit to `/` leaks a little.
//!
//! They share the application's port here, so outside a trusted network set `HEAPLENS_TOKEN_FILE`.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::routing::get;

heaplens::allocator!();

type Sessions = Arc<Mutex<Vec<Vec<u8>>>>;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let app = Router::new()
        .route("/", get(open_session))
        .nest_service("/debug/heap", heaplens::Config::new().service())
        .with_state(Sessions::default());

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".to_owned());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}/debug/heap", listener.local_addr()?);
    axum::serve(listener, app).await
}

async fn open_session(State(sessions): State<Sessions>) -> String {
    let mut sessions = sessions.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    sessions.push(vec![1; 1 << 20]);
    format!("{} sessions are open\n", sessions.len())
}
