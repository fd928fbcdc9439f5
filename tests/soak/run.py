#!/usr/bin/env python3
"""Soaks service.rs in a 512 MiB container: run.py BINARY [MINUTES]. Needs Docker, and root to read /proc."""

import collections
import http.client
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time

CLIENTS = 64
READS = [
    "/", "/hprof", "/flamegraph", "/flamegraph?format=folded&all_frames", "/flamegraph?format=pprof",
    "/flamegraph?metric=alloc_space&group_by=span&reverse", "/flamegraph?since=1m", "/flamegraph/cpu?seconds=1",
    "/flamegraph?at=peak", "/flamegraph?at=10s&group_by=span", "/flamegraph?renderer=inferno",
    "/debug/pprof/heap", "/debug/pprof/allocs", "/debug/pprof/allocs?seconds=1", "/debug/pprof/profile?seconds=1",
    "/debug/pprof/block", "/debug/pprof/mutex", "/debug/pprof/goroutine", "/debug/pprof/threadcreate",
    "/pprof/heap", "/pprof/symbol", "/pprof/cmdline", "/leaks", "/memory", "/metrics", "/saved", "/status", "/timeline",
    "/healthz", "/tracking", "/tracking?format=json", "/leaks?holders", "/holders", "/holders?format=json",
    "/holders?format=folded&all_frames", "/holders?format=pprof",
]
REQUESTS = [("GET", path) for path in READS] + [
    ("POST", path) for path in ["/tracking/start", "/tracking/stop", "/sampling/start", "/pprof/symbol"]
]
# What a rude client sends, and how many seconds it then stays without reading.
RUDENESS = [
    (b"", 40),
    (b"GET /flamegraph HT", 40),
    (b"POST /pprof/symbol HTTP/1.1\r\nContent-Length: 100\r\n\r\n0x1", 40),
    (b"GET /flamegraph?metric=alloc_space&all_frames HTTP/1.1\r\n\r\n" * 50, 40),
    (b"GET /flamegraph HTTP/1.1\r\n\r\n", 0),
    (b"GET /flamegraph/cpu?seconds=300 HTTP/1.1\r\n\r\n", 2),
]

outcomes: collections.Counter[str] = collections.Counter()
is_over = threading.Event()


def docker(*arguments: str, stdin: bytes = b"") -> str:
    return subprocess.run(["docker", *arguments], input=stdin, stdout=subprocess.PIPE, check=True).stdout.decode().strip()


def ask(host: str, method: str, path: str) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection(host, 9334, timeout=60)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def polite_client(host: str, dice: random.Random) -> None:
    while not is_over.wait(dice.uniform(0, 4)):
        method, path = dice.choice(REQUESTS)
        try:
            status, _ = ask(host, method, path)
            outcomes[str(status) if status in (200, 503) else f"{status} from {path}"] += 1
        except (OSError, http.client.HTTPException) as error:
            outcomes[f"{error!r} from {path}"] += 1


def rude_client(host: str, dice: random.Random) -> None:
    while not is_over.wait(1):
        request, stay = dice.choice(RUDENESS)
        with socket.create_connection((host, 9334)) as connection:
            connection.sendall(request)
            is_over.wait(stay)


def reading(pid: str, host: str) -> dict[str, float]:
    """The application's heap is steady, so whatever RSS gains is the profiler's."""
    status, body = ask(host, "GET", "/memory")
    while status == 503:
        status, body = ask(host, "GET", "/memory")
    return {
        "RSS, MiB": round(json.loads(body)["rss"] / 2**20, 1),
        "threads": len(os.listdir(f"/proc/{pid}/task")),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }


def soak(container: str, minutes: float) -> None:
    pid, host = docker("inspect", "-f", "{{.State.Pid}} {{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", container).split()
    while "http://" not in docker("logs", container):
        time.sleep(0.2)
    # Once only, since a stop clears the history.
    for path in ["/sampling/stop", "/sampling/start", "/tracking/start", "/tracking/stop"]:
        assert ask(host, "POST", path)[0] == 200, path
    time.sleep(15)
    idle = reading(pid, host)

    kinds = [polite_client] * CLIENTS + [rude_client] * 12
    clients = [threading.Thread(target=kind, args=(host, random.Random(seed)), daemon=True) for seed, kind in enumerate(kinds)]
    for client in clients:
        client.start()
    readings = []
    for _ in range(90):
        time.sleep(minutes * 60 / 90)
        readings.append(reading(pid, host))
        print(readings[-1], flush=True)
    is_over.set()
    for client in clients:
        client.join()
    ask(host, "POST", "/tracking/stop")
    time.sleep(3)
    after = reading(pid, host)

    thirds = [{name: sorted(one[name] for one in readings[start : start + 30])[15] for name in idle} for start in (0, 30, 60)]
    print("answers", dict(outcomes), "\nidle before", idle, "\nmedians of each third", *thirds, "\nidle after", after)
    assert set(outcomes) <= {"200", "503"} and outcomes["503"] < outcomes["200"] / 10
    assert thirds[2]["RSS, MiB"] < thirds[1]["RSS, MiB"] + 8
    assert all(one["threads"] <= idle["threads"] + 3 and one["descriptors"] <= idle["descriptors"] + 140 for one in readings)
    # One thread is a job, which comes and goes.
    assert after["threads"] <= idle["threads"] + 1 and after["descriptors"] <= idle["descriptors"] + 2
    assert docker("inspect", "-f", "{{.State.Running}} {{.State.OOMKilled}}", container) == "true false"


def main(binary: str, minutes: str = "60") -> None:
    # An empty image, with the host's libraries.
    image = docker("import", "-", stdin=bytes(10240))
    mounts = [f"--volume={path}:{path}:ro" for path in ["/usr", "/lib", "/lib64"] if os.path.exists(path)]
    container = docker(
        "run", "--detach", "--memory=512m", "--read-only", "--cap-drop=ALL", "--user=65534", "--tmpfs=/dumps:mode=1777",
        "--env=HEAPLENS_DUMP_DIR=/dumps", "--env=HEAPLENS_LISTEN=:9334", *mounts,
        f"--volume={os.path.abspath(binary)}:/service:ro", image, "/service",
    )
    try:
        soak(container, float(minutes))
    finally:
        docker("rm", "--force", container)
        docker("rmi", image)


if __name__ == "__main__":
    main(*sys.argv[1:])
