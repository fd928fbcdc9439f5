//! What `heaplens track` leaves behind in a service.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use crate::common::{Demo, get, post, wait_for};
use crate::desk::{Desk, HEAPLENS};

fn is_tracking(demo: &Demo) -> bool {
    get(demo.address, "/status").json()["tracking"] == true
}

fn track_for_an_hour(url: &str, lease: &str) -> Child {
    let mut command = Command::new(HEAPLENS);
    command.args(["track", url, "--for", "1h", "--lease", lease]).stdout(Stdio::null()).spawn().unwrap()
}

/// Passes requests on to a service, with each form as `rewrite` makes it. Gives its URL, and the forms.
fn relay(service: SocketAddr, rewrite: fn(&str) -> String) -> (String, Receiver<String>) {
    let (listener, (seen, forms)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<String> =
                client.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some(request) = head.first() else { continue };
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut form = String::new();
            let _ = client.by_ref().take(length.unwrap_or(0)).read_to_string(&mut form);
            let (mut service, sent) = (std::net::TcpStream::connect(service).unwrap(), rewrite(&form));
            let headers = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", sent.len());
            write!(service, "{request}\r\n{headers}\r\n\r\n{sent}").unwrap();
            let _ = std::io::copy(&mut service, client.get_mut());
            let _ = seen.send(form);
        }
    });
    (url, forms)
}

#[test]
fn the_command_renews_its_lease_and_tracking_ends_when_it_is_killed() {
    let demo = Demo::start(&[], &[]);
    let (url, forms) = relay(demo.address, str::to_owned);
    let mut command = track_for_an_hour(&url, "1s");
    let forms = std::iter::from_fn(|| forms.recv_timeout(Duration::from_secs(90)).ok());
    let renewals = forms.filter(|form| form.starts_with("renew=")).take(2).count();
    command.kill().unwrap();
    command.wait().unwrap();
    assert_eq!(renewals, 2);
    wait_for("the end of tracking", || (!is_tracking(&demo)).then_some(()));
    let notes = get(demo.address, "/tracking?format=json").json()["notes"].to_string();
    assert!(notes.contains("ended by itself"), "{notes}");
}

#[test]
fn tracking_that_somebody_takes_over_or_began_is_left_on() {
    let (demo, desk) = (Demo::start(&[], &[]), Desk::new());
    let mut command = track_for_an_hour(&demo.url, "1h");
    wait_for("the start", || is_tracking(&demo).then_some(()));
    post(demo.address, "/tracking/start").ok();
    desk.output(&format!("kill {}", command.id()));
    assert!(command.wait().unwrap().success() && is_tracking(&demo));

    let second = desk.run(&format!("heaplens track {} --for 0 --min-alloc-size 64KiB", demo.url)).ok();
    assert!(second.stderr.contains("already on") && is_tracking(&demo), "{second:?}");
}

#[test]
fn a_service_that_refuses_the_lease_is_still_tracked() {
    let (demo, desk) = (Demo::start(&[], &[]), Desk::new());
    let (url, _forms) = relay(demo.address, |form| form.replace("lease=", "unknown="));
    let line = format!("heaplens track {url} --for 0 --min-alloc-size 4KiB");
    let result = desk.json(&line);
    assert!(result["min_alloc_size"] == 4096 && result["active"] == false, "{result}");

    post(demo.address, "/tracking/start?min_alloc_size=4KiB").ok();
    assert_eq!(desk.json(&line)["active"], true);
}
