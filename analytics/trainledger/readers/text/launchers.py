"""Reads what Slurm, torchrun, DeepSpeed's launcher and NCCL print around any trainer."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import polars as pl

from trainledger.clocks.timestamps import CODES, NO_CLOCK, TimestampReader
from trainledger.readers.text import job_reports, tracebacks
from trainledger.readers.text.false_starts import any_exit
from trainledger.readers.text.grammar import TEXT, EventRule, Hint, MatchedEvent
from trainledger.records import IMPLIED, Clock, Ending, Event, Setting
from trainledger.units import MINUTE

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

ABORTED = "aborted"
"""The `name` of the event on the line with which srun answers a kill."""

_REASONS = {
    "TIME LIMIT": Ending.TIME_LIMIT,
    "PREEMPTION": Ending.PREEMPTED,
    "NODE FAILURE": Ending.NODE_FAILURE,
    "JOB REQUEUE": Ending.CANCELLED,
}


def has_prefix(text: str) -> bool:
    """Returns whether a line starts with a rank's prefix or the label of `srun --label`."""
    return bool(re.match(f"{_RANK}|{_LABEL}", text))


def rank_in() -> pl.Expr:
    """Extracts the rank from a line's prefix.

    Slurm's label is the rank unless torchrun's follows it.
    """
    named = TEXT.str.extract(_RANK, 0).str.strip_suffix("]")
    label = TEXT.str.extract(_LABEL + r"(?:\[default)?", 0).str.strip_suffix(": ")
    digits = pl.coalesce(named, label).str.extract("[0-9]+$", 0)
    return digits.cast(pl.Int32, strict=False).alias("rank")


def host_of(text: str) -> str | None:
    """Returns the host that pdsh puts in front of a line."""
    found = _HOST.match(text)
    return found[1] if found else None


def rejoin_split_line(text: str, following: str) -> str:
    """Undoes the break that `srun --label` makes where a buffer ends inside a line."""
    label = re.match(r" *\d+: ", text)
    if label and following.startswith(label[0]):
        rest = following[label.end() :]
        if re.fullmatch(r"[\w./=+-]+|\.* \S+", rest) and not rest.startswith("--"):
            return text + rest
    return text


def with_kill_times(events: list[MatchedEvent], steps: pl.DataFrame) -> pl.DataFrame:
    """Sorts out the timestamps of a line on which Slurm's kill is glued to other text.

    The kill takes the time that it states. A step whose only timestamp is the kill's loses it.
    """
    kills = {event.line: event.value for event in events if _is_slurm_kill(event)}
    if not kills:
        return steps
    stated = TimestampReader().convert(pl.Series(list(kills.values()), dtype=pl.String))
    times = dict(
        zip(kills, zip(stated.time.tolist(), stated.clock.tolist(), strict=True), strict=True)
    )
    for event in events:
        if event.line in times and event.hint in (Hint.SCHEDULER, Hint.WEAK):
            time, clock = times[event.line]
            if clock != NO_CLOCK and not abs(event.time - time) < 2:
                event.time, event.clock = time, clock
    glued = np.flatnonzero(np.isin(steps["line"].to_numpy(), list(kills))).tolist()
    lines, times_of_steps = steps["line"], steps["time"]
    blank = [row for row in glued if abs((times_of_steps[row] or 0) - times[lines[row]][0]) < 2]
    if not blank:
        return steps
    return steps.with_columns(
        steps[name].clone().scatter(blank, None) for name in ("time", "clock")
    )


def settle_step_cancel(events: list[MatchedEvent]) -> None:
    """Turns Slurm's kill of a job step from a crash into a cancel, where it came from outside.

    That is so if srun answers the kill, and names no task that failed. A step that did fail stays
    the ending, even if its job hangs on until it is killed too.
    """
    ends = [event for event in events if event.kind == Event.END]
    others = (
        m for m in events if m.name == ABORTED or (m.kind == Event.END and not _is_slurm_kill(m))
    )
    first = next(others, None)
    kills = list(filter(_is_slurm_kill, ends))
    if kills and kills[0].name == Ending.CRASHED:
        if first is not None and first.name == ABORTED and kills[0] is ends[0]:
            kills[0].name = Ending.CANCELLED
        elif kills[0] is not ends[0] and kills[-1].time - kills[0].time > MINUTE:
            kills[0].hint = None
    for event in events:
        event.name = None if event.name == ABORTED else event.name


def _is_slurm_kill(event: MatchedEvent) -> bool:
    slurms = event.kind == Event.END and event.hint in (Hint.SCHEDULER, Hint.WEAK)
    return slurms and bool(re.fullmatch(r"[\d-]{10}T[\d:]{8}", event.value or ""))


def without_lone_echo(events: list[MatchedEvent]) -> list[MatchedEvent]:
    """Drops an echoed `Job ID` that adds nothing to the path's, and may be a whole array's."""
    echoes = {id(m): m.value for m in events if m.name == Setting.JOB_ID and m.hint == Hint.GUESSED}
    return [m for m in events if id(m) not in echoes] if len(set(echoes.values())) == 1 else events


def _job(found: re.Match[str]) -> Iterator[MatchedEvent]:
    yield MatchedEvent(Event.SETTING, Setting.JOB_ID, found["job"], hint=Hint.SCHEDULER)


def _host(found: re.Match[str]) -> Iterator[MatchedEvent]:
    # A rank is local to its communicator, whose size is kept until the largest is known.
    size, rank = int(found["size"]), int(found["rank"])
    yield MatchedEvent(Event.SETTING, Setting.HOST, found["host"], step=size, rank=rank)


def _address(found: re.Match[str]) -> Iterator[MatchedEvent]:
    yield MatchedEvent(Event.SETTING, Setting.ADDRESS, f"{found['address']}={found['host']}")


def _wandb(found: re.Match[str]) -> Iterator[MatchedEvent]:
    """Takes a time from the name of W&B's run folder, often the last one before a progress bar."""
    with suppress(ValueError):
        time = datetime.strptime(found["at"], "%Y%m%d_%H%M%S").replace(tzinfo=UTC).timestamp()
        yield MatchedEvent(Event.ALIVE, time=time, clock=CODES[Clock.LOCAL])


_CANCELLED = r"(?P<job>\d+(?:_\d+)?)\S* ON \S+ CANCELLED AT (?P<value>\S+) "

# What a shell says of a command that a signal ended: alone, behind a bar, or naming the command.
_SHELL = (
    r"(?:^|[\])] ?){signal}(?: \(core dumped\))?\s*$"
    r"|(?:: line \d+: +\d+|^\[\d+\][+-]?) +{signal} .*(?:python|deepspeed|accelerate|run|train|\$)"
)
# How Open MPI, MPICH, PALS, pdsh and srun report that their job has failed.
_GAVE_UP = (
    (" was unable to reliably start", ""),
    (" noticed that process rank", ""),
    (" detected that one or more processes", ""),
    (" has exited due to process rank", ""),
    ("RTE has lost communication", ""),
    ("RTE daemon has unexpectedly failed", ""),
    ("MPI_ABORT was invoked", ""),
    ("BAD TERMINATION OF ONE", ""),
    (" exited with code ", r"^\S+: rank \d+ exited with code [1-9]"),
    (" died from signal ", r"^\S+: rank \d+ died"),
    ("ssh exited with exit code", "^pdsh@"),
    ("srun: error: ", "Application launch failed"),
)
_ARGPARSE = r"(?:\.py|-cli|-train|torchrun|deepspeed|accelerate\b.*): error: "
_ECHOED = r"^[\s#=*>|-]*(?i:slurm|pbs|lsb|lsf)?[ _]?"
_ECHOED_ID = rf"{_ECHOED}(?i:job[ _]?id) *[=:] *(?P<value>[1-9]\d{{2,9}}(?:_\d+)?)(?:[.\s,]|$)"
_ECHOED_NAME = rf"{_ECHOED}(?i:job[ _]?name) *[=:] *(?P<value>[\w.+-]+)\s*$"

RULES = (
    *(
        EventRule(
            "CANCELLED AT", Event.END, rf"{_CANCELLED}DUE TO {why}", ending, Hint.SCHEDULER, _job
        )
        for why, ending in _REASONS.items()
    ),
    EventRule(
        "CANCELLED AT",
        Event.END,
        rf"JOB {_CANCELLED}(?:\*|DUE to SIGNAL)",
        Ending.CANCELLED,
        Hint.SCHEDULER,
        _job,
    ),
    # srun cancels its step when one task fails, too: only the job's line shows a user's cancel.
    EventRule(
        "CANCELLED AT",
        Event.END,
        rf"STEP {_CANCELLED}(?:\*|DUE to SIGNAL|DUE TO TASK)",
        Ending.CRASHED,
        Hint.WEAK,
        _job,
    ),
    EventRule("srun: Job step aborted", Event.ALIVE, name=ABORTED),
    EventRule("] error: ", Event.ALIVE, r"\[[\d-]{10}T[\d:.]{12}\] error: ", hint=Hint.SCHEDULER),
    EventRule("srun: error: ", Event.END, "Node failure on", Ending.NODE_FAILURE, Hint.WEAK),
    EventRule(
        "srun: error: ",
        Event.END,
        r"tasks? [\d,-]+: (?:Exited with|Killed|Segm|Abort|Bus error|Out Of Memory)",
        Ending.CRASHED,
        Hint.WEAK,
    ),
    EventRule("PBS: job killed: ", Event.END, "killed: (?:walltime|cput)", Ending.TIME_LIMIT),
    EventRule("PBS: job killed: ", Event.END, "killed: (?:p?v?mem|ncpus)", Ending.CRASHED),
    EventRule("PBS: job killed: ", Event.END, r"killed: node \d", Ending.NODE_FAILURE),
    # `tracebacks` reads on from here.
    EventRule(
        tracebacks.LITERAL,
        Event.END,
        rf"(?P<value>{re.escape(tracebacks.LITERAL)})(?!:?\\n)",
        Ending.CRASHED,
        Hint.GUESSED,
    ),
    # The driver has given up on a Ray task. Ray prints its traceback without a heading.
    EventRule(
        "Unhandled error (suppress", Event.END, r"(?P<value>ray::)", Ending.CRASHED, Hint.GUESSED
    ),
    *(
        EventRule(signal, Event.END, _SHELL.format(signal=signal), Ending.CRASHED, Hint.WEAK)
        for signal in ("Killed", "Terminated", "Segmentation fault", "Aborted", "Bus error")
    ),
    *(
        EventRule(f": error: {words}", Event.SETTING, _ARGPARSE, more=lambda _: [any_exit()])
        for words in ("unrecognized arg", "the following arg", "argument -", "ambiguous option")
    ),
    EventRule("crashed with exit code", Event.END, r"Rank \d+ crashed", Ending.CRASHED, Hint.WEAK),
    *(EventRule(words, Event.END, shape, Ending.CRASHED, Hint.WEAK) for words, shape in _GAVE_UP),
    *(
        EventRule(f"{verb} {noun}", Event.INITIALISED, hint=Hint.GUESSED)
        for verb in ("Start", "Starting", "Begin", "Beginning")
        for noun in ("training", "Training")
    ),
    EventRule(
        "resume_from_checkpoint",
        Event.RESTORE_START,
        r"""checkpoint["']?[ =:]+["']?(?P<value>[\w./~+=@-]+/checkpoint-(?P<step>\d{1,15}))\b""",
        hint=Hint.GUESSED,
    ),
    EventRule("nohup: ignoring input", Event.LAUNCH, "", IMPLIED, Hint.ONCE),
    EventRule("Run data is saved locally in", Event.LAUNCH, "", IMPLIED, Hint.GUESSED),
    EventRule("Started a local Ray instance", Event.LAUNCH, "", IMPLIED, Hint.WEAK),
    *job_reports.RULES,
    EventRule("failed (exitcode", Event.END, "local_rank", Ending.CRASHED),
    EventRule("exits with return code", Event.END, "return code = -?[1-9]", Ending.CRASHED),
    EventRule("Main process received SIGINT", Event.END, "", Ending.CANCELLED),
    EventRule("exits successfully", Event.END, r"Process \d+ exits", Ending.CLEAN_EXIT, Hint.WEAK),
    EventRule("Setting OMP_NUM_THREADS environment", Event.LAUNCH),
    EventRule("deepspeed.launcher.launch ", Event.LAUNCH, "cmd = "),
    EventRule(
        "Run data is saved locally in", Event.ALIVE, r"run-(?P<at>\d{8}_\d{6})-", more=_wandb
    ),
    EventRule("View run ", Event.SETTING, r"/runs/(?P<value>[\w.-]+)", Setting.TRACKER_ID),
    EventRule("dist_world_size=", Event.SETTING, r"size=(?P<value>\d+)", Setting.ACCELERATORS),
    EventRule(
        "SLURM_JOB_ID",
        Event.SETTING,
        r"SLURM_JOB_ID ?[=:] ?(?P<value>\d+)\s*$",
        Setting.JOB_ID,
    ),
    *(
        EventRule(literal, Event.SETTING, _ECHOED_ID, Setting.JOB_ID, Hint.GUESSED)
        for literal in ("Job ID", "Job Id", "Job id", "job ID", "JobID", "JobId", "JOB ID", "JOBID")
    ),
    *(
        EventRule(literal, Event.SETTING, _ECHOED_NAME, Setting.JOB_NAME)
        for literal in ("JOB_NAME", "JOBNAME", "Job Name", "Job name", "JobName")
    ),
    EventRule(
        "Init COMPLETE",
        Event.ALIVE,
        r"(?P<host>[\w.-]+):\d+:\d+ \[\d+\] NCCL INFO .*?"
        r"rank (?P<rank>\d{1,7}) nranks (?P<size>\d{1,7}) ",
        more=_host,
    ),
    EventRule(
        "NCCL INFO Bootstrap",
        Event.SETTING,
        r"(?P<host>[\w.-]+):\d+:\d+ \[\d+\] NCCL INFO Bootstrap ?: Using ?[^\s:]+:"
        r"(?P<address>[\d.]+)<",
        more=_address,
    ),
)
