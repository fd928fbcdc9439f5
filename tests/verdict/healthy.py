#!/usr/bin/env python3
"""Runs healthy servers under `heaplens run`, with a load that idles, swells and bursts, and asks for verdicts.

It fails if any is `leak` after the warm-up. Needs root, and redis-server, nginx and Debian's postgresql.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import functools
import json
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from record import ask, ended, redis_commands, wait_for

SECONDS_BETWEEN_VERDICTS = 15
# Keys live for a minute at most, and the caches fill within this.
WARM_UP = 300
MAX_CONNECTIONS = 60

# A server's command, its user, and what one client does in one go.
Server = tuple[list[str], str | None, Callable[[socket.socket], None]]


def loads(dice: random.Random) -> Iterator[float]:
    """One for each second: around 1, in spells of some tens of seconds."""
    while True:
        kind = dice.random()
        level = 0 if kind < 0.15 else 3 if kind < 0.3 else dice.uniform(0.2, 1.3)
        yield from [level] * (dice.randint(8, 20) if level == 3 else dice.randint(20, 60))


def exchange(client: socket.socket, request: bytes, end: bytes) -> None:
    client.sendall(request)
    answer = b""
    while not answer.endswith(end):
        if not (more := client.recv(1 << 16)):
            raise RuntimeError(f"the server hung up after {answer[-200:]!r}")
        answer += more


def redis(kind: str, home: Path, port: int, dice: random.Random) -> Server:
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--logfile", "log"]
    if kind == "lru":
        command += ["--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru"]

    def visit(client: socket.socket) -> None:
        commands = [text for _ in range(20) for text in redis_commands(kind, 0, dice.randrange(10**9), dice)]
        requests = (f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
                    for words in map(str.split, [*commands, "PING"]))
        exchange(client, "".join(requests).encode(), b"+PONG\r\n")

    return command, None, visit


def nginx(home: Path, port: int, dice: random.Random) -> Server:
    for number in range(100):
        (home / f"{number}.html").write_text(dice.randbytes(dice.randint(200, 12_000)).hex() + "\n")
    folders = "".join(f"{kind}_temp_path {home}/{kind}; " for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    (home / "nginx.conf").write_text(f"""
        daemon off; worker_processes 2; pid {home}/pid; events {{}}
        http {{ access_log off; {folders} open_file_cache max=50; keepalive_timeout 1h; keepalive_requests 1000000;
          client_header_timeout 1h;
          server {{ listen 127.0.0.1:{port}; root {home}; location /proxy/ {{ proxy_pass http://127.0.0.1:{port}/; }} }} }}""")

    def visit(client: socket.socket) -> None:
        name = f"{dice.randrange(100)}.html"
        request = f"GET {dice.choice(['/', '/proxy/'])}{name} HTTP/1.1\r\nHost: shop\r\n\r\n"
        exchange(client, request.encode(), (home / name).read_bytes())

    return ["nginx", "-e", "stderr", "-c", f"{home}/nginx.conf"], None, visit


def postgres(home: Path, port: int, dice: random.Random) -> Server:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    shutil.chown(home, "postgres")
    create = [f"{programs}/initdb", "-D", "data", "-U", "postgres", "--auth", "trust", "--no-sync"]
    subprocess.run(create, cwd=home, user="postgres", check=True, stdout=subprocess.DEVNULL)
    known: dict[int, socket.socket] = {}

    def visit(client: socket.socket) -> None:
        def send(kind: bytes, body: bytes) -> None:
            exchange(client, kind + (len(body) + 4).to_bytes(4, "big") + body, b"Z\0\0\0\5I")

        if known.get(client.fileno()) is not client:
            known[client.fileno()] = client
            send(b"", b"\0\3\0\0user\0postgres\0\0")
            send(b"Q", b"CREATE TEMP TABLE orders AS SELECT n AS id, md5(n::text) AS note FROM generate_series(1, 3000) n\0")
        row = dice.randrange(3000)
        update = f"UPDATE orders SET note = md5(note) WHERE id = {row}"
        send(b"Q", f"{update}; SELECT count(*) FROM (SELECT * FROM orders WHERE id < {row} ORDER BY note) s\0".encode())

    options = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", str(home), "-F", "-c", "log_min_messages=panic"]
    return [f"{programs}/postgres", *options], "postgres", visit


SERVERS: dict[str, Callable[[Path, int, random.Random], Server]] = {
    "redis-lru": functools.partial(redis, "lru"),
    "redis-expiring": functools.partial(redis, "expiring"),
    "nginx": nginx,
    "postgres": postgres,
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_open(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def watch(name: str, heaplens: Path, seconds: float, seed: int) -> bool:
    """Says whether it raised no alarm."""
    dice, port, profiler = random.Random(f"{name} {seed}"), free_port(), f"127.0.0.1:{free_port()}"
    verdicts = {part: collections.Counter[str]() for part in ["in the warm-up", "after it"]}
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        Path(home).chmod(0o755)
        command, user, visit = SERVERS[name](Path(home), port, dice)
        # Another user may not reach the original.
        command = [str(shutil.copy(heaplens, home)), "run", "--listen", profiler, "--", *command]
        server = stack.enter_context(ended(subprocess.Popen(command, cwd=home, user=user, text=True), signal.SIGINT))
        wait_for(lambda: is_open(port), server)
        # PostgreSQL listens before it takes clients.
        time.sleep(3)
        clients: list[socket.socket] = []
        started = time.monotonic()
        for second, load in zip(range(1, int(seconds) + 1), loads(dice)):
            wanted = round(MAX_CONNECTIONS * min(load, 1.5) / 1.5)
            while len(clients) > wanted:
                clients.pop(0).close()
            clients += [socket.create_connection(("127.0.0.1", port), 60) for _ in range(min(wanted - len(clients), 10))]
            for _ in range(round(15 * load)):
                visit(dice.choice(clients))
            if second % SECONDS_BETWEEN_VERDICTS == 0:
                report = json.loads(ask(profiler, "GET", "/leaks"))
                verdicts["after it" if second > WARM_UP else "in the warm-up"][report["verdict"]] += 1
                if report["verdict"] == "leak":
                    print(f"{name} at {second} s: {report['summary']}", flush=True)
            time.sleep(max(started + second - time.monotonic(), 0))
    print(name, {part: dict(counts) for part, counts in verdicts.items()}, flush=True)
    return verdicts["after it"]["leak"] == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heaplens", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with concurrent.futures.ThreadPoolExecutor(len(SERVERS)) as pool:
        jobs = [pool.submit(watch, name, args.heaplens, args.minutes * 60, args.seed) for name in SERVERS]
        return int(not all([job.result() for job in jobs]))


if __name__ == "__main__":
    sys.exit(main())
