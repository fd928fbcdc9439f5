#!/usr/bin/env python3
"""Attaches to busy processes again and again, and fails if one hangs or crashes.

Every fifth attach is to a fresh process, and every third heaplens is killed. It also reports how long threads were stopped.

Usage: tests/attach_stress.py HEAPLENS [ATTACHES_FOR_EACH_TARGET]
"""

import random
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "run/programs"
PYTHON = """
import signal, threading
rounds = [0, 0]
def work(index):
    while True:
        kept = [bytearray(size) for size in range(600, 20000, 100)]
        rounds[index] += 1
def answer(*_):
    before = list(rounds)
    while any(now == then for now, then in zip(rounds, before)):
        threading.Event().wait(0.001)
    print("ready", flush=True)
signal.signal(signal.SIGUSR1, answer)
for index in range(2):
    threading.Thread(target=work, args=[index], daemon=True).start()
answer()
while True:
    threading.Event().wait(0.05)
"""


class Target:
    """It says `ready` at the start, and again when it is poked and all its threads have got on."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.await_answer()

    def await_answer(self) -> None:
        assert self.process.stdout and select.select([self.process.stdout], [], [], 30)[0], "it hangs"
        assert self.process.stdout.readline() == b"ready\n", f"it ended with {self.process.wait()}"

    def check(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"\n") if "busy_threads" in str(self.process.args) else self.process.send_signal(signal.SIGUSR1)
        self.await_answer()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


class Redis(Target):
    def __init__(self, command: list[str]) -> None:
        self.path = command[-1]
        Path(self.path).unlink(missing_ok=True)
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while self.process.poll() is None and not Path(self.path).exists():
            time.sleep(0.01)
        load = ["redis-benchmark", "-s", self.path, "-l", "-t", "set,lpush,lpop", "-r", "10000", "-d", "256", "-P", "16"]
        self.load = subprocess.Popen(load, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def check(self) -> None:
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(30)
            client.connect(self.path)
            client.sendall(b"ping\r\n")
            assert client.recv(16) == b"+PONG\r\n" and self.load.poll() is None

    def end(self) -> None:
        self.load.kill()
        self.load.wait()
        super().end()


def attach_once(heaplens: str, target: Target, is_killed: bool) -> None:
    command = [heaplens, "attach", str(target.process.pid), "--listen=off", "--for=1m" if is_killed else "--for=50ms"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as attached:
        assert attached.stderr
        said = attached.stderr.readline()
        assert "attached to" in said, said
        if is_killed:
            time.sleep(random.uniform(0, 0.05))
            attached.kill()
        assert attached.wait(60) == (-signal.SIGKILL if is_killed else 0), attached.stderr.read()
    target.check()


def stop_times(heaplens: str, target: Target, log: Path) -> list[float]:
    """In milliseconds, from each request to stop to the detach. strace itself adds to them."""
    trace = ["strace", "--seccomp-bpf", "-f", "-ttt", "-e", "trace=ptrace", "-o", str(log)]
    attach = [heaplens, "attach", str(target.process.pid), "--listen=off", "--for=1ms"]
    subprocess.run(trace + attach, check=True, capture_output=True)
    times = [float(at) for at in re.findall(r" ([\d.]+) ptrace\(PTRACE_(?:INTERRUPT|DETACH)", log.read_text())]
    return [1000 * (end - start) for start, end in zip(times[::2], times[1::2])]


def main(heaplens: str, count: int, work: Path) -> None:
    subprocess.run(["cc", "-O2", "-pthread", PROGRAMS / "busy.c", "-o", work / "busy"], check=True)
    subprocess.run(["rustc", "-O", PROGRAMS / "busy_threads.rs", "-o", work / "busy_threads"], check=True)
    for name, kind, command in [
        ("C, in malloc", Target, [f"{work}/busy", "malloc"]),
        ("Rust", Target, [f"{work}/busy_threads"]),
        ("Python", Target, ["/usr/bin/python3", "-c", PYTHON]),
        ("redis", Redis, ["redis-server", "--port", "0", "--save", "", "--unixsocket", f"{work}/socket"]),
    ]:
        stops: list[float] = []
        for first in range(0, count, 5):
            target = kind(command)
            try:
                for index in range(first, min(first + 5, count)):
                    attach_once(heaplens, target, index % 3 == 2)
                stops += stop_times(heaplens, target, work / "trace")
            finally:
                target.end()
        stops.sort()
        print(f"{name}: {count} attaches; stopped {stops[len(stops) // 2]:.1f} ms in the median, {stops[-1]:.1f} at most", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    random.seed(1)
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 250, Path(directory))
