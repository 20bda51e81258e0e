"""Finds what is new in an MLflow store since a cursor.

A store lists each metric's values in order of time, so the cursor counts those that were taken. It
also keeps the last one. If that has moved, a value arrived late, and the run is fetched again.
"""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec

from trainledger.errors import InputError, about
from trainledger.readers.trackers import mlflow_runs
from trainledger.readers.trackers.mlflow_runs import RUNNING, MlflowRun, Point, RunGone, Store
from trainledger.units import DAY, HOUR
from trainledger.workspace.collect.base import Batch, Cursor

_LATE_S = DAY
"""Times are the job's own, and its clock may be behind or its values held back."""
_PROBED_S = DAY
"""A quiet run is asked for new values this long. One that was killed stays running for ever."""
_BATCH_S = 1.0
_MOST_ERRORS = 3


class _Taken(msgspec.Struct, array_like=True):
    """How far one metric has been read."""

    count: int
    time_ms: int
    step: int
    bookmark: Any = None


class _SeenRun(msgspec.Struct, array_like=True, omit_defaults=True):
    """A run as it was last fetched."""

    state: str
    active_s: int
    lines: tuple[str, ...] = ()
    """Hashes of its description and its ending. Only a run that is likely to go on has these."""
    taken: dict[str, _Taken] = {}


class _Progress(msgspec.Struct):
    since_s: int = 0
    """Every run that was last active before then has been fetched, or is too old."""
    named: list[str] = []
    runs: dict[str, _SeenRun] = {}


def follow(
    store: Store, named: Sequence[str], cursor: Cursor, now: float, history_s: float
) -> Iterator[Batch]:
    """Yields what the runs of the `named` experiments, or of all, have gained."""
    progress, known = msgspec.convert(cursor, _Progress), store.experiments()
    if missing := [name for name in named if name not in {*known, *known.values()}]:
        warning = f"There is no experiment {', '.join(missing)}. Check `experiments`."
        yield Batch(cursor=cursor, warnings=[warning])
    if not (wanted := [key for key, name in known.items() if not named or {key, name} & {*named}]):
        if not named:  # As when a mount is gone. The cursor stays, so no run is passed over.
            warning = "It shows no experiment. Check `uri`, and that this user may read them."
            yield Batch(cursor=cursor, warnings=[warning])
        return
    if not cursor or progress.named != list(named):
        progress.since_s = max(0, int(min(now - history_s, progress.since_s or now)))
        progress.named = list(named)
    changes, errors = _Changes(progress), list[InputError]()
    for run in store.runs(wanted, progress.since_s * 1000):
        try:
            with about(f"run {run.id}"), suppress(RunGone):
                for _ in changes.fetch(store, run, now):
                    if changes.is_due():
                        yield changes.batch()
        except InputError as error:  # One bad run holds up no other.
            errors.append(error)
            if len(errors) == _MOST_ERRORS:
                break
    if errors:
        yield changes.batch()
        raise errors[0]
    progress.since_s = max(progress.since_s, int((now - _LATE_S) // HOUR * HOUR))
    progress.runs = {
        key: seen for key, seen in progress.runs.items() if seen.active_s >= progress.since_s
    }
    yield changes.batch()


class _Changes:
    """The lines that have been fetched and not yet yielded, and the progress that includes them."""

    def __init__(self, progress: _Progress) -> None:
        self._progress, self._since = progress, monotonic()
        self._appended, self._replaced, self._headers = (dict[str, bytes]() for _ in range(3))

    def is_due(self) -> bool:
        return monotonic() > self._since + _BATCH_S

    def batch(self) -> Batch:
        cursor = msgspec.json.decode(msgspec.json.encode(self._progress))
        found = Batch(
            cursor=cursor, appended=self._appended, replaced=self._replaced, headers=self._headers
        )
        self._appended, self._replaced, self._headers, self._since = {}, {}, {}, monotonic()
        return found

    def fetch(self, store: Store, run: MlflowRun, now: float) -> Iterator[None]:
        """Adds what is new of a run. It yields after each page, so that the engine sees it work."""
        seen = self._progress.runs.get(run.id)
        lines, place = [mlflow_runs.about(run), mlflow_runs.ending(run)], mlflow_runs.place(run)
        state = _hash(lines, place, sorted(run.latest.items()))
        if seen is None and run.newest_ms < self._progress.since_s * 1000:
            return
        # `latest` is that of the highest step, so it does not show steps that are done again.
        if seen and seen.state == state and not (seen.lines and now < seen.active_s + _PROBED_S):
            return
        points: dict[str, list[Point]] = {}
        taken = dict(seen.taken) if seen else {}
        goes_on = bool(seen and seen.lines)
        if goes_on:
            goes_on = yield from _read(store, run, taken, points)
        if not goes_on:
            taken.clear()
            yield from _read(store, run, taken, points)
        name = f"{_file_name(run.experiment)}/{_file_name(run.id)}"
        hashes = tuple(map(_hash, lines))
        if seen and goes_on:
            described, ending = (
                line * (new != old)
                for line, new, old in zip(lines, hashes, seen.lines, strict=True)
            )
            # A launch sets its tags before its first step, so they are repeated after each gain.
            rows = mlflow_runs.rows(points)
            if content := described + rows + place * bool(rows or ending) + ending:
                self._appended[name] = content
                self._headers[name] = mlflow_runs.header(run) + lines[0]
        else:
            self._replaced[name] = mlflow_runs.extract(run, points)
        active_s = max([run.newest_ms, *(last.time_ms for last in taken.values())]) // 1000
        is_live = run.status == RUNNING
        self._progress.runs[run.id] = (
            _SeenRun(state, active_s, hashes, taken) if is_live else _SeenRun(state, active_s)
        )
        yield


def _read(
    store: Store, run: MlflowRun, taken: dict[str, _Taken], points: dict[str, list[Point]]
) -> Generator[None, None, bool]:
    """Puts the values beyond `taken` in `points`. Returns False if the earlier ones have moved."""
    for metric in run.metrics:
        last, found, bookmark = taken.get(metric), list[Point](), None
        first = last.count - 1 if last else 0
        for page, bookmark in store.history(run, metric, first, last and last.bookmark):  # noqa: B007
            found += page
            yield
        if last and [point[:2] for point in found[:1]] != [(last.time_ms, last.step)]:
            return False
        points[metric] = found[bool(last) :]
        if found:
            time_ms, step = found[-1][:2]
            taken[metric] = _Taken(first + len(found), time_ms, step, bookmark)
    return True


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]


def _file_name(name: str) -> str:
    """A server's ids are not trusted to be names of files."""
    return name if name.isascii() and name.isalnum() and len(name) < 100 else _hash(name)
