//! Every documented variable, and the `Config` method that it overrides.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::{Arc, mpsc};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::fields::{self, assert_shape};
use crate::support::command::{Run, heaplens};
use crate::support::http::{Client, TEXT, listen, respond};
use crate::support::pprof::Profile;
use crate::support::shop::{CONFIG_LIMIT, CONFIG_TOKEN, Shop};
use crate::support::{Scratch, assert_contains, file_names, fixture, wait_until};

#[test]
fn config_applies_where_variables_are_empty() {
    let scratch = Scratch::new();
    let names = ["LISTEN", "TOKEN_FILE", "SNAPSHOT_INTERVAL", "DUMP_DIR", "MEMORY_LIMIT", "UNWINDER"];
    let names = names.map(|name| format!("HEAPLENS_{name}"));
    let shop = Shop::configured(&scratch.path("dumps"), &names.each_ref().map(|name| (&**name, "")));
    let get =
        |path: &str| shop.send("GET", path, &[&format!("Authorization: Bearer {CONFIG_TOKEN}")], "").json();
    shop.get("/memory").expect(401, TEXT);
    assert_eq!(get("/memory")["limit"], CONFIG_LIMIT);
    assert_eq!(get("/status")["unwinder"], "heaplens");
    assert!(Path::new(&scratch.path("dumps")).is_dir());
    // At the default interval, a verdict needs a minute.
    assert!(get("/leaks")["wait"].as_f64() < Some(30.0));
}

#[test]
fn variables_override_config() {
    let scratch = Scratch::new();
    let shop = Shop::configured(
        &scratch.path("unused"),
        &[
            ("HEAPLENS_TOKEN_FILE", &scratch.write("token", "word\n")),
            ("HEAPLENS_SNAPSHOT_INTERVAL", "off"),
            ("HEAPLENS_DUMP_DIR", &scratch.path("dumps")),
            ("HEAPLENS_MEMORY_LIMIT", "1.5g"),
            ("HEAPLENS_UNWINDER", "jemalloc"),
        ],
    );
    let get = |path: &str, credentials: &str| {
        shop.send("GET", path, &[&format!("Authorization: {credentials}")], "")
    };
    let refusal = get("/status", &format!("Bearer {CONFIG_TOKEN}")).expect(401, TEXT);
    assert!(refusal.header("WWW-Authenticate").unwrap().starts_with("Basic "));
    shop.get("/healthz").text(TEXT);
    // `any:word`.
    assert_eq!(get("/status", "Basic YW55OndvcmQ=").json()["unwinder"], "jemalloc");
    assert_eq!(get("/memory", "Bearer word").json()["limit"], 3 << 29);
    get("/leaks", "Bearer word").expect(409, TEXT);
    assert_eq!(file_names(scratch.path("")), ["dumps", "token"]);
}

#[test]
fn heaplens_listen() {
    for (value, is_everywhere) in [("0", false), (":0", true), ("http://127.0.0.1:0/", false)] {
        let shop = Shop::start(&[("HEAPLENS_LISTEN", value)]);
        let address: SocketAddr = shop.0.parse().unwrap();
        assert!(
            if is_everywhere { address.ip().is_unspecified() } else { address.ip().is_loopback() },
            "{address}"
        );
        Client(format!("127.0.0.1:{}", address.port())).get("/healthz").text(TEXT);
    }
    assert_eq!(Shop::start(&[("HEAPLENS_LISTEN", "off")]).0, "0.0.0.0:0");
}

#[test]
fn a_profile_is_saved_near_the_limit() {
    let scratch = Scratch::new();
    let dir = scratch.path("");
    let shop = Shop::start(&[("HEAPLENS_DUMP_DIR", &dir), ("HEAPLENS_MEMORY_LIMIT", "1MiB")]);
    let saved = || file_names(&dir).into_iter().find(|name| !name.starts_with('.'));
    wait_until("a profile is saved", || saved().is_some());

    let name = saved().unwrap();
    let pattern = regex_lite::Regex::new(r"^heaplens-\d{8}T\d{6}Z-95pct-[0-9a-f]{8}\.pb\.gz$").unwrap();
    assert!(pattern.is_match(&name), "{name}");
    assert!(Profile::open(&scratch.path(&name)).metrics().contains(&"inuse_space/bytes".to_owned()));
    let list = shop.get("/saved").json();
    assert_shape(&list, &fields::saved());
    assert_eq!(list["profiles"][0]["name"], name);
    assert_eq!(list["profiles"][0]["this_life"], true);
}

#[test]
fn jemallocs_options() {
    let sampling =
        |options| Shop::start(&[("_RJEM_MALLOC_CONF", options)]).get("/status").json()["sampling"].take();
    assert_eq!(sampling("")["interval"], 512 << 10);
    assert_eq!(sampling("lg_prof_sample:17")["interval"], 128 << 10);
    assert_eq!(sampling("prof_active:false")["active"], false);
}

#[test]
fn debuginfod_urls() {
    let server = listen(|stream| {
        let request = format!("GET /buildid/{}/debuginfo ", crate::stored::SHOPS_BUILD_ID);
        let program = || fs::read(fixture("stored/root/srv/shop/shop")).unwrap();
        respond(stream, |head| head.starts_with(&request).then(program));
    });
    let home = Scratch::new();
    let mut top = heaplens(&["top", &fixture("stored/series/1.hprof")]);
    top.env("DEBUGINFOD_URLS", format!("http://{server}")).env("HOME", home.path(""));
    assert_contains(&top.text(), "leak_order");
}

#[test]
fn proxies_apply_except_on_loopback() {
    let (requests, received) = mpsc::channel();
    let proxy = listen(move |stream| respond(stream, |head| requests.send(head.to_owned()).ok().and(None)));
    for variable in ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"] {
        heaplens(&["top", "https://shop.invalid/hprof"])
            .env(variable, format!("http://{proxy}"))
            .exits_with(1);
        assert!(received.try_iter().last().unwrap().starts_with("CONNECT shop.invalid:443 "));
    }
    let direct = listen(|stream| respond(stream, |_| Some(b"main 1\n".to_vec())));
    heaplens(&["top", &format!("http://{direct}/hprof")])
        .env("ALL_PROXY", format!("http://{proxy}"))
        .exits_with(0);
}

#[test]
fn ssl_cert_file() {
    // PKCS #8 for the Ed25519 key of all zeros, which signed the certificate.
    let key = [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &[0; 32]].concat();
    let certificate = fixture("loopback.crt");
    #[allow(deprecated, reason = "the command is built with ring")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(&certificate).unwrap()],
            PrivateKeyDer::Pkcs8(key.into()),
        );
    let config = Arc::new(config.unwrap());
    let server = listen(move |stream| {
        let stream = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream);
        respond(stream, |_| Some(b"main 123\n".to_vec()));
    });
    let top = || heaplens(&["top", &format!("https://{server}/heap.folded"), "--json"]);
    top().exits_with(1);
    assert_eq!(top().env("SSL_CERT_FILE", &certificate).json()["total"], 123);
}

#[test]
fn no_color() {
    let top = || heaplens(&["top", &fixture("stored/exit.folded")]);
    assert!(at_a_terminal(&mut top()).contains('\x1b'));
    assert!(!at_a_terminal(top().env("NO_COLOR", "1")).contains('\x1b'));
    assert!(!top().text().contains('\x1b'));
}

/// What `command` prints there, which must fit the terminal's buffer.
#[allow(unsafe_code)]
fn at_a_terminal(command: &mut Command) -> String {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: openpty takes null for its last three arguments, and its descriptors have no other owner.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null_mut(), null_mut()), 0);
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
    };
    command.stdout(terminal.try_clone().unwrap()).exits_with(0);
    // Another test's child may have inherited the terminal, so the end is marked rather than waited for.
    File::from(terminal).write_all(b"\0").unwrap();
    let mut shown = Vec::new();
    BufReader::new(&mut screen).read_until(0, &mut shown).unwrap();
    String::from_utf8(shown).unwrap()
}
