//! A shop with JSON bodies, middleware and a healthy cache. Every route runs all the time; a fault only
//! takes away the step that would have freed the memory.

mod app;
mod cart;
mod catalog;
mod events;
mod faults;
mod load;
mod metrics;
mod model;
mod reports;
mod search;
mod session;
mod tasks;
mod thumbnail;
mod upload;
mod watch;

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use lexopt::prelude::*;

use crate::faults::Fault;

#[cfg(feature = "heaplens")]
heaplens::allocator!();

const USAGE: &str =
    "usage: testbed [--fault NAME,...] [--rate VISITS_A_SECOND] [--seconds LIFETIME] [--listen ADDR]";

struct Options {
    listen: SocketAddr,
    rate: u32,
    /// A leak that is forgotten must not take the machine's memory.
    lifetime: Duration,
    /// Set in the child that sends the load.
    target: Option<SocketAddr>,
}

fn options() -> Result<Options, Box<dyn Error>> {
    let listen = ([127, 0, 0, 1], 0).into();
    let mut options = Options { listen, rate: 100, lifetime: Duration::from_secs(600), target: None };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("fault") => {
                for name in parser.value()?.string()?.split(',') {
                    Fault::named(name)?.set(true);
                }
            }
            Long("rate") => options.rate = parser.value()?.parse()?,
            Long("seconds") => options.lifetime = Duration::from_secs(parser.value()?.parse()?),
            Long("listen") => options.listen = parser.value()?.parse()?,
            Long("send-to") => options.target = Some(parser.value()?.parse()?),
            _ => return Err(USAGE.into()),
        }
    }
    Ok(options)
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = options()?;
    if let Some(target) = options.target {
        return Ok(load::send(target, options.rate)?);
    }
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?
        .block_on(serve(options))
}

async fn serve(options: Options) -> Result<(), Box<dyn Error>> {
    let listener = tokio::net::TcpListener::bind(options.listen).await?;
    let address = listener.local_addr()?;
    println!("service http://{address}");
    #[cfg(feature = "heaplens")]
    {
        use tracing_subscriber::layer::SubscriberExt;
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(heaplens::SpanLayer))?;
        println!("heaplens http://{}", heaplens::serve("127.0.0.1:0")?.local_addr());
    }
    let _load = (options.rate > 0).then(|| load::spawn(address, options.rate)).transpose()?;
    let serving = axum::serve(listener, app::router()).into_future();
    Ok(tokio::time::timeout(options.lifetime, serving).await.unwrap_or(Ok(()))?)
}
