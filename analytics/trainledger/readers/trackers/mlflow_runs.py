"""Defines what any MLflow store gives, and turns a run into an extract."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from trainledger.readers.trackers import entries, metrics
from trainledger.readers.trackers.entries import About, Status, TrackerEntry

RUNNING = "RUNNING"

_ENDINGS = {"FINISHED": Status.FINISHED, "FAILED": Status.FAILED, "KILLED": Status.KILLED}
_JOB = re.compile(r"(?i)(^|[./])(slurm[-_. /]?)?job[-_. ]?id$")
_JOB_ID = re.compile(r"[0-9]+(_[0-9]+)?")
_HOST = re.compile(r"(?i)(^|[./_])(host[-_.]?name|slurmd_nodename|pod[-_.]?name)$|^(host|pod)$")


class Point(NamedTuple):
    """One value of a metric."""

    time_ms: int
    step: int
    value: float


@dataclass(frozen=True, kw_only=True)
class MlflowRun:
    """A run without the history of its metrics."""

    id: str
    experiment: str
    name: str | None
    user: str | None
    status: str
    start_ms: int | None
    end_ms: int | None
    parameters: Mapping[str, str]
    tags: Mapping[str, str]
    latest: Mapping[str, tuple[int, int]]
    """For each metric, the time and the step of a late value."""

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of those that are worth reading."""
        return metrics.worth_reading(tuple(sorted(self.latest)))

    @property
    def newest_ms(self) -> int:
        """The latest time at which it is known to have changed."""
        times = (time for time, _ in self.latest.values())
        return max(self.start_ms or 0, self.end_ms or 0, *times)


class RunGone(Exception):
    """The run was removed after it was listed."""


class Store(Protocol):
    """A tracking server, a file store or an SQLite store. Its methods raise `InputError`."""

    def experiments(self) -> dict[str, str]:
        """Returns the name of each experiment that is not deleted, by its id."""

    def runs(self, experiments: Sequence[str], since_ms: int) -> Iterator[MlflowRun]:
        """Yields at least the runs that have changed since then, but no deleted one."""

    def history(
        self, run: MlflowRun, metric: str, first: int = 0, bookmark: Any = None
    ) -> Iterator[tuple[Sequence[Point], Any]]:
        """Yields pages of a metric's values from number `first` on, each with a bookmark: JSON that
        finds that page's last value quickly."""


def from_sql(value: float) -> float:
    """SQL has no infinities, so MLflow stores the largest numbers in their place."""
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value


def extract(run: MlflowRun, points: Mapping[str, Sequence[Point]]) -> bytes:
    """Returns the whole extract of a run, given the values of its `metrics`."""
    trained = (own for name, own in points.items() if not name.startswith(metrics.SYSTEM))
    last_ms = max((point.time_ms for own in trained for point in own), default=0)
    # The tags of a run that has just been reopened are not those of any launch with values.
    is_reopened = run.status not in _ENDINGS and (run.end_ms or 0) >= last_ms > 0
    tagged = b"" if is_reopened else place(run)
    return b"".join([header(run), about(run), rows(points), tagged, ending(run)])


def header(run: MlflowRun) -> bytes:
    first = entries.line(TrackerEntry(tracker="mlflow", run=entries.text(run.id)))
    if not run.start_ms:
        return first
    return first + entries.line(TrackerEntry(time=run.start_ms / 1000, status=Status.STARTED))


def about(run: MlflowRun) -> bytes:
    """Returns the line of what holds from the run's start."""
    described = _place_in(run.parameters)
    described.name = entries.text(run.tags.get("mlflow.runName") or run.name)
    described.project = entries.text(run.experiment)
    described.user = entries.text(run.tags.get("mlflow.user") or run.user)
    described.parent = entries.text(run.tags.get("mlflow.parentRunId"))
    described.configuration = entries.fingerprint(run.parameters.items())
    described.parameters = entries.telling(run.parameters)
    return entries.line(TrackerEntry(about=described))


def place(run: MlflowRun) -> bytes:
    """Returns the line of the job and host in its tags, if any.

    Each launch overwrites a tag, so this line goes after the values and speaks of the latest.
    """
    found = _place_in(run.tags)
    return entries.line(TrackerEntry(about=found)) if found != About() else b""


def _place_in(stated: Mapping[str, str]) -> About:
    pairs = sorted((name, entries.text(value)) for name, value in stated.items())
    jobs = (value for name, value in pairs if _JOB.search(name) and _JOB_ID.fullmatch(value))
    host = next((value for name, value in pairs if _HOST.search(name)), "")
    return About(jobs=tuple(dict.fromkeys(jobs)), host=host)


def rows(points: Mapping[str, Sequence[Point]]) -> bytes:
    """Returns the values in order of time, with those of one time and step on one line."""
    together: dict[tuple[int, int], dict[str, float | str]] = defaultdict(dict)
    for metric, own in points.items():
        name = entries.text(metric)
        for time_ms, step, value in own:
            together[time_ms, step][name] = entries.number(value)
    return b"".join(
        entries.line(TrackerEntry(time=time_ms / 1000, step=step, metrics=values))
        for (time_ms, step), values in sorted(together.items())
    )


def ending(run: MlflowRun) -> bytes:
    """Returns the line of its end, if it has one. A run that is reopened keeps its old end time."""
    if not run.end_ms and run.status not in _ENDINGS:
        return b""
    status = _ENDINGS.get(run.status, Status.REOPENED)
    return entries.line(TrackerEntry(time=(run.end_ms or run.newest_ms) / 1000, status=status))
