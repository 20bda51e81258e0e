"""Chooses the files that are old enough to go, so that each run goes whole or stays whole."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from trainledger.books import Analysis, Run
from trainledger.clocks.zones import FURTHEST_S
from trainledger.diagnosis.causes.names import is_same_cluster
from trainledger.ledger.launches.names import file_family
from trainledger.records import Ending
from trainledger.units import DAY, HOUR, NO_KEY
from trainledger.workspace.cache.files import Files
from trainledger.workspace.cache.rounds import DisjointSets
from trainledger.workspace.pruning.ages import Ages

RECORDS = frozenset(("jobs", "faults", "outages", "servers", "aliases"))
"""A file with rows of these tables is a record of the cluster, and is never pruned."""

Code = Literal[
    "goes_on", "running", "undated", "records", "other_cluster", "evidence", "clock", "server"
]


@dataclass(frozen=True)
class ReasonToKeep:
    """Why files stay, and the run, file or server that needs them."""

    code: Code
    subject: str


@dataclass(eq=False)
class Unit:
    """Files that go or stay together, with their runs."""

    files: list[str]
    runs: list[Run]
    last: float
    """When the last of its content was written, at the latest."""
    reason: ReasonToKeep | None = None


class Choice:
    """The units that began before `cutoff`. Those without a reason to stay are `going`."""

    def __init__(
        self, analysis: Analysis, files: Files, ages: Ages, cutoff: float, cluster: str | None
    ) -> None:
        self._analysis, self._files, self._ages = analysis, files, ages
        self._cutoff, self._cluster = cutoff, cluster
        self._running = _running_jobs(analysis)
        self.units = [unit for tied in self._tied() if (unit := self._judge(*tied))]
        self._unit_of = {key: unit for unit in self.units for key in unit.files}
        self._keep_evidence()

    @property
    def going(self) -> list[Unit]:
        return [unit for unit in self.units if unit.reason is None]

    def keep(self, source_ids: Iterable[str], reason: ReasonToKeep) -> bool:
        """Keeps the units of these files. Returns whether any would have gone."""
        units = (self._unit_of[key] for key in source_ids if key in self._unit_of)
        going = [unit for unit in units if unit.reason is None]
        for unit in going:
            unit.reason = reason
        if going:
            self._keep_evidence()
        return bool(going)

    def _tied(self) -> Iterator[tuple[list[str], list[Run]]]:
        """Ties a run to its logs, to their standard error, and to a run that it may continue."""
        summaries = self._files.summaries
        runs = {run.id: run for run in self._analysis.runs if run.from_logs}
        groups, named = DisjointSets([*summaries, *runs]), defaultdict(list)
        for run in runs.values():
            offered = (offer.other_run_id for offer in run.offers if offer.other_run_id in runs)
            groups.join([run.id, *run.outline.logs, *offered])
        logs = {key for run in runs.values() for key in run.outline.logs}
        for key in logs:
            for name in self._names(key):
                named[name].append(key)
        for key, file in summaries.items():
            is_of_fleet = file.source.format == "system-log" or "telemetry" in file.rows
            if key not in logs and not is_of_fleet and RECORDS.isdisjoint(file.rows):
                groups.join([key, *(log for name in self._names(key) for log in named[name])])
        for group in groups.sets():
            yield [key for key in group if key not in runs], [runs[k] for k in group if k in runs]

    def _names(self, source_id: str) -> list[object]:
        source = self._files.summaries[source_id].source
        return [file_family(source), *[(source.folder, source.job_id)] * bool(source.job_id)]

    def _judge(self, files: list[str], runs: list[Run]) -> Unit | None:
        """Returns None for files that were not asked for, and so need no explanation."""
        records = [key for key in files if not RECORDS.isdisjoint(self._files.summaries[key].rows)]
        clusters = [run.cluster for run in runs] or [self._files.clusters[files[0]]]
        others = [
            name or NO_KEY for name in clusters if self._cluster not in (None, name or NO_KEY)
        ]
        if (records and not runs) or len(others) == len(clusters):
            return None
        unit = self._of_runs(files, runs) if runs else self._of_file(files[0])
        if unit and unit.reason is None and others:
            unit.reason = ReasonToKeep("other_cluster", others[0])
        elif unit and unit.reason is None and records:
            unit.reason = ReasonToKeep("records", self._path(records[0]))
        return unit

    def _path(self, source_id: str) -> str:
        return self._files.stored[source_id].path

    def _of_file(self, key: str) -> Unit | None:
        span = self._ages.span(key)
        if span and span[0] >= self._cutoff:
            return None
        unit = Unit([key], [], span[1] if span else self._ages.stored(key))
        if unit.last >= self._cutoff:
            unit.reason = ReasonToKeep("goes_on" if span else "undated", self._path(key))
        return unit

    def _of_runs(self, files: list[str], runs: Sequence[Run]) -> Unit | None:
        if all(run.dated and (run.start or 0.0) >= self._cutoff for run in runs):
            return None
        ends = [(*self._end_of(run), run.name) for run in runs]
        # A log's times are as written, so only those beyond any zone show lines after its runs.
        spans = ((self._ages.span(key), key) for key in files)
        ends += [(span[1] - FURTHEST_S, True, self._path(key)) for span, key in spans if span]
        last, is_dated, name = max(ends)
        unit = Unit(files, list(runs), last)
        if last >= self._cutoff:
            unit.reason = ReasonToKeep("goes_on" if is_dated else "undated", name)
        elif running := next(filter(self._is_running, runs), None):
            unit.reason = ReasonToKeep("running", running.name)
        return unit

    def _end_of(self, run: Run) -> tuple[float, bool]:
        """Returns the latest that a run can have ended, and whether its logs say so."""
        end = run.end if run.dated else None
        if end is not None and (end >= self._cutoff or run.attempts[-1].end is not None):
            return end, True
        return max(map(self._ages.stored, run.outline.logs)), False

    def _is_running(self, run: Run) -> bool:
        """Its job has not ended in any export, or its log stopped within a day with no ending."""
        is_listed = any(
            (attempt.job_row.source_id, attempt.job_row.line) in self._running
            and attempt.ending == Ending.OPEN
            for attempt in run.attempts
            if attempt.job_row
        )
        is_open = run.attempts[-1].ending == Ending.OPEN
        return is_listed or (is_open and self._end_of(run)[0] > time.time() - DAY)

    def _keep_evidence(self) -> None:
        """Keeps the system logs, telemetry and dumps of the time of any run that stays."""
        leaving = {run.id for unit in self.going for run in unit.runs}
        runs = [r for r in self._analysis.runs if r.dated and r.start and r.id not in leaving]
        starts = np.array([run.start for run in runs], dtype=float) - HOUR
        ends = np.array([run.end or run.start for run in runs], dtype=float) + HOUR
        for unit in self.going:
            key = unit.files[0]
            if unit.runs or self._files.summaries[key].is_job_output:
                continue
            first, last = self._ages.span(key) or (np.inf, -np.inf)
            for at in np.flatnonzero((starts <= last) & (first <= ends)):
                if is_same_cluster(runs[at].cluster, self._files.clusters[key]):
                    unit.reason = ReasonToKeep("evidence", runs[at].name)
                    break


def _running_jobs(analysis: Analysis) -> set[tuple[str, int]]:
    """Returns the file and line of each job that has started and not ended."""
    if not analysis.has_jobs:
        return set()
    alive = pl.col("start").is_not_null() & pl.col("end").is_null()
    rows = analysis.jobs.filter(alive, pl.col("state").is_in(["RUNNING", "SUSPENDED"]))
    return set(rows.select("source_id", pl.col("line").fill_null(1)).rows())
