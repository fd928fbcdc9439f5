//! The address to listen on.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::{fmt, io};

use socket2::{Domain, Socket, Type};

use crate::error::{Error, Result};

/// The same as std gives its listeners.
const BACKLOG: i32 = 128;

/// Where to listen, as a person wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Listen {
    Off,
    On(Vec<SocketAddr>),
}

impl Listen {
    /// `off`, `HOST:PORT`, `:PORT` for every interface over IPv4 and IPv6, or a bare port on loopback.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        let address = match text.strip_prefix("http://").map_or(text, |rest| rest.trim_end_matches('/')) {
            port if port.bytes().all(|byte| byte.is_ascii_digit()) => format!("127.0.0.1:{port}"),
            port if port.starts_with(':') => format!("[::]{port}"),
            whole => whole.to_owned(),
        };
        let found =
            address.to_socket_addrs().map_err(|cause| not_an_address(format_args!("{text:?}"), &cause))?;
        Ok(Self::On(found.collect()))
    }

    pub(crate) fn resolve(address: impl ToSocketAddrs) -> Result<Self> {
        let found =
            address.to_socket_addrs().map_err(|cause| not_an_address("the address given to serve", &cause));
        Ok(Self::On(found?.collect()))
    }

    pub(crate) fn bind(&self) -> Result<Option<TcpListener>> {
        let Self::On(addresses) = self else { return Ok(None) };
        let bound = match addresses[..] {
            [SocketAddr::V6(address)] if address.ip().is_unspecified() => bind_every_address(address.port()),
            _ => TcpListener::bind(&addresses[..]),
        };
        bound.map(Some).map_err(|cause| {
            let address = addresses.first().map_or_else(|| "no address".to_owned(), SocketAddr::to_string);
            let fix = match cause.kind() {
                io::ErrorKind::AddrInUse => "stop the program that has that port, or choose another",
                io::ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "choose an address of this machine",
            };
            Error::io(format_args!("listen on {address}"), &cause)
                .with_fix(format!("{fix} with HEAPLENS_LISTEN"))
        })
    }
}

/// One socket for IPv4 and IPv6, whatever the system's default, so that one setting suits every cluster.
/// Where the kernel or a sandbox has no IPv6, it is for IPv4 alone.
fn bind_every_address(port: u16) -> io::Result<TcpListener> {
    let both = Socket::new(Domain::IPV6, Type::STREAM, None)
        .and_then(|socket| socket.set_only_v6(false).map(|()| socket));
    let Ok(socket) = both else { return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)) };
    // As std does: on Windows this option would let another program take the port.
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn not_an_address(subject: impl fmt::Display, cause: &io::Error) -> Error {
    Error::invalid_option(format!("{subject} is not an address ({cause})"))
        .with_fix("write it like 127.0.0.1:9334")
}
