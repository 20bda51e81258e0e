"""Scores Trainledger on public logs, as right, declined or wrong. Each list is one round.

Exits 1 unless every round is at least 85% right with at most one case wrong. The logs stay in
their own repositories: they are fetched with git, or taken from the clones in --repos.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import repositories, scoring
from benchmarks.harness import TRAINLEDGER, WORK, isolated_env, report

LISTS = Path(__file__).with_name("real")
LEAST_RIGHT_PERCENT = 85
MOST_WRONG = 1
TIMEOUT_S = 900


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    repo: str
    commit: str
    paths: list[str]
    run: list[str]
    expect: dict[str, Any]
    about: str = ""
    basis: str = ""
    """How the expected values were arrived at."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", self.repo):
            raise ValueError(f"{self.name}: repo must be OWNER/NAME")
        if not re.fullmatch(r"[0-9a-f]{7,40}", self.commit):
            raise ValueError(f"{self.name}: commit must be a hash")
        if not (self.paths and self.expect):
            raise ValueError(f"{self.name}: paths and expect must not be empty")
        scoring.check_expectation(list(self.expect.values()))


def load_cases(file: Path) -> list[Case]:
    return [Case(**entry) for entry in json.loads(file.read_text(encoding="utf-8"))]


def judge(case: Case, clone: Path) -> tuple[str, list[str]]:
    """Runs one case in an empty workspace. Returns its verdict, and lines that explain a miss."""
    with tempfile.TemporaryDirectory() as scratch:
        repositories.copy_files(clone, case.commit, case.paths, Path(scratch, "in"))
        try:
            done = subprocess.run(
                [TRAINLEDGER, *case.run, "--json"],
                cwd=scratch,
                env=isolated_env(scratch),
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return "wrong", [f"no answer within {TIMEOUT_S} s"]
    misses = scoring.score(case.expect, done.returncode, done.stdout, done.stderr)
    lines = [f"{miss.verdict.name.lower()}: {miss.text}" for miss in misses]
    if misses:
        lines += describe_trust(scoring.parse_answer(done.stdout) or {})
        lines += [text for text in (case.about, case.basis) if text]
    return scoring.worst(miss.verdict for miss in misses).name.lower(), lines


def describe_trust(answer: dict[str, Any], most: int = 5) -> list[str]:
    runs = answer.get("runs") or []
    lines = [f"runs.{n}.trust: {json.dumps(run.get('trust'))}" for n, run in enumerate(runs[:most])]
    return lines + ([f"and {len(runs) - most} more runs"] if len(runs) > most else [])


def run_round(name: str, cases: list[Case], options: argparse.Namespace) -> bool:
    """Prints each case's verdict and the round's totals. Returns whether it meets the target."""
    print(f"Round {name}", flush=True)
    counts = dict.fromkeys(("right", "declined", "wrong", "not run"), 0)
    for case in cases:
        try:
            if options.repos:
                clone = repositories.find_clone(options.repos, case.repo)
            else:
                clone = repositories.fetch(
                    options.cache, options.remote, case.repo, case.commit, case.paths
                )
            verdict, lines = judge(case, clone)
        except repositories.UnavailableError as error:
            verdict, lines = "not run", [str(error)]
        counts[verdict] += 1
        print(f"  {verdict:<9}{case.name}", *lines, sep="\n" + " " * 13, flush=True)
    tally = ", ".join(
        f"{counts[each]} {each}" for each in ("right", "declined", "wrong", "not run")
    )
    print(f"  {len(cases)} cases: {tally}")
    right_percent = 100 * counts["right"] / len(cases)
    report("right", right_percent, "%", at_least=LEAST_RIGHT_PERCENT)
    report("wrong", counts["wrong"], "cases", at_most=MOST_WRONG)
    return right_percent >= LEAST_RIGHT_PERCENT and counts["wrong"] <= MOST_WRONG


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks real", description=__doc__)
    add = parser.add_argument
    add("--list", type=Path, action="append", metavar="FILE", help="in place of benchmarks/real/")
    add("--only", default="", metavar="TEXT", help="run the cases whose name holds this")
    add("--repos", type=Path, metavar="DIR", help="clones named OWNER+NAME; fetches nothing")
    add("--remote", default="https://github.com", metavar="URL", help="where to fetch from")
    add("--cache", type=Path, default=WORK / "repos", metavar="DIR", help="where to fetch to")
    options = parser.parse_args(arguments)
    rounds = []
    for file in options.list or sorted(LISTS.glob("*.json")):
        try:
            cases = [case for case in load_cases(file) if options.only in case.name]
        except (OSError, ValueError, TypeError, AttributeError, re.error) as error:
            parser.error(f"{file} is not a list of cases: {error}")
        if cases:
            rounds.append((file.stem, cases))
    if not rounds:
        parser.error("there is no case to run")
    met = [run_round(name, cases, options) for name, cases in rounds]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
