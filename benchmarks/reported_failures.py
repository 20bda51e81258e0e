"""Plays failures from public issue threads as small synthetic logs, and scores their diagnosis.

Each table of `causes/round-N.toml` is one failure of a job on n01 to n04, with 8 ranks a server:

    thread    where its cause was settled
    about     what happened
    category  the right category
    server    the server at fault, if one is and the logs show which
    shown     false if the thread shows the cause but the logs do not; it is scored all the same
    confirmed false if the thread is closed, but its excerpts show only the error or a diagnosis
    victims   the servers that must not be blamed; by default, all the others
    steps     how many steps it logged first; 30 by default
    output    what the job printed next; `{+20}` is the time 20 s after the last step
    system    the servers' system log, as lines of seconds, server and message
    then      what the other ranks and the launcher printed: a key of `AFTERMATHS`
    state     the job's state in sacct; FAILED by default
    end       the seconds from the last step to the job's end
"""

import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from trainledger.books import Incident
from trainledger.pipeline import analyze_paths
from trainledger.records import ReadOptions
from trainledger.synthetic.console import stamp

ROUNDS = sorted(
    (Path(__file__).parent / "causes").glob("round-*.toml"),
    key=lambda path: int(path.stem.removeprefix("round-")),
)
SERVERS = ("n01", "n02", "n03", "n04")

_LAUNCH = 1777881600.0
_LAUNCHER = """\
E{day} {clock}.100000 55 torch/distributed/elastic/multiprocessing/api.py:882] \
failed (exitcode: 1) local_rank: 0 (pid: 700) of binary: /usr/bin/python3
Traceback (most recent call last):
  File "/usr/bin/torchrun", line 8, in <module>
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
Root Cause (first observed failure):
  host      : n01
srun: error: n01: task 0: Exited with exit code 1
slurmstepd: error: *** STEP 610.0 ON n01 CANCELLED AT {iso} ***
"""
_TIMEOUT = """\
[rank{rank}]:[E{day} {clock}.000000000 ProcessGroupNCCL.cpp:694] [Rank {rank}] Watchdog caught \
collective operation timeout: WorkNCCL(SeqNum=77, OpType=ALLREDUCE, Timeout(ms)=600000)
"""
_PEER_LOST = """\
[rank{rank}]: torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:3356, remote \
process exited or there was a network error, NCCL version 2.26.2
"""
AFTERMATHS = {
    "nothing": "",
    "exit": _LAUNCHER,
    **{
        name: line.replace("{rank}", "0") + line.replace("{rank}", "25") + _LAUNCHER
        for name, line in (("timeout", _TIMEOUT), ("peer lost", _PEER_LOST))
    },
}


def write_case(case: dict[str, Any], folder: Path) -> None:
    """Writes the job's output, its sacct row and the servers' system log."""
    steps = case.get("steps", 30)
    last = _LAUNCH + 60 + 10 * steps
    end = last + case["end"]
    lines = [f"{stamp(_LAUNCH + 5, '%F %T')} INFO starting trainer, world size 32"]
    lines += [
        f"{server}:700:700 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.{number}<0>"
        for number, server in enumerate(SERVERS, 1)
    ]
    lines += [
        f"{stamp(_LAUNCH + 60 + 10 * step, '%F %T')} INFO step {step} loss {7 - step / 20:.3f}"
        for step in range(1, steps + 1)
    ]
    own = re.sub(r"\{([+-]\d+)\}", lambda at: stamp(last + int(at[1]), "%FT%T"), case["output"])
    aftermath = AFTERMATHS[case["then"]].format(
        day=stamp(end, "%m%d"), clock=stamp(end, "%T"), iso=stamp(end, "%FT%T")
    )
    folder.mkdir(parents=True)
    (folder / "slurm-610.out").write_text("\n".join(lines) + f"\n{own}{aftermath}")
    (folder / "sacct.txt").write_text(
        "JobID|JobName|State|Start|End|NNodes|NodeList|AllocTRES\n"
        f"610|otter|{case.get('state', 'FAILED')}|{stamp(_LAUNCH, '%FT%T')}|{stamp(end, '%FT%T')}"
        "|4|n[01-04]|gres/gpu=32\n"
    )
    if system := [line.split(" ", 1) for line in case.get("system", "").splitlines()]:
        dated = (f"{stamp(last + int(at), '%FT%T')}+00:00 {text}\n" for at, text in system)
        (folder / "syslog").write_text("".join(dated))


def diagnose(case: dict[str, Any], folder: Path) -> Incident | None:
    """Returns the case's first incident; None if its logs show no interruption."""
    write_case(case, folder)
    runs = analyze_paths([folder], ReadOptions()).runs
    return next((incident for run in runs for incident in run.incidents), None)


def score_round(path: Path, scratch: Path) -> tuple[Counter[str], list[str]]:
    """Returns the counts of a round, and a line for each wrong answer."""
    score, wrong = Counter[str](), []
    for name, case in tomllib.loads(path.read_text()).items():
        incident = diagnose(case, scratch / name)
        marks = _marks(case, incident) if incident else {}
        score.update(["cases", *(key for key, value in marks.items() if value)])
        if not marks.get("right") or marks["victims suspected"]:
            said = incident and (incident.cause, incident.node, incident.suspects)
            label = name if case.get("shown", True) else f"{name} (the logs do not show the cause)"
            wrong.append(f"{label}: {incident and (incident.category, incident.confidence)} {said}")
    return score, wrong


def _marks(case: dict[str, Any], incident: Incident) -> dict[str, bool]:
    victims = set(case.get("victims", SERVERS)) - {case.get("server")}
    right = (incident.category, incident.node) == (case["category"], case.get("server"))
    return {
        "right": right,
        "victims blamed": incident.node in victims,
        "victims suspected": bool(victims.intersection(incident.suspects)),
        "wrong with high confidence": not right and incident.confidence == "high",
    }
