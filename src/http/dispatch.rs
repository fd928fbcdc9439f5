//! Takes a request through the checks to its route.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode, header};

use super::params::{MAX_QUERY_BYTES, Params};
use super::reply::{Reply, Response, SMALL_BYTES};
use super::routes::{Access, Call, Endpoint, Handler, endpoint};
use super::wire::Route;
use super::{App, guard, recent_errors};
use crate::error::Result;
use crate::monitor::budget::Reservation;
use crate::units::format_bytes;

const MAX_UPLOAD_BYTES: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the routes begin in a request's path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mount {
    Root,
    /// Some routers take their prefix off the path, and some do not.
    AnyPrefix,
}

pub(super) async fn answer<B: Body>(app: Arc<App>, request: Request<B>, mount: Mount) -> Response {
    let (head, body) = request.into_parts();
    let reply = match admit(&app, &head, mount) {
        Ok(route) => serve(&app, route, &head, body).await.unwrap_or_else(|error| {
            recent_errors::record(format_args!("{}: {error}", route.path()));
            error.into()
        }),
        Err(refusal) => *refusal,
    };
    reply.into_response()
}

fn find(head: &Parts, mount: Mount) -> Option<Route> {
    // `/debug/memory/` may be a route or the mount itself. The page's links never end in a slash, so a
    // browser means the page, as does the page's button for holders.
    let accepts = head.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let suits_page = head.uri.query().is_none_or(|query| query.starts_with("holders="));
    let wants_page = accepts.is_some_and(|types| types.starts_with("text/html")) && suits_page;
    let path = match head.uri.path() {
        path if mount == Mount::AnyPrefix && wants_page && path.ends_with('/') => "/",
        path => path,
    };
    let trimmed = path.trim_end_matches('/');
    let matches = |route: &Route| match (mount, route.path()) {
        (Mount::Root, "/") => trimmed.is_empty(),
        (Mount::Root, own) => trimmed == own,
        (Mount::AnyPrefix, "/") => path.is_empty() || path.ends_with('/'),
        (Mount::AnyPrefix, own) => trimmed.ends_with(own),
    };
    Route::ALL.iter().copied().filter(matches).max_by_key(|route| route.path().len())
}

fn admit(app: &App, head: &Parts, mount: Mount) -> Result<Route, Box<Reply>> {
    let route = find(head, mount);
    let is_open = route.is_some_and(|route| endpoint(route).access == Access::Open);
    if !is_open && app.token.as_ref().is_some_and(|token| !token.admits(&head.headers)) {
        let message = "this needs the token: send `Authorization: Bearer TOKEN`, or give it as the password of any user";
        let refusal = Reply::refusal(StatusCode::UNAUTHORIZED, message);
        return Err(refusal
            .with_header(header::WWW_AUTHENTICATE, "Basic realm=\"heaplens\", charset=\"UTF-8\"")
            .into());
    }
    let Some(route) = route else {
        let paths = Route::ALL.iter().map(|route| route.path()).collect::<Vec<_>>().join("\n");
        return Err(Reply::refusal(
            StatusCode::NOT_FOUND,
            &format!("there is no such route; choose from\n{paths}"),
        )
        .into());
    };
    let access = endpoint(route).access;
    let (is_read, is_post) = (matches!(head.method, Method::GET | Method::HEAD), head.method == Method::POST);
    let (is_allowed, methods) = match access {
        Access::Open | Access::Read => (is_read, "GET, HEAD"),
        Access::Change => (is_post, "POST"),
        Access::Upload => (is_read || is_post, "GET, HEAD, POST"),
    };
    if !is_allowed {
        let example = if access == Access::Change { ", as in `curl -X POST URL`" } else { "" };
        let refusal = Reply::refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            &format!("{} takes {methods}{example}", route.path()),
        );
        return Err(refusal.with_header(header::ALLOW, methods).into());
    }
    if is_post && guard::is_from_another_site(head) {
        let message = "another site's page may not do this; use curl, or heaplens' own page";
        return Err(Reply::refusal(StatusCode::FORBIDDEN, message).into());
    }
    Ok(route)
}

async fn serve<B: Body>(app: &Arc<App>, route: Route, head: &Parts, body: B) -> Result<Reply> {
    let Endpoint { access, params, handler } = endpoint(route);
    let mut call = Call { params: Params::default(), upload: None };
    // A probe may carry anything.
    if access != Access::Open {
        call.params.add(head.uri.query().unwrap_or_default().as_bytes(), params)?;
    }
    let may_wait = matches!(handler, Handler::Work(_) | Handler::Timed(_));
    let _waiting_permit = may_wait.then(|| app.waiting_permit()).transpose()?;
    let (mut _upload_permit, mut body_room) = (None, app.profiler().budget.count(0));
    if head.method == Method::POST {
        let is_upload = access == Access::Upload;
        if is_upload {
            _upload_permit = Some(app.upload_permit()?);
        }
        match receive(body, if is_upload { MAX_UPLOAD_BYTES } else { MAX_QUERY_BYTES }, &mut body_room)
            .await?
        {
            Ok(bytes) if is_upload => call.upload = Some(bytes),
            Ok(form) => call.params.add(&form, params)?,
            Err((status, message)) => return Ok(Reply::refusal(status, &message)),
        }
    }
    let shared = app.clone();
    let reply = match handler {
        Handler::Inline(handle) => handle(app, &call)?,
        Handler::Status(handle) => app.status_queue.run(move || handle(&shared, &call)).await?,
        Handler::Work(handle) => app.work_queue.run(move || handle(&shared, &call)).await?,
        Handler::Timed(handle) => handle(shared, call).await?,
    };
    app.outbox.post(reply, &app.profiler().budget)
}

/// The body, or what the client did wrong.
type Received = Result<Vec<u8>, (StatusCode, String)>;

/// Fails if there is no room for the body.
async fn receive<B: Body>(body: B, limit: usize, reservation: &mut Reservation) -> Result<Received> {
    let too_large = || {
        let message = format!("the body may be {}; send less at a time", format_bytes(limit as u64));
        Ok(Err((StatusCode::PAYLOAD_TOO_LARGE, message)))
    };
    let mut make_room = |bytes: &mut Vec<u8>, length: usize| {
        if length > bytes.capacity() {
            let capacity = length.max(2 * bytes.capacity()).min(limit);
            if capacity > SMALL_BYTES {
                reservation.grow_to("this request's body", (capacity + bytes.capacity()) as u64)?;
            }
            bytes.reserve_exact(capacity - bytes.len());
        }
        Result::<()>::Ok(())
    };
    let read = async move {
        let (mut body, mut bytes) = (pin!(body), Vec::new());
        let declared = body.size_hint().lower();
        if declared > limit as u64 {
            return too_large();
        }
        make_room(&mut bytes, declared as usize)?;
        loop {
            let Some(frame) = body.frame().await else { return Ok(Ok(bytes)) };
            match frame.map(|frame| frame.into_data()) {
                Ok(Ok(data)) => {
                    let length = bytes.len() + data.remaining();
                    if length > limit {
                        return too_large();
                    }
                    make_room(&mut bytes, length)?;
                    bytes.put(data);
                }
                Ok(Err(_trailers)) => {}
                Err(_) => {
                    return Ok(Err((
                        StatusCode::BAD_REQUEST,
                        "the body was cut off; send it again".to_owned(),
                    )));
                }
            }
        }
    };
    let too_slow = |_| {
        Ok(Err((StatusCode::REQUEST_TIMEOUT, "the body did not arrive in 10 s; send it again".to_owned())))
    };
    tokio::time::timeout(BODY_TIMEOUT, read).await.unwrap_or_else(too_slow)
}
