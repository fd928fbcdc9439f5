//! A plain HTTP client, and a mock server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::Value;

use super::TIMEOUT;

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const HTML: &str = "text/html; charset=utf-8";
pub const SVG: &str = "image/svg+xml; charset=utf-8";
pub const JSON: &str = "application/json";
pub const PPROF: &str = "application/octet-stream";
pub const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Of the server at this `HOST:PORT`.
#[derive(Clone)]
pub struct Client(pub String);

pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    request: String,
    head: String,
}

impl Client {
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.0)
    }

    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: &str) -> Response {
        self.send("POST", path, &[&format!("Content-Length: {}", body.len())], body)
    }

    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Response {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let request = format!("{method} {path}");
        let whole =
            format!("{request} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n{headers}\r\n{body}", self.0);
        // A server that refuses may hang up before it has read everything.
        let _ = stream.write_all(whole.as_bytes());
        let (mut reader, mut body) = (BufReader::new(stream), Vec::new());
        let head = read_head(&mut reader);
        let _ = reader.read_to_end(&mut body);
        let status = head.split(' ').nth(1).map_or(0, |code| code.parse().unwrap());
        Response { status, body, request, head }
    }

    /// The value of an unlabelled series in `/metrics`.
    pub fn metric(&self, name: &str) -> Option<u64> {
        let metrics = self.get("/metrics").text(PROMETHEUS);
        metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    #[track_caller]
    pub fn expect(self, status: u16, content_type: &str) -> Self {
        assert_eq!(
            (self.status, self.header("Content-Type")),
            (status, Some(content_type)),
            "{}: {:.300}",
            self.request,
            String::from_utf8_lossy(&self.body)
        );
        self
    }

    #[track_caller]
    pub fn text(self, content_type: &str) -> String {
        String::from_utf8(self.expect(200, content_type).body).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text(JSON)).unwrap()
    }

    #[track_caller]
    pub fn pprof(self) -> super::pprof::Profile {
        super::pprof::Profile::parse(&self.expect(200, PPROF).body)
    }
}

fn read_head(reader: &mut impl BufRead) -> String {
    let lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join("\n")
}

/// Hands each connection to `handle`, and gives the `HOST:PORT`.
pub fn listen(handle: impl FnMut(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || listener.incoming().flatten().for_each(handle));
    address
}

/// Answers one request with what `find` gives for its head, or else with 404.
pub fn respond(mut stream: impl Read + Write, find: impl FnOnce(&str) -> Option<Vec<u8>>) {
    let head = read_head(&mut BufReader::new(&mut stream));
    let (status, body) = find(&head).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    let _ = stream.write_all(&[head.into_bytes(), body].concat()).and_then(|()| stream.flush());
}
