//! The routes, and the limits that keep them harmless.

mod app;
mod connections;
mod dispatch;
mod engine;
mod guard;
mod listen;
mod params;
mod queue;
pub(crate) mod recent_errors;
mod reply;
mod routes;
mod server;
mod service;
mod stall;
pub(crate) mod wire;

pub(crate) use self::app::App;
pub(crate) use self::guard::Token;
pub(crate) use self::listen::Listen;
pub use self::server::Server;
pub use self::service::Service;
