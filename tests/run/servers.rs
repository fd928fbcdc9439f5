//! A leak that is planted in a worker of a real server is named, with that worker.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::*;

const NOBODY: u32 = 65_534;
const PAUSE: Duration = Duration::from_millis(10);

/// One that any user may work in, with the planted library.
fn directory() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(build("planted.c", &["-shared", "-fPIC"]), directory.path().join("planted.so")).unwrap();
    directory
}

fn get(socket: &Path) -> Option<()> {
    let mut stream = UnixStream::connect(socket).ok()?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_end(&mut Vec::new()).ok().map(drop)
}

/// `ask` makes one request. The server ends at the signal called `stop`.
fn assert_names_a_worker(command: &mut Command, name: &str, stop: &str, mut ask: impl FnMut() -> Option<()>) {
    let mut running = Running::announced(command.env("HEAPLENS_SNAPSHOT_INTERVAL", "500ms"));
    wait_for("the server", &mut ask);
    let report = std::thread::scope(|scope| {
        let judging = scope.spawn(|| running.verdict_after(8.0));
        while !judging.is_finished() {
            ask();
            std::thread::sleep(PAUSE);
        }
        judging.join()
    });
    signal(stop, running.child.id());
    running.child.wait().unwrap();
    let report = report.unwrap();
    let suspect = &report["suspects"][0];
    let process = &suspect["processes"][0];
    assert!(suspect["function"] == "remember_answer" && process["name"] == name, "{report:#}");
    assert_ne!(process["pid"].as_u64().unwrap(), u64::from(running.child.id()));
}

#[test]
#[ignore = "needs nginx"]
fn nginx() {
    let (directory, path) = (
        directory(),
        "client_body_temp_path proxy_temp_path fastcgi_temp_path uwsgi_temp_path scgi_temp_path",
    );
    let place = directory.path().display();
    let paths: String = path.split(' ').map(|name| format!("{name} {place}/{name}; ")).collect();
    let server = format!("access_log off; {paths} server {{ listen unix:{place}/socket; return 200 ok; }}");
    let config = format!("daemon off; worker_processes 2; pid {place}/pid; events {{}} http {{ {server} }}");
    fs::write(directory.path().join("nginx.conf"), config).unwrap();
    let mut command = run(&["nginx", "-e", "/dev/null", "-c", &format!("{place}/nginx.conf")]);
    command.env("LD_PRELOAD", directory.path().join("planted.so"));
    assert_names_a_worker(&mut command, "nginx", "TERM", || get(&directory.path().join("socket")));
}

#[test]
#[ignore = "needs Debian's gunicorn"]
fn gunicorn() {
    let directory = directory();
    let application = "import ctypes\nplanted = ctypes.CDLL('./planted.so')\n\
        def app(environ, start):\n    planted.remember_answer()\n    start('200 OK', [])\n    return [b'ok']\n";
    fs::write(directory.path().join("shop.py"), application).unwrap();
    let mut command =
        run(&["/usr/bin/gunicorn", "--workers=2", "--bind=unix:socket", "--log-level=error", "shop:app"]);
    assert_names_a_worker(command.current_dir(&directory), "gunicorn", "INT", || {
        get(&directory.path().join("socket"))
    });
}

#[test]
#[ignore = "needs root and Debian's postgresql-15"]
fn postgresql() {
    let directory = directory();
    let tool = |name: &str| {
        let mut command = Command::new(Path::new("/usr/lib/postgresql/15/bin").join(name));
        command
            .uid(NOBODY)
            .gid(NOBODY)
            .current_dir(&directory)
            .env("PGHOST", directory.path())
            .env("PGPORT", "5432");
        command
    };
    output_of(tool("initdb").args(["--no-sync", "--auth=trust", "--username=shop", "data"]));
    // That user may not reach the target directory.
    output_of(Command::new("install").arg(HEAPLENS).arg(directory.path()));
    let mut command = tool(directory.path().join("heaplens").to_str().unwrap());
    command.args([
        "run",
        "--listen=127.0.0.1:0",
        "/usr/lib/postgresql/15/bin/postgres",
        "-D",
        "data",
        "-h",
        "",
        "-k",
    ]);
    command.arg(directory.path()).env("LD_PRELOAD", directory.path().join("planted.so"));
    let mut session = None;
    assert_names_a_worker(&mut command, "postgres", "INT", || {
        if session.is_none() {
            tool("pg_isready").output().unwrap().status.success().then_some(())?;
            session = tool("psql")
                .args(["-X", "postgres", "shop"])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .spawn()
                .ok();
        }
        session.as_mut()?.stdin.as_mut()?.write_all(b"select 1;\n").ok()
    });
    session.unwrap().wait().unwrap();
}
