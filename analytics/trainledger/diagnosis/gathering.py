"""Gathers what the logs say around the end of each interrupted attempt."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from trainledger import signatures
from trainledger.books import Attempt, Evidence
from trainledger.diagnosis.clues import (
    NOTICED_LATE,
    ROUNDING_S,
    SCHEDULER_LAG_S,
    Clue,
    When,
    row_signature,
)
from trainledger.diagnosis.names import Names, same_cluster
from trainledger.diagnosis.placing import Marks, Place
from trainledger.ledger.logs import Logs
from trainledger.records import Clock, Ending
from trainledger.signatures import Signature
from trainledger.units import MINUTE

_KERNEL_LAG_S = 10.0
_SILENCE_S = 30 * MINUTE
"""How far past a log that just breaks off its cause is looked for."""
_REPEATS = 4

Row = dict[str, Any]


def gather(
    logs: Logs, signals: pl.DataFrame, wanted: Mapping[int, Place], names: Names
) -> dict[int, list[Clue]]:
    """The clues of each wanted attempt, by its key."""
    finder = _Finder(logs, names)
    found: dict[int, list[Clue]] = defaultdict(list)
    for row in _printed(signals, wanted).iter_rows(named=True):
        found[row["key"]].append(finder.printed(row, wanted[row["key"]]))
    loose = _loose(logs, signals)
    for row in _nearby(loose, wanted).iter_rows(named=True):
        found[row["key"]] += finder.reported(row, wanted[row["key"]])
    by_job = {place.attempt.job_id: key for key, place in wanted.items() if place.attempt.job_id}
    untimed = loose.filter(pl.col("time").is_null(), pl.col("about").is_not_null())
    for row in _few(untimed, "about", "signature").iter_rows(named=True):
        key = by_job.get(finder.job(row, None) or "")
        if key is not None and same_cluster(row["cluster"], wanted[key].run.cluster):
            found[key].append(finder.printed(row, wanted[key]))
    return found


def _few(rows: pl.DataFrame, *by: str) -> pl.DataFrame:
    """The first and last few of each kind: one hang prints the same line on every rank."""
    position = pl.int_range(pl.len()).over(by)
    most = pl.when(pl.col("role") == "symptom").then(1).otherwise(_REPEATS)
    return rows.filter((position < most) | (position > pl.len().over(by) - most))


def _printed(signals: pl.DataFrame, wanted: Mapping[int, Place]) -> pl.DataFrame:
    marks = pl.DataFrame(
        [
            (key, a.last_work, *((line.source_id, line.line) if line else (None, None)))
            for key, place in wanted.items()
            for a, line in [(place.attempt, place.attempt.last_work_line)]
        ],
        schema={"key": pl.Int64, "work": pl.Float64, "file": pl.String, "work_line": pl.Int64},
        orient="row",
    )
    later = pl.when(pl.col("file") == pl.col("source_id")).then(
        pl.col("line") > pl.col("work_line")
    )
    own = signals.join(marks, on="key", maintain_order="left").with_columns(
        later=pl.coalesce(later, pl.col("time") >= pl.col("work") - ROUNDING_S)
    )
    return _few(own, "key", "source_id", "signature", "later")


def _loose(logs: Logs, signals: pl.DataFrame) -> pl.DataFrame:
    """Lines of system and scheduler logs, and rows of fault tables, which have `category`."""
    jobs = {source.id: source.job_id for source in logs.sources.values() if source.job_id}
    in_path = pl.col("source_id").replace_strict(jobs, default=None, return_dtype=pl.String)
    lines = signals.filter(pl.col("key").is_null()).drop("key")
    lines = lines.with_columns(about=pl.coalesce("job_id", "stream", in_path))
    rows = logs.faults.select(
        "time",
        "clock",
        "cluster",
        "category",
        "cause",
        pl.col("source_id").cast(pl.String),
        pl.col("line").cast(pl.Int64),
        host="node",
        role=pl.lit("cause"),
    )
    dated = pl.when(pl.col("clock") != Clock.RELATIVE.value).then("time")
    return pl.concat([lines, rows], how="diagonal_relaxed").with_columns(time=dated)


def _nearby(loose: pl.DataFrame, wanted: Mapping[int, Place]) -> pl.DataFrame:
    """Each attempt with the loose lines from its launch until shortly after its end."""
    timed = loose.drop_nulls("time").sort("time", maintain_order=True)
    windows = np.array(
        [
            (key, a.launch - ROUNDING_S, _since(a), _until(place) + SCHEDULER_LAG_S)
            for key, place in wanted.items()
            if place.run.dated and (a := place.attempt).launch is not None
        ]
    ).reshape(-1, 4)
    starts, stops = np.searchsorted(timed["time"].to_numpy(), windows[:, [1, 3]].T)
    counts = np.maximum(stops - starts, 0)
    rows = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
    pairs: pl.DataFrame = timed[rows].with_columns(
        key=pl.Series(np.repeat(windows[:, 0], counts)).cast(pl.Int64),
        later=pl.col("time") >= pl.Series(np.repeat(windows[:, 2], counts)),
    )
    kind = ("key", "cluster", "host", "about", "signature", "cause", "later")
    survived = pairs.filter(~pl.col("later"), pl.col("role").is_in(["cause", "warning"]))
    return pl.concat(
        [
            survived.unique(kind, keep="last", maintain_order=True),
            pairs.filter("later").unique(kind, keep="first", maintain_order=True),
        ]
    )


def _since(attempt: Attempt) -> float:
    known = attempt.last_work if attempt.last_work is not None else attempt.launch
    return -math.inf if known is None else known - ROUNDING_S


def _until(place: Place) -> float:
    """The attempt's end; later where its log just breaks off and nothing gives the real one."""
    attempt = place.attempt
    end = attempt.end if attempt.end is not None else math.inf
    if attempt.ending == Ending.VANISHED and attempt.job_state is None:
        return max(end, min(end + _SILENCE_S, place.next_launch or math.inf))
    return end


def _record_s(attempt: Attempt, run_pace_s: float | None, records: int) -> float:
    steps = (attempt.last_step or 0) - (attempt.resumed_from or 0)
    return (attempt.pace_s or run_pace_s or 0.0) * max(1.0, steps / max(records, 1))


class _Finder:
    def __init__(self, logs: Logs, names: Names) -> None:
        self._names = names
        self._catalogue = signatures.catalogue()
        self._marks = {reading.source.id: Marks(reading) for reading in logs.readings}
        self._records: dict[str, dict[int, int]] = {}
        self._servers: dict[int, frozenset[str]] = {}
        self._in_path = {source.id: source.job_id for source in logs.sources.values()}

    def job(self, row: Row, time: float | None) -> str | None:
        """The job record that a loose line is about."""
        alias = self._names.alias(row["about"], time, row["cluster"])
        job: str | None = alias.job_id if alias and alias.job_id else row["about"]
        return job

    def _own(self, place: Place) -> frozenset[str]:
        attempt = place.attempt
        key = id(attempt.nodes or attempt)
        if key not in self._servers:
            self._servers[key] = self._names.of_attempt(attempt, place.run.cluster)
        return self._servers[key]

    def printed(self, row: Row, place: Place) -> Clue:
        """A line of the attempt's own output."""
        attempt, entry = place.attempt, self._catalogue[row["signature"]]
        time = row["time"] if place.run.dated and row["clock"] != Clock.RELATIVE else None
        when, estimate = self._when(row, time, place)
        servers, guessed = self._writers(row, entry, place)
        if attempt.nodes and servers:
            servers = [node for node in servers if node in self._own(place)]
        return Clue(
            signature=entry,
            evidence=Evidence(row["source_id"], row["line"], row["text"]),
            when=when,
            time=estimate,
            stamped=time is not None,
            servers=tuple(servers),
            guessed=guessed,
        )

    def _when(self, row: Row, time: float | None, place: Place) -> tuple[When, float]:
        attempt, line = place.attempt, row["line"]
        since, work = _since(attempt), attempt.last_work_line
        same_file = work is not None and work.source_id == row["source_id"]
        if time is not None:
            if not same_file or attempt.last_step is None:
                return "since" if time >= since else "survived", time
            # Ranks' lines interleave, so a stamp clearly on the other side outweighs the order.
            later = time >= since - MINUTE if row["later"] else time > since + 2 * ROUNDING_S
            return "since" if later else "survived", time
        if same_file and attempt.last_step is not None and not row["later"]:
            return "survived", -math.inf
        if row["role"] in ("symptom", "warning") and (same_file or attempt.last_step is None):
            return "since", _until(place)
        marks = self._marks[row["source_id"]]
        before, after = marks.between(line) if place.run.dated else (-math.inf, math.inf)
        # Steps stop when the error is raised, so it falls within a record of the last one.
        due = since + MINUTE + _record_s(attempt, place.run.pace_s, self._count(place))
        if attempt.last_step is None:
            return "since", min(after, _until(place))
        estimate = max(before, min(after, due, _until(place)))
        if same_file:
            return "since", estimate
        span = next((s for s in attempt.spans if s.source_id == row["source_id"]), None)
        stepped, steps_on = (
            marks.steps_around(line, span.first_line, span.last_line) if span else (False, False)
        )
        if steps_on or after < since:
            return "survived", min(after, since)
        return "since" if stepped or before >= since else "unplaced", estimate

    def _count(self, place: Place) -> int:
        run = place.run
        if run.id not in self._records:
            self._records[run.id] = dict(run.steps["attempt"].rle().struct.unnest()[:, ::-1].rows())
        return self._records[run.id].get(place.index, 0)

    def _writers(self, row: Row, entry: Signature, place: Place) -> tuple[list[str], bool]:
        """The host that a line names; else its pod's and its rank's, which should be one."""
        attempt, cluster, names = place.attempt, place.run.cluster, self._names
        if entry.role in ("symptom", "ending"):
            return [], False
        if row["host"]:
            return names.servers(row["host"], attempt.last_work, cluster), False
        if "<host>" in entry.pattern and entry.role == "hint":
            return [], False
        pod = row["stream"] or self._in_path[row["source_id"]]
        alias = names.alias(pod, attempt.last_work, cluster)
        of_pod, of_rank = (
            alias.node if alias else None,
            names.of_rank(attempt, row["rank"], cluster),
        )
        stated = of_pod is not None or row["rank"] in attempt.hosts or len(attempt.nodes) == 1
        servers = list(dict.fromkeys(filter(None, (of_pod, of_rank))))
        return servers, len(servers) > 1 or not stated

    def reported(self, row: Row, place: Place) -> Iterator[Clue]:
        """A line of a system or scheduler log, if it is about this attempt's job or servers."""
        attempt, cluster, time = place.attempt, place.run.cluster, row["time"]
        if not same_cluster(row["cluster"], cluster):
            return
        entry = self._catalogue.get(row["signature"]) or row_signature(
            row["category"] or "hardware", row["cause"] or "Server failed"
        )
        own, job = self._own(place), self.job(row, time)
        named = self._names.servers(row["host"], time, cluster)
        ours = job is not None and job == attempt.job_id
        servers = tuple(node for node in named if node in own or (ours and not attempt.nodes))
        when: When = "since" if row["later"] else "survived"
        if not ours:
            if not entry.is_fault and (job is not None or entry.role == "ending"):
                return
            if not servers:
                if when == "survived" or not entry.is_fault or (named and attempt.nodes):
                    return
                when, servers = "elsewhere", tuple(named)
        if time > (end := _until(place)) + ROUNDING_S:
            lag = SCHEDULER_LAG_S if entry.component == NOTICED_LATE or ours else _KERNEL_LAG_S
            if when == "elsewhere" or time > end + lag or (ours and time > _next(place)):
                return
            when = "afterwards"
        evidence = Evidence(row["source_id"], row["line"], row["text"])
        yield Clue(signature=entry, evidence=evidence, when=when, time=time, servers=servers)


def _next(place: Place) -> float:
    return math.inf if place.next_launch is None else place.next_launch
