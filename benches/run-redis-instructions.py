#!/usr/bin/env python3
"""Counts redis-server's instructions under a pipelined load with cachegrind, plain and under `heaplens run`.

Usage: benches/run-redis-instructions.py HEAPLENS
"""

import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SERVER = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", "", "--hz", "1"]
LOAD = ["redis-benchmark", "-s", "socket", "-q", "-t", "set,get,lpush,lpop", "-r", "100000", "-d", "256", "-P", "16"]
# The difference between the two leaves out the start.
REQUESTS = (100_000, 1_100_000)


def become_cachegrind() -> None:
    """cachegrind is static, so `run` would not follow into it. The entries that load the agent are passed on by hand."""
    environment: dict[str, str] = {}
    for entry in Path("/proc/self/environ").read_text().split("\0")[:-1]:
        name, _, value = entry.partition("=")
        environment.setdefault(name, value)
    if "HEAPLENS_AGENT" in environment:
        marker = f"\0--helper-of\0{os.getpid()}\0".encode()
        helper = next(path.parent for path in Path("/proc").glob("[0-9]*/cmdline") if marker in read(path))
        environment["LD_PRELOAD"] = next(str(file) for file in helper.glob("fd/*") if "-agent-" in os.readlink(file))
    environment["VALGRIND_LAUNCHER"] = shutil.which("valgrind") or sys.exit("this needs valgrind")
    tool = glob.glob("/usr/lib*/valgrind/cachegrind-a*64-linux")[0]
    flags = ["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts", "--log-file=valgrind.log"]
    os.execve(tool, [tool, *flags, *SERVER], environment)


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def count(heaplens: str | None, requests: int) -> int:
    wrapper = [heaplens, "run", "--allocator=keep", "--listen=127.0.0.1:0", "--"] if heaplens else []
    with tempfile.TemporaryDirectory() as work:
        command = [*wrapper, sys.executable, os.path.abspath(__file__), "--serve"]
        server = subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert server.stderr
        try:
            while server.poll() is None and not Path(work, "socket").exists():
                time.sleep(0.1)
            subprocess.run([*LOAD, "-n", str(requests)], cwd=work, check=True, capture_output=True)
            if heaplens:
                # A profiler that saw nothing, or walked no stacks, would cost nothing.
                url = server.stderr.readline().split()[-1]
                folded = subprocess.check_output([heaplens, "convert", url, "--to=folded"], stderr=subprocess.DEVNULL, text=True)
                deep = [line for line in folded.splitlines() if line.count(";") > 8]
                assert sum(int(line.split()[-1]) for line in deep) > 8 << 20, folded
        finally:
            server.terminate()
            server.wait()
        return int(re.findall(r"summary: (\d+)", Path(work, "counts").read_text())[0])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--serve":
        become_cachegrind()
    plain = None
    for name, heaplens in [("plain", None), ("plain again", None), ("heaplens run", os.path.abspath(sys.argv[1]))]:
        few, many = (count(heaplens, requests) for requests in REQUESTS)
        steady = (many - few) / (REQUESTS[1] - REQUESTS[0]) / 4
        plain = plain or (steady, many)
        print(f"{name:13} {steady:7.1f} instructions a request, {steady / plain[0] - 1:+.2%}; with the start, {many / plain[1] - 1:+.2%}")
