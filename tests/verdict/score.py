#!/usr/bin/env python3
"""Scores `heaplens leaks` on the series that record.py made, as if it had been asked after each dump.

Columns: alarms are `leak` verdicts after the warm-up while nothing leaks. `found` is the seconds from the leak's
beginning to the first `leak` that is past the warm-up. Flips are the times that the verdict then left `leak`.
A healthy series passes with no alarm and a last verdict of `none`. A leaking one passes with no alarm, no flip, a
last verdict of `leak`, and a right first suspect. Exits with 1 unless all pass.
"""

import argparse
import dataclasses
import itertools
import json
import subprocess
import sys
from pathlib import Path

from record import Truth

# `heaplens leaks` judges no fewer.
MIN_DUMPS = 5
ROW = "{:<24}{:<8}{:>7}{:>7}{:>6}  {:<13}{:<8}{}"


@dataclasses.dataclass
class Answer:
    time: float
    verdict: str
    suspect: str | None


def ask(binary: Path, dumps: list[Path], time: float) -> Answer:
    result = subprocess.run([binary, "leaks", "--json", *dumps], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{binary} failed on the dumps up to {dumps[-1]}:\n{result.stderr}")
    leaks = json.loads(result.stdout)
    return Answer(time, leaks["verdict"], leaks["suspects"][0]["function"] if leaks["suspects"] else None)


def score(name: str, truth: Truth, answers: list[Answer]) -> bool:
    """Prints a row, and says whether the series passes."""
    begins, last = truth.leak_begins, answers[-1]
    counted = [answer for answer in answers if answer.time >= truth.warm_up]
    healthy = [answer.verdict for answer in counted if begins is None or answer.time < begins]
    alarms = healthy.count("leak")
    since_found = list(itertools.dropwhile(lambda answer: answer.verdict != "leak", counted[len(healthy) :]))
    flips = sum(one.verdict == "leak" != other.verdict for one, other in itertools.pairwise(since_found))
    found = f"{since_found[0].time - begins:.0f} s" if since_found and begins is not None else "-"
    is_right = any(culprit in (last.suspect or "") for culprit in truth.culprits)
    if begins is None:
        passes = alarms == 0 and last.verdict == "none"
    else:
        passes = alarms == flips == 0 and last.verdict == "leak" and is_right
    outcome = "unseen" if not truth.in_heap else "pass" if passes else "FAIL"
    suspect = f"{'right' if is_right else 'wrong'}: {last.suspect}" if last.suspect else "-"
    kind = "healthy" if begins is None else "leaking"
    print(ROW.format(name, kind, f"{alarms}/{len(healthy)}", found, flips, last.verdict, outcome, suspect), flush=True)
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", help="beginnings of names")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="ask after each Nth dump, and the last")
    args = parser.parse_args()
    files = sorted(args.folder.glob("*/truth.json"))
    files = [file for file in files if file.parent.name.startswith(tuple(args.only or [""]))]
    if not args.binary.is_file():
        parser.error(f"there is no {args.binary}; give the path of a heaplens binary")
    if not files:
        parser.error(f"{args.folder} has no such series; record.py makes them")
    if args.every < 1:
        parser.error("--every must be 1 or more")

    print(ROW.format("series", "truth", "alarms", "found", "flips", "last verdict", "", "first suspect"))
    passed = []
    for file in files:
        fields = json.loads(file.read_text())
        times: dict[str, float] = fields.pop("times")
        truth, dumps = Truth(**fields), [file.parent / "dumps" / name for name in times]
        if len(dumps) < MIN_DUMPS or max(times.values()) <= max(truth.warm_up, truth.leak_begins or 0):
            sys.exit(f"{file.parent} is too short to judge; record it for longer")
        # jemalloc's dumps have no time but their dates.
        if abs(dumps[-1].stat().st_mtime - dumps[0].stat().st_mtime - max(times.values()) + min(times.values())) > 2:
            sys.exit(f"the dates in {file.parent} have changed; copy it with cp -a")
        counts = sorted(range(len(dumps), MIN_DUMPS - 1, -args.every))
        counts = [count for count in counts if times[dumps[count - 1].name] >= truth.warm_up]
        answers = [ask(args.binary.absolute(), dumps[:count], times[dumps[count - 1].name]) for count in counts]
        passes = score(file.parent.name, truth, answers)
        if truth.in_heap:
            passed.append(passes)
    print(f"{sum(passed)} of {len(passed)} pass. An unseen leak is outside the live heap, and is not counted.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
