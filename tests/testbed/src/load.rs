//! The visitors. They run in a process of their own, so that their memory is in no profile.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::model::{Order, Payload};

/// A visitor logs out this many visits after logging in.
const SESSION_LENGTH: u64 = 100;

/// The child ends when its connection does.
pub fn spawn(target: SocketAddr, rate: u32) -> io::Result<Child> {
    let arguments = ["--send-to", &target.to_string(), "--rate", &rate.to_string()].map(str::to_owned);
    Command::new(std::env::current_exe()?).args(arguments).spawn()
}

pub fn send(target: SocketAddr, rate: u32) -> io::Result<()> {
    let socket = TcpStream::connect(target)?;
    socket.set_nodelay(true)?;
    let (mut connection, started) = (BufReader::new(socket), Instant::now());
    for user in 0.. {
        let due = Duration::from_secs_f64(user as f64 / f64::from(rate));
        std::thread::sleep(due.saturating_sub(started.elapsed()));
        match visit(&mut connection, user) {
            Ok(()) => {}
            Err(refusal) if refusal.kind() == io::ErrorKind::InvalidData => return Err(refusal),
            Err(_) => break,
        }
    }
    Ok(())
}

fn visit(connection: &mut BufReader<TcpStream>, user: u64) -> io::Result<()> {
    let attributes = (0..12).map(|index| (format!("attribute-{index}"), "v".repeat(200))).collect();
    let payload = serde_json::to_vec(&Payload { user, note: "n".repeat(3_000), attributes })?;
    let order = serde_json::to_vec(&Order { quantities: vec![1, 2, 3] })?;
    let requests: [(String, &[u8]); 9] = [
        ("POST /login".into(), &payload),
        (format!("GET /products/{user}"), b""),
        (format!("GET /products/{user}/thumbnail"), b""),
        (format!("POST /products/{user}/watch"), b""),
        (format!("GET /search/term-{user}"), b""),
        ("POST /cart".into(), &order),
        ("POST /events".into(), &payload),
        ("POST /upload".into(), &[b'u'; 4_000]),
        (format!("POST /logout/{}", user.wrapping_sub(SESSION_LENGTH)), b""),
    ];
    requests.iter().try_for_each(|(line, body)| request(connection, line, body))
}

fn request(connection: &mut BufReader<TcpStream>, line: &str, body: &[u8]) -> io::Result<()> {
    let head = format!(
        "{line} HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer visitor\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n",
        body.len()
    );
    connection.get_mut().write_all(&[head.as_bytes(), body].concat())?;
    let mut lines = connection.lines();
    let status = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    if !status.starts_with("HTTP/1.1 2") {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{line}: {status}")));
    }
    let mut length = 0;
    for header in lines.map_while(Result::ok).take_while(|header| !header.is_empty()) {
        length = header.strip_prefix("content-length: ").and_then(|it| it.parse().ok()).unwrap_or(length);
    }
    io::copy(&mut connection.take(length), &mut io::sink()).map(drop)
}
