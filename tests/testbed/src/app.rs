//! The shared state, the routes and the middleware.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post, put};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::request_id::{MakeRequestUuid, SetRequestIdLayer};
use tower_http::trace::TraceLayer;

use crate::{
    cart, catalog, events, faults, metrics, reports, search, session, tasks, thumbnail, upload, watch,
};

pub struct App {
    pub catalog: catalog::Catalog,
    pub sessions: session::Sessions,
    pub events: events::Outbox,
    pub stock: watch::Stock,
    pub uploads: upload::Index,
    pub metrics: metrics::Registry,
    pub search: search::Suggestions,
}

pub fn router() -> Router {
    let app = Arc::new(App {
        catalog: catalog::Catalog::new(),
        sessions: session::Sessions::default(),
        events: events::Outbox::start(),
        stock: watch::Stock::default(),
        uploads: upload::Index::new(),
        metrics: metrics::Registry::default(),
        search: search::Suggestions::default(),
    });
    tasks::spawn_named("reports", reports::export_now_and_then());
    Router::new()
        .route("/products/{id}", get(catalog::product))
        .route("/products/{id}/thumbnail", get(thumbnail::render))
        .route("/products/{id}/watch", post(watch::subscribe))
        .route("/login", post(session::login))
        .route("/logout/{user}", post(session::logout))
        .route("/events", post(events::publish))
        .route("/cart", post(cart::price))
        .route("/upload", post(upload::receive))
        .route("/search/{term}", get(search::suggest))
        .route_layer(middleware::from_fn_with_state(app.clone(), metrics::measure))
        .route_layer(middleware::from_fn(authenticate))
        .route("/faults/{name}", put(faults::switch).delete(faults::switch))
        .layer(TraceLayer::new_for_http())
        .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
        .layer(CatchPanicLayer::new())
        .with_state(app)
}

async fn authenticate(request: Request, next: Next) -> Result<Response, StatusCode> {
    if !request.headers().contains_key(header::AUTHORIZATION) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    Ok(next.run(request).await)
}
