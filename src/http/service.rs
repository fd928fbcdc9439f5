//! The routes inside the application's own router.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::body::Body;
use hyper::{Request, StatusCode};
use tokio::task::AbortHandle;

use super::App;
use super::dispatch::{self, Mount};
use super::engine::Engine;
use super::reply::{Reply, Response};
use crate::error::Result;

/// Every route as a tower `Service`, to mount under any prefix. [`Config::service`](crate::Config::service)
/// makes it.
///
/// Requests are handed to heaplens' own threads, which end when the last clone is dropped.
#[derive(Clone)]
pub struct Service(Arc<State>);

enum State {
    Running(Engine, Arc<App>),
    Refusing(StatusCode, String),
}

/// Ends the work for a client who has left.
struct AbortOnDrop(AbortHandle);

impl Service {
    /// A service that could not be set up tells each client why, and shows nothing else.
    pub(crate) fn new(app: Result<App>) -> Self {
        let running = app.and_then(|app| Ok(State::Running(Engine::start()?, Arc::new(app))));
        Self(Arc::new(running.unwrap_or_else(|error| {
            log::error!(target: "heaplens", "the routes are closed: {error}");
            State::Refusing(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
        })))
    }

    pub(crate) fn switched_off() -> Self {
        let message = "HEAPLENS_LISTEN is off, so nothing is served; restart without it".to_owned();
        Self(Arc::new(State::Refusing(StatusCode::NOT_FOUND, message)))
    }
}

impl<B> tower_service::Service<Request<B>> for Service
where
    B: Body + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let state = self.0.clone();
        Box::pin(async move {
            let (status, message) = match &*state {
                State::Running(engine, app) => {
                    let task = engine.runtime.spawn(dispatch::answer(app.clone(), request, Mount::AnyPrefix));
                    let _abort = AbortOnDrop(task.abort_handle());
                    match task.await {
                        Ok(response) => return Ok(response),
                        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "the request failed inside heaplens"),
                    }
                }
                State::Refusing(status, message) => (*status, message.as_str()),
            };
            Ok(Reply::refusal(status, message).into_response())
        })
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").finish_non_exhaustive()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Self::Running(engine, _) = self {
            engine.stop();
        }
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
