//! The address of a service, or of one of its routes.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

/// Longer ones first, where one ends like another.
const ROUTES: &[&str] = &[
    "/debug/pprof/heap",
    "/debug/pprof/allocs",
    "/debug/pprof/profile",
    "/pprof/heap",
    "/hprof",
    "/flamegraph",
    "/flamegraph/cpu",
    "/tracking",
    "/leaks",
    "/saved",
    "/memory",
    "/metrics",
    "/status",
    "/healthz",
];

/// It is displayed without its password and query, which may be secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Url {
    /// Scheme and authority.
    origin: String,
    path: String,
    /// How much of `path` leads to the service's routes. It is a guess until [`Url::readings`] is tried.
    mount: usize,
    query: String,
}

impl Url {
    /// `None` for a file's name. `HOST:PORT` needs no scheme, unless a file has that name.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) => (scheme.to_ascii_lowercase(), rest),
            None => ("http".to_owned(), text),
        };
        let rest = rest.split('#').next()?.trim();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let is_url = text.contains("://") || (has_port && !Path::new(text).exists());
        let host = if authority.starts_with(':') { "127.0.0.1" } else { "" };
        (is_url && matches!(&*scheme, "http" | "https")).then(|| Self {
            origin: format!("{scheme}://{host}{authority}"),
            path: path.to_owned(),
            mount: mounts(path).next().unwrap_or_default(),
            query: query.to_owned(),
        })
    }

    /// For an argument that can only be a URL.
    pub(super) fn parse_argument(text: &str) -> crate::error::Result<Self> {
        Self::parse(text).ok_or_else(|| {
            crate::error::Error::invalid_option(format!(
                "{text:?} is not a service's URL; write it like http://127.0.0.1:9334"
            ))
        })
    }

    /// Which of a service's routes this names, if any.
    pub(super) fn route(&self) -> Option<&'static str> {
        ROUTES.iter().copied().find(|&route| self.path[self.mount..].trim_end_matches('/') == route)
    }

    /// `/debug/memory` is the route `/memory` of a service at `/debug`, or else a service of its own.
    /// This gives each such reading, the shortest mount first.
    pub(super) fn readings(&self) -> impl Iterator<Item = Self> {
        mounts(&self.path).map(|mount| Self { mount, ..self.clone() })
    }

    /// Another route of the same service, such as `/leaks` or `/flamegraph?format=pprof`.
    pub(super) fn join(&self, route: &str) -> Self {
        let (route, query) = route.split_once('?').unwrap_or((route, ""));
        let path = format!("{}{route}", &self.path[..self.mount]);
        Self { origin: self.origin.clone(), path, mount: self.mount, query: query.to_owned() }
    }

    /// With another last part of the path.
    pub(super) fn sibling(&self, name: &str) -> Self {
        let (dir, _) = self.path.rsplit_once('/').unwrap_or_default();
        Self {
            origin: self.origin.clone(),
            path: format!("{dir}/{name}"),
            mount: dir.len(),
            query: String::new(),
        }
    }

    /// Whether this looks like one download, such as `https://host/heap.pb.gz` or a signed link.
    pub(super) fn names_a_file(&self) -> bool {
        !self.query.is_empty() || self.path.rsplit('/').next().is_some_and(|name| name.contains('.'))
    }

    pub(super) fn parameter(&self, key: &str) -> Option<String> {
        form_urlencoded::parse(self.query.as_bytes())
            .find(|(own, _)| own == key)
            .map(|(_, value)| value.into())
    }

    /// Adds a parameter, unless the URL has its own.
    pub(super) fn with_default(mut self, key: &str, value: &str) -> Self {
        if self.parameter(key).is_none() {
            self.query = form_urlencoded::Serializer::new(self.query).append_pair(key, value).finish();
        }
        self
    }

    pub(super) fn is_loopback(&self) -> bool {
        let uri = self.origin.parse::<ureq::http::Uri>().unwrap_or_default();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    }

    pub(super) fn in_full(&self) -> String {
        let Self { origin, path, query, .. } = self;
        format!("{origin}{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}

/// The length of `path` without each route that it ends in, and then its whole length.
fn mounts(path: &str) -> impl Iterator<Item = usize> {
    let path = path.trim_end_matches('/');
    ROUTES.iter().filter_map(|route| path.strip_suffix(route)).chain([path]).map(str::len)
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, authority) = self.origin.split_once("://").unwrap_or_default();
        write!(f, "{scheme}://{}{}", authority.rsplit('@').next().unwrap_or(authority), self.path)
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
            assert_eq!(Url::parse(text).unwrap().join("/leaks?a=b").in_full(), "http://h:1/app/leaks?a=b");
        }
        assert!(["dump.heap", "-", "C:/dumps/a", "ftp://h/a"].iter().all(|text| Url::parse(text).is_none()));
    }

    #[test]
    fn secrets_are_not_displayed() {
        assert_eq!(Url::parse("https://me:secret@h/a?signature=x").unwrap().to_string(), "https://h/a");
    }
}
