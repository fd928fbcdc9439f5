#!/usr/bin/env python3
"""Records heap dumps of real programs, healthy and leaking, for score.py.

Each series goes to FOLDER/NAME/dumps, with what is true of it in FOLDER/NAME/truth.json. All run side by side.
Needs Debian's redis-server, postgresql and libjemalloc2, and a release build of tests/testbed.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import functools
import http.client
import json
import math
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

SECONDS_BETWEEN_DUMPS = 6
LATE = 240
START_TIMEOUT = 120
is_interrupted = threading.Event()


@dataclasses.dataclass
class Truth:
    """Times are seconds since the load began."""

    warm_up: float
    leak_begins: float | None = None
    # The first suspect is right if its name contains one of these.
    culprits: tuple[str, ...] = ()
    # False for a leak that no heap dump can show.
    in_heap: bool = True


@dataclasses.dataclass
class Recording:
    folder: Path
    seconds: float
    dice: random.Random
    times: dict[str, float] = dataclasses.field(default_factory=dict)
    started: float = 0

    def ticks(self, save: Callable[[Path], Path | None]) -> Iterator[tuple[float, float]]:
        """Each second, the time and a load that wanders around 1. `save` puts a dump in a folder, if it has one."""
        self.started, level, due = time.time(), 0.0, 1.0
        while (now := time.time() - self.started) < self.seconds and not is_interrupted.is_set():
            if now >= due and (dump := save(self.folder / "dumps")):
                self.times[dump.name] = round(dump.stat().st_mtime - self.started, 2)
                due = now + SECONDS_BETWEEN_DUMPS - 0.5
            level += self.dice.gauss(0, 0.04) - level / 45
            yield now, math.exp(level)
            time.sleep(1 - (time.time() - self.started) % 1)


@contextlib.contextmanager
def ended(process: subprocess.Popen[str], how: signal.Signals = signal.SIGKILL) -> Iterator[subprocess.Popen[str]]:
    try:
        yield process
    finally:
        process.send_signal(how)
        process.wait()


def wait_for(is_ready: Callable[[], bool], server: subprocess.Popen[str]) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while not is_ready():
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{server.args!r} did not start")
        time.sleep(0.2)


def profiling(spool: Path, lg_interval: int) -> dict[str, str]:
    """jemalloc dumps by bytes allocated and not by time, so it is made to dump too often."""
    return {"MALLOC_CONF": f"prof:true,lg_prof_interval:{lg_interval},prof_prefix:{spool}/jeprof"}


def take_newest(spool: Path, pid: int, folder: Path) -> Path | None:
    """Moves the newest dump that is surely whole, with its date, and deletes those before it."""
    whole = sorted(spool.glob(f"jeprof.{pid}.*.heap"), key=lambda dump: int(dump.name.split(".")[2]))[:-1]
    if not whole:
        return None
    for dump in whole[:-1]:
        dump.unlink()
    return Path(shutil.move(whole[-1], folder))


def redis_commands(kind: str, now: float, serial: int, dice: random.Random) -> list[str]:
    value = "v" * min(int(dice.lognormvariate(7, 0.7)), 30_000)
    if kind == "lru":
        return [f"SET page:{dice.randrange(10**6)} {value}"]
    forgets = kind == "no-expiry" and dice.random() < 0.15
    commands = [f"SET session:{serial} {value}" + ("" if forgets else f" EX {dice.randint(20, 60)}")]
    if serial % 4 == 0:
        commands.append(f"RPUSH jobs {value}")
        if kind != "stalled-queue" or now < LATE:
            commands.append("LTRIM jobs -200 -1")
    return commands


def record_redis(kind: str, recording: Recording) -> None:
    with tempfile.TemporaryDirectory() as name, socket.socket(socket.AF_UNIX) as client:
        home = Path(name)
        command = ["redis-server", "--port", "0", "--unixsocket", f"{home}/socket", "--dir", name, "--save", ""]
        command += ["--logfile", "log"]
        if kind == "lru":
            command += ["--maxmemory", "48mb", "--maxmemory-policy", "allkeys-lru"]
        with ended(subprocess.Popen(command, env=os.environ | profiling(home, 19), text=True)) as server:
            wait_for(lambda: client.connect_ex(f"{home}/socket") == 0, server)
            replies, serial = client.makefile("rb"), 0
            for now, load in recording.ticks(functools.partial(take_newest, home, server.pid)):
                commands: list[str] = []
                for serial in range(serial + 1, serial + 1 + round(300 * load)):
                    commands += redis_commands(kind, now, serial, recording.dice)
                # As client libraries send them: inline commands are parsed by other functions.
                for words in map(str.split, commands):
                    parts = "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
                    client.sendall(f"*{len(words)}\r\n{parts}".encode())
                for _ in commands:
                    if (reply := replies.readline())[:1] not in (b"+", b":"):
                        raise RuntimeError(f"redis answered {reply!r}")


TABLES = 600


@contextlib.contextmanager
def postgres_cluster() -> Iterator[Path]:
    """Gives the folder of its socket and its dumps."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        if user:
            shutil.chown(name, user)
        create = [f"{programs}/initdb", "-D", "data", "-U", "postgres", "--auth", "trust", "--no-sync"]
        subprocess.run(create, cwd=name, user=user, check=True, stdout=subprocess.DEVNULL)
        command = [f"{programs}/postgres", "-D", "data", "-k", name, "-F", "-c", "listen_addresses="]
        command += ["-c", "autovacuum=off", "-c", "jit=off", "-c", "log_min_messages=fatal"]
        environment = os.environ | profiling(Path(name), 22) | {"LD_PRELOAD": "libjemalloc.so.2"}
        server = subprocess.Popen(command, cwd=name, user=user, env=environment, text=True)
        with ended(server, signal.SIGINT):
            wait_for(lambda: subprocess.call([f"{programs}/pg_isready", "-qh", name, "-Upostgres"]) == 0, server)
            schema = "CREATE TABLE orders AS SELECT n AS id, md5(n::text) AS note FROM generate_series(1, 5000) n;"
            schema += "CREATE INDEX ON orders (id); ANALYZE orders;"
            columns = ", ".join(f"c{column} int DEFAULT {column}" for column in range(20))
            schema += "".join(f"CREATE TABLE tenant{n} (id int PRIMARY KEY, {columns});" for n in range(TABLES))
            subprocess.run(psql(Path(name)), input=schema, text=True, check=True)
            yield Path(name)


def psql(home: Path) -> list[str]:
    return ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-h", str(home), "-U", "postgres"]


def postgres_statements(kind: str, now: float, serial: int, dice: random.Random) -> str:
    query = "SELECT count(*) FROM orders a JOIN orders b USING (id) WHERE a.id BETWEEN $1 AND $1 + 9"
    text = f"PREPARE s{serial} (int) AS {query}; EXECUTE s{serial} ({dice.randrange(5000)});"
    # A driver's cache of statements.
    if serial > 300 and not (kind == "prepared" and serial % 2):
        text += f"DEALLOCATE s{serial - 300};"
    if serial % 5 == 0:
        text += f"SELECT count(*) FROM (SELECT * FROM orders WHERE id < {dice.randrange(5000)} ORDER BY note) s;"
        text += f"DECLARE c{serial} CURSOR WITH HOLD FOR SELECT * FROM orders WHERE id < 600;"
        if kind != "cursors" or now < LATE:
            text += f"CLOSE c{serial};"
    if kind == "catalog":
        text += f"SELECT * FROM tenant{dice.randrange(TABLES)} WHERE id = 1;"
    return text


def record_postgres(kind: str, home: Path, recording: Recording) -> None:
    with ended(subprocess.Popen(psql(home), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)) as client:

        def run(statements: str) -> int:
            """Gives the backend's PID."""
            assert client.stdin and client.stdout
            print(statements, "SELECT 'pid', pg_backend_pid();", file=client.stdin, flush=True)
            for line in client.stdout:
                if line.startswith("pid|"):
                    return int(line.removeprefix("pid|"))
            raise RuntimeError("psql has ended")

        serial = 0
        for now, load in recording.ticks(functools.partial(take_newest, home, run(""))):
            for serial in range(serial + 1, serial + 1 + round(6 * load)):
                run(postgres_statements(kind, now, serial, recording.dice))


def ask(address: str, method: str, path: str) -> bytes:
    with contextlib.closing(http.client.HTTPConnection(address, timeout=START_TIMEOUT)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{method} {path} gave {response.status}: {response.read()!r}")
        return response.read()


def record_testbed(kind: str, binary: Path, recording: Recording) -> None:
    fault, is_late = kind.removesuffix("-late"), kind.endswith("-late")
    command = [str(binary), "--rate", "0", "--seconds", str(int(recording.seconds) + START_TIMEOUT)]
    if fault != "healthy" and not is_late:
        command += ["--fault", fault]
    with ended(subprocess.Popen(command, stdout=subprocess.PIPE, text=True)) as server:
        assert server.stdout
        service, profiler = (server.stdout.readline().strip().partition("http://")[2] for _ in range(2))

        def save(folder: Path) -> Path:
            dump = folder / f"heap-{len(recording.times):04}.pb.gz"
            dump.write_bytes(ask(profiler, "GET", "/debug/pprof/heap"))
            return dump

        with ended(subprocess.Popen([str(binary), "--send-to", service, "--rate", "12"], text=True)) as visitors:
            for now, load in recording.ticks(save):
                if visitors.poll() is not None:
                    raise RuntimeError("the test bed's visitors have left")
                # They catch up after a stop, so the load has lulls and bursts.
                visitors.send_signal(signal.SIGSTOP if load < 0.85 else signal.SIGCONT)
                if is_late and now >= LATE:
                    ask(service, "PUT", f"/faults/{fault}")
                    is_late = False


SERIES = {
    "redis-expiring": Truth(180),
    "redis-lru": Truth(240),
    "redis-no-expiry": Truth(180, 0, ("StringObject", "sdsnewlen", "processMultibulkBuffer", "processInputBuffer")),
    "redis-stalled-queue": Truth(180, LATE, ("quicklist", "lpInsert", "lpAppend", "listTypePush", "pushGeneric")),
    "postgres-queries": Truth(150),
    "postgres-catalog": Truth(360),
    "postgres-prepared": Truth(150, 0, ("PrepareQuery", "CachedPlan", "copyObject", "list_copy_deep")),
    "postgres-cursors": Truth(150, LATE, ("_Portals", "HoldablePortal", "HoldStore", "tuplestore", "minimal_tuple")),
    "testbed-healthy": Truth(150),
    "testbed-spike": Truth(150),
    # Both bodies are allocated by one `derive` line, which is a fair answer too.
    "testbed-sessions": Truth(150, 0, ("session", "login", "model::")),
    "testbed-channel": Truth(150, 0, ("events", "publish", "model::")),
    "testbed-tasks": Truth(150, 0, ("watch", "subscribe", "spawn_named")),
    "testbed-cycle": Truth(150, 0, ("cart", "price")),
    "testbed-cycle-late": Truth(150, LATE, ("cart", "price")),
    # The pinned buffers are hyper's, and no frame of the service is in their stacks.
    "testbed-bytes": Truth(150, 0, ("upload", "bytes::", "hyper::")),
    "testbed-labels": Truth(150, 0, ("metrics", "measure")),
    "testbed-native": Truth(150, 0, ("thumbnail", "outside_jemalloc"), in_heap=False),
    "testbed-fragmentation": Truth(150, 0, ("search", "suggest", "fragmentation"), in_heap=False),
}


def record(name: str, folder: Path, seconds: float, program: Callable[[Recording], None]) -> None:
    recording = Recording(folder, seconds, random.Random(name))
    (folder / "dumps").mkdir(parents=True)
    program(recording)
    if not is_interrupted.is_set():
        truth = dataclasses.asdict(SERIES[name]) | {"times": recording.times}
        (folder / "truth.json").write_text(json.dumps(truth) + "\n")
        print(f"{name}: {len(recording.times)} dumps", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", help="beginnings of names, from: " + ", ".join(SERIES))
    parser.add_argument("--minutes", type=float, default=12)
    parser.add_argument("--testbed", type=Path, default=Path(__file__).parents[1] / "testbed/target/release/testbed")
    args = parser.parse_args()
    names = [name for name in SERIES if name.startswith(tuple(args.only or [""]))]
    programs = {name.partition("-")[0] for name in names}
    if not names:
        parser.error("no series has such a name; --help lists them")
    if taken := [name for name in names if (args.folder / name).exists()]:
        parser.error(f"{args.folder} already has {', '.join(taken)}; remove them, or give another folder")
    if "testbed" in programs and not args.testbed.is_file():
        parser.error(f"there is no {args.testbed}; run cargo build --release in tests/testbed")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: is_interrupted.set())
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(postgres_cluster()) if "postgres" in programs else Path()
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(len(names)))
        jobs = {}
        for name in names:
            program, _, kind = name.partition("-")
            recorders: dict[str, Callable[[Recording], None]] = {
                "redis": functools.partial(record_redis, kind),
                "postgres": functools.partial(record_postgres, kind, cluster),
                "testbed": functools.partial(record_testbed, kind, args.testbed),
            }
            jobs[pool.submit(record, name, args.folder / name, args.minutes * 60, recorders[program])] = name
        for job in concurrent.futures.as_completed(jobs):
            if error := job.exception():
                print(f"{jobs[job]} failed: {error!r}", file=sys.stderr, flush=True)
    return int(is_interrupted.is_set() or any(job.exception() for job in jobs))


if __name__ == "__main__":
    sys.exit(main())
