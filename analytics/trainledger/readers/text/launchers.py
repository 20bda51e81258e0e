"""What Slurm, torchrun, DeepSpeed's launcher and NCCL print around any trainer."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import polars as pl

from trainledger.clocks.timestamps import CODES
from trainledger.readers.text.grammar import TEXT, Hint, Mark, Rule
from trainledger.records import Clock, Ending, Event, Setting

_RUNTIME = r"(?:[0-9T:.+-]{19,}Z? (?:std(?:out|err) [FP] )?)?"
_LABEL = rf"^{_RUNTIME} *[0-9]{{1,6}}: "
_RANK = rf"^{_RUNTIME}(?: *[0-9]+: |[a-z0-9.-]+: )?(?:\[[a-z_]+[0-9]+\]: ?)?\[rank[0-9]{{1,7}}\]"
_HOST = re.compile(r"([a-z][a-z_.-]*[0-9][a-z0-9_.-]*|[0-9]+(?:\.[0-9]+){3}): ")

SIGNS = re.compile(
    r"\[rank\d+\]:|\[default\d+\]:|NCCL (?:INFO|WARN)|torch[/.]distributed|^srun: |slurmstepd"
    r"|ProcessGroupNCCL|Traceback \(most recent|site-packages/torch/",
    re.MULTILINE,
)
"""Shows that a file without steps is a job's output all the same."""

_REASONS = {
    "TIME LIMIT": Ending.TIME_LIMIT,
    "PREEMPTION": Ending.PREEMPTED,
    "NODE FAILURE": Ending.NODE_FAILURE,
    "JOB REQUEUE": Ending.CANCELLED,
}


def has_prefix(text: str) -> bool:
    return bool(re.match(f"{_RANK}|{_LABEL}", text))


def rank_in() -> pl.Expr:
    """The rank that a line's prefix gives. Slurm's label is one unless torchrun's follows it."""
    named = TEXT.str.extract(_RANK, 0).str.strip_suffix("]")
    label = TEXT.str.extract(_LABEL + r"(?:\[default)?", 0).str.strip_suffix(": ")
    digits = pl.coalesce(named, label).str.extract("[0-9]+$", 0)
    return digits.cast(pl.Int32, strict=False).alias("rank")


def host_of(text: str) -> str | None:
    """The host that pdsh puts in front of a line."""
    found = _HOST.match(text)
    return found[1] if found else None


def rejoined(text: str, following: str) -> str:
    """Undoes the break that `srun --label` makes where a buffer ends inside a line."""
    label = re.match(r" *\d+: ", text)
    if label and following.startswith(label[0]):
        rest = following[label.end() :]
        if re.fullmatch(r"[\w./=+-]+|\.* \S+", rest) and not rest.startswith("--"):
            return text + rest
    return text


def _job(found: re.Match[str]) -> Iterator[Mark]:
    yield Mark(Event.SETTING, Setting.JOB_ID, found["job"], hint=Hint.SCHEDULER)


def _host(found: re.Match[str]) -> Iterator[Mark]:
    # A rank is local to its communicator, whose size is kept until the largest is known.
    size, rank = int(found["size"]), int(found["rank"])
    yield Mark(Event.SETTING, Setting.HOST, found["host"], step=size, rank=rank)


def _wandb(found: re.Match[str]) -> Iterator[Mark]:
    """Weights & Biases names its folder for the moment, often the last before a progress bar."""
    with suppress(ValueError):
        time = datetime.strptime(found["at"], "%Y%m%d_%H%M%S").replace(tzinfo=UTC).timestamp()
        yield Mark(Event.ALIVE, time=time, clock=CODES[Clock.LOCAL])


_CANCELLED = r"(?P<job>\d+(?:_\d+)?)\S* ON \S+ CANCELLED AT \S+ "

RULES = (
    *(
        Rule("CANCELLED AT", Event.END, rf"{_CANCELLED}DUE TO {why}", ending, Hint.SCHEDULER, _job)
        for why, ending in _REASONS.items()
    ),
    Rule(
        "CANCELLED AT",
        Event.END,
        rf"JOB {_CANCELLED}(?:\*|DUE to SIGNAL)",
        Ending.CANCELLED,
        Hint.SCHEDULER,
        _job,
    ),
    # srun cancels its step when one task fails, too: only the job's line shows a user's cancel.
    Rule(
        "CANCELLED AT",
        Event.END,
        rf"STEP {_CANCELLED}(?:\*|DUE to SIGNAL|DUE TO TASK)",
        Ending.CRASHED,
        Hint.WEAK,
        _job,
    ),
    Rule("] error: ", Event.ALIVE, r"\[[\d-]{10}T[\d:.]{12}\] error: ", hint=Hint.SCHEDULER),
    Rule("srun: error: ", Event.END, "Node failure on", Ending.NODE_FAILURE, Hint.WEAK),
    Rule(
        "srun: error: ",
        Event.END,
        r"tasks? [\d,-]+: (?:Exited with|Killed|Segm|Abort|Bus error|Out Of Memory)",
        Ending.CRASHED,
        Hint.WEAK,
    ),
    Rule("Traceback (most recent call last)", Event.END, "", Ending.CRASHED, Hint.GUESSED),
    Rule("failed (exitcode", Event.END, "local_rank", Ending.CRASHED),
    Rule("exits with return code", Event.END, "return code = -?[1-9]", Ending.CRASHED),
    Rule("exits successfully", Event.END, r"Process \d+ exits", Ending.CLEAN_EXIT, Hint.WEAK),
    Rule("Setting OMP_NUM_THREADS environment", Event.LAUNCH),
    Rule("deepspeed.launcher.launch ", Event.LAUNCH, "cmd = "),
    Rule("Run data is saved locally in", Event.ALIVE, r"run-(?P<at>\d{8}_\d{6})-", more=_wandb),
    Rule("dist_world_size=", Event.SETTING, r"size=(?P<value>\d+)", Setting.ACCELERATORS),
    Rule(
        "SLURM_JOB_ID",
        Event.SETTING,
        r"SLURM_JOB_ID ?[=:] ?(?P<value>\d+)\s*$",
        Setting.JOB_ID,
    ),
    Rule(
        "Init COMPLETE",
        Event.ALIVE,
        r"(?P<host>[\w.-]+):\d+:\d+ \[\d+\] NCCL INFO .*?"
        r"rank (?P<rank>\d{1,7}) nranks (?P<size>\d{1,7}) ",
        more=_host,
    ),
)
