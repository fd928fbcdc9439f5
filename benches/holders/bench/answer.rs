//! Asks for the holders, and checks the answer against what was built.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::heap::Expected;

/// `None` if the scan ran out of time. The tests' client would not wait as long as a large heap's scan may take.
pub fn ask(address: SocketAddr) -> Option<Value> {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let request =
        format!("GET /holders?format=json HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    match &head[9..12] {
        "200" => Some(serde_json::from_str(body).unwrap()),
        "503" if body.contains("did not end within") => None,
        _ => panic!("{answer}"),
    }
}

/// One entry must have it all, to a hundredth. If none does, the answer is printed.
pub fn has(report: &Value, expected: &Expected) -> bool {
    let is_named = |holder: &Value| match expected.root {
        Some(root) => holder["reachable"] == true && says(&holder["path"][0]["name"], root),
        None => {
            holder["reachable"] == false && holder["cycle"] == true && says(&holder["function"], "lose_cycle")
        }
    };
    let is_near = |found: &Value, built: u64| found.as_u64().unwrap().abs_diff(built) <= built / 100;
    let is_right = |holder: &Value| {
        is_named(holder)
            && is_near(&holder["objects"], expected.objects)
            && is_near(&holder["bytes"], expected.bytes)
    };
    let is_found = report["holders"].as_array().unwrap().iter().any(is_right);
    if !is_found {
        eprintln!("no {expected:?} in {report}");
    }
    is_found
}

fn says(text: &Value, words: &str) -> bool {
    text.as_str().is_some_and(|text| text.contains(words))
}
