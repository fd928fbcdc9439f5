//! The address of a service, or of one of its routes.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use hyper::Uri;
use hyper::http::uri::{Authority, Scheme};

use crate::error::{Error, Result};
use crate::http::wire::Route;

/// It is displayed without its password and query, which may be secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Url {
    scheme: Scheme,
    authority: Authority,
    path: String,
    /// How much of `path` leads to the service's routes. It is a guess until [`Url::readings`] is tried.
    mount: usize,
    query: String,
}

impl Url {
    /// `None` for a file's name. `HOST:PORT` needs no scheme, unless a file has that name, and `:PORT` no host.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let (scheme, rest) = (scheme.to_ascii_lowercase(), rest.trim());
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let is_url = text.contains("://") || (has_port && !Path::new(text).exists());
        if !is_url || !matches!(&*scheme, "http" | "https") {
            return Ok(None);
        }
        let host = if authority.starts_with(':') { "127.0.0.1" } else { "" };
        let from_uri = |uri: Uri| {
            // `Uri` gives `/` where there is no path.
            let path = if tail.starts_with('/') { uri.path() } else { "" };
            Some(Self {
                scheme: uri.scheme()?.clone(),
                authority: uri.authority()?.clone(),
                path: path.to_owned(),
                mount: mounts(path).next().unwrap_or_default(),
                query: uri.query().unwrap_or_default().to_owned(),
            })
        };
        let url = format!("{scheme}://{host}{rest}").parse().ok().and_then(from_uri);
        url.map(Some).ok_or_else(|| {
            let path = tail.split(['?', '#']).next().unwrap_or_default();
            not_a_url(format!("{scheme}://{host}{}{path} is not a URL", without_user(authority)))
        })
    }

    /// For an argument that can only be a URL.
    pub(crate) fn parse_argument(text: &str) -> Result<Self> {
        Self::parse(text)?.ok_or_else(|| not_a_url(format!("{text:?} is not a service's URL")))
    }

    /// Which of a service's routes this names, if any but its page.
    pub(crate) fn route(&self) -> Option<Route> {
        Route::ALL.iter().copied().find(|route| self.path[self.mount..].trim_end_matches('/') == route.path())
    }

    /// `/debug/memory` is the route `/memory` of a service at `/debug`, or else a service of its own.
    /// This gives each such reading, the shortest mount first.
    pub(crate) fn readings(&self) -> impl Iterator<Item = Self> {
        mounts(&self.path).map(|mount| Self { mount, ..self.clone() })
    }

    /// Another route of the same service.
    pub(crate) fn join(&self, route: Route) -> Self {
        self.join_path(route.path())
    }

    /// Any path below the service's own, which is the empty one.
    pub(crate) fn join_path(&self, path: &str) -> Self {
        Self { path: format!("{}{path}", &self.path[..self.mount]), query: String::new(), ..self.clone() }
    }

    /// With another last part of the path.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        let (dir, _) = self.path.rsplit_once('/').unwrap_or_default();
        Self { path: format!("{dir}/{name}"), mount: dir.len(), query: String::new(), ..self.clone() }
    }

    /// Whether this looks like one download, such as `https://host/heap.pb.gz` or a signed link.
    pub(crate) fn names_a_file(&self) -> bool {
        !self.query.is_empty() || self.path.rsplit('/').next().is_some_and(|name| name.contains('.'))
    }

    pub(crate) fn parameter(&self, key: &str) -> Option<String> {
        form_urlencoded::parse(self.query.as_bytes())
            .find(|(own, _)| own == key)
            .map(|(_, value)| value.into())
    }

    /// Adds a parameter, unless the URL has its own.
    pub(crate) fn with_default(mut self, key: &str, value: &str) -> Self {
        if self.parameter(key).is_none() {
            self.query = form_urlencoded::Serializer::new(self.query).append_pair(key, value).finish();
        }
        self
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    }

    pub(crate) fn in_full(&self) -> String {
        let Self { scheme, authority, path, query, .. } = self;
        format!("{scheme}://{authority}{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}

/// The length of `path` without each route that it ends in, and its whole length, shortest first.
fn mounts(path: &str) -> impl Iterator<Item = usize> {
    let path = path.trim_end_matches('/');
    let mut lengths: Vec<usize> = Route::ALL
        .iter()
        .filter_map(|route| path.strip_suffix(route.path()))
        .chain([path])
        .map(str::len)
        .collect();
    lengths.sort_unstable();
    lengths.into_iter()
}

fn without_user(authority: &str) -> &str {
    authority.rsplit('@').next().unwrap_or(authority)
}

fn not_a_url(cause: String) -> Error {
    Error::invalid_option(cause).with_fix("write it like http://127.0.0.1:9334")
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, without_user(self.authority.as_str()), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_are_found_under_any_prefix() {
        for text in
            ["http://h:1/app", "http://h:1/app/", "h:1/app/debug/pprof/heap?seconds=3", "HTTP://h:1/app/#x"]
        {
            assert_eq!(
                Url::parse_argument(text).unwrap().join(Route::Leaks).in_full(),
                "http://h:1/app/leaks"
            );
        }
        assert!(
            ["dump.heap", "-", "C:/dumps/a", "ftp://h/a"]
                .iter()
                .all(|text| Url::parse(text).unwrap().is_none())
        );
    }

    #[test]
    fn secrets_are_not_displayed() {
        assert_eq!(
            Url::parse_argument("https://me:secret@h/a?signature=x").unwrap().to_string(),
            "https://h/a"
        );
        let error = Url::parse("https://me:secret@h/a b?signature=x").unwrap_err();
        assert_eq!(error.cause, "https://h/a b is not a URL");
    }
}
