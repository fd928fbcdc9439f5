//! A plain HTTP client that shares no code with the server.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

pub fn get(address: SocketAddr, path: &str) -> Answer {
    request(address, "GET", path, &[], b"")
}

pub fn get_without_timeout(address: SocketAddr, path: &str) -> Answer {
    exchange(TcpStream::connect(address).unwrap(), "GET", path, &[], b"")
}

pub fn post(address: SocketAddr, path: &str) -> Answer {
    request(address, "POST", path, &[], b"")
}

/// Each header is a whole line, such as `Origin: http://a`.
pub fn request(address: SocketAddr, method: &str, path: &str, headers: &[&str], body: &[u8]) -> Answer {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    exchange(socket, method, path, headers, body)
}

fn exchange(mut socket: TcpStream, method: &str, path: &str, headers: &[&str], body: &[u8]) -> Answer {
    let address = socket.peer_addr().unwrap();
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    let length = body.len();
    let head = format!(
        "{method} {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
    );
    // A server that refuses may close before all is sent, and the answer still counts.
    let _ = socket.write_all(&[head.as_bytes(), body].concat());
    let mut bytes = Vec::new();
    let outcome = socket.read_to_end(&mut bytes);
    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n");
    let body = bytes.split_off(end.unwrap_or_else(|| panic!("no answer to {path}: {outcome:?}")) + 4);
    let head = String::from_utf8(bytes).unwrap();
    Answer { status: head[9..12].parse().unwrap(), head, body }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        self
    }

    /// The body of a successful answer.
    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.ok().body).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn assert_refusal(&self, status: u16, words: &str) {
        let text = String::from_utf8_lossy(&self.body);
        assert!(self.status == status && text.contains(words), "{}: {text}", self.status);
    }
}

/// The sum of the folded stacks that contain `part`.
pub fn folded_total(folded: &str, part: &str) -> i64 {
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    stacks.filter(|(stack, _)| stack.contains(part)).map(|(_, value)| value.parse::<i64>().unwrap()).sum()
}

/// Until a gauge of `/metrics` has reached `value`.
#[track_caller]
pub fn wait_for_gauge(address: SocketAddr, name: &str, value: usize) {
    super::wait_for(&format!("{name} to reach {value}"), || (gauge(address, name) >= value).then_some(()));
}

#[track_caller]
pub fn gauge(address: SocketAddr, name: &str) -> usize {
    let metrics = get(address, "/metrics").text();
    metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).expect(name)
}

/// Until the history has this many snapshots, which is 128 at most. It asks for no verdict meanwhile.
#[track_caller]
pub fn wait_for_snapshots(address: SocketAddr, count: usize) {
    wait_for_gauge(address, "heaplens_history_snapshots", count);
}

/// Until a verdict would rest on this many seconds, and on enough snapshots. A busy machine takes fewer.
#[track_caller]
pub fn wait_for_history(address: SocketAddr, seconds: f64) {
    super::wait_for("the history", || {
        let report = get(address, "/leaks").json();
        (report["observed"].as_f64()? >= seconds && report["history"].as_array()?.len() >= 8).then_some(())
    });
}
