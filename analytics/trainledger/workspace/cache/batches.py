"""Does the work on logs, a batch of bundles at a time, in any process or on Dask.

A batch is settled and booked exactly as `analyze` does all files. It writes only blobs, so
it can be killed or repeated.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from trainledger import diagnosis, ledger, pipeline
from trainledger.books import DETAILS, FRAMES, Correction, Run
from trainledger.ledger.accounts.pausing import with_pauses
from trainledger.ledger.launches.launch import Writer
from trainledger.ledger.launches.scheduler_rows import SchedulerRow, job_family
from trainledger.ledger.linking.plans import LaunchRecord, PlannedRun
from trainledger.ledger.logs import Logs, Surroundings
from trainledger.records import Reading, Source
from trainledger.workspace.cache.blobs import Blobs, to_json
from trainledger.workspace.cache.job_rows import COLUMNS, JobRows, RowFilter
from trainledger.workspace.cache.loading import Loader
from trainledger.workspace.cache.readings import RecordCache, reader_crashed
from trainledger.workspace.cache.results import (
    BundleSummary,
    CachedRun,
    RunDetails,
    RunFields,
    RunGroup,
)
from trainledger.workspace.cache.shards import Shards
from trainledger.workspace.store.layout import WorkspaceFolders
from trainledger.workspace.store.manifests import StoredSource
from trainledger.workspace.store.originals import DamagedOriginal

_LARGE = ("jobs", "telemetry")
_OF_A_JOB = ("steps", "events", "signals")


class UnreadableFile(Exception):
    """The records of a file that was summarised are gone, and cannot be had again."""

    def __init__(self, source_id: str) -> None:
        super().__init__(source_id)
        self.source_id = source_id


@dataclass(frozen=True, kw_only=True)
class BookingBatch:
    """The files to settle together."""

    members: Sequence[StoredSource]
    beside: Sequence[StoredSource]
    """System logs, aliases and inventories."""
    exports: Mapping[Source, str]
    rows: RowFilter
    around: Surroundings

    def settle(self, blobs: Blobs) -> Logs:
        """Loads the files, and puts them on one clock."""
        excerpts = JobRows(blobs, self.exports).excerpts(self.rows.test())
        found = {
            key: Reading(reading.source, {"jobs": reading["jobs"].select(COLUMNS)})
            for key, reading in excerpts.items()
        }
        readings = load(blobs, [*self.beside, *self.members])
        for stored in self.beside:
            reading = readings[stored.id]
            is_output = reading["steps"].height or reading["events"].height
            left_out = (*_LARGE, *_OF_A_JOB) if is_output else _LARGE
            tables = {name: rows for name, rows in reading.tables.items() if name not in left_out}
            listed = found[stored.id].tables if stored.id in found else {}
            found[stored.id] = Reading(reading.source, {**tables, **listed})
        found |= {stored.id: readings[stored.id] for stored in self.members}
        return ledger.settle(found.values(), self.around)


def load(blobs: Blobs, files: Sequence[StoredSource]) -> dict[str, Reading]:
    """Returns the records of these files by source id, and keeps them for the next stage."""
    held, records = blobs.scratch.pop("readings", {}), RecordCache(blobs.layout)
    held = {stored: held[stored] for stored in files if stored in held}
    for stored in (stored for stored in files if stored not in held):
        try:
            held[stored] = records.reading(stored)
        except DamagedOriginal:
            raise UnreadableFile(stored.id) from None
        if reader_crashed(held[stored]):
            raise UnreadableFile(stored.id)
    blobs.scratch["readings"] = held
    return {stored.id: held[stored] for stored in files}


def find_launches(
    blobs: Blobs, batch: BookingBatch, bundles: Sequence[Collection[str]]
) -> list[BundleSummary]:
    """Summarises each bundle, which is given by its source ids."""
    blobs.scratch.pop("launches", None)
    logs = batch.settle(blobs)
    blobs.scratch["launches"] = batch, logs, (found := ledger.Launches(logs))
    place = {source_id: at for at, bundle in enumerate(bundles) for source_id in bundle}
    launches, clocks, notices = (defaultdict[int | None, list[Any]](list) for _ in range(3))
    for launch in found.records():
        launches[place[launch.writers[0][0]]].append(launch)
    for job in logs.job_clocks:
        clocks[place[job.source_id]].append(job)
    for notice in logs.notices:
        if notice.source_id in logs.host_clocks:  # The others' clocks are found among all files.
            notices[place[notice.source_id or ""]].append(notice)
    return [
        _bundle_summary(blobs, launches[at], clocks[at], notices[at]) for at in range(len(bundles))
    ]


def _bundle_summary(
    blobs: Blobs, launches: list[LaunchRecord], clocks: list[Any], notices: list[Any]
) -> BundleSummary:
    return BundleSummary(
        launches=blobs.put(launches),
        job_clocks=tuple(clocks),
        notices=tuple(notices),
        used_rows=tuple(dict.fromkeys(launch.row.claim for launch in launches if launch.row)),
        only_loading=tuple(sorted(pipeline.only_loading(launches))),
    )


@dataclass(frozen=True, kw_only=True)
class GroupTask:
    """What to book of one group of runs."""

    runs: Sequence[PlannedRun]
    corrections: Sequence[Correction]
    unlogged: Collection[str]
    """The blobs of the rows that are like its launches' and that none claims."""


def book(
    blobs: Blobs,
    batch: BookingBatch,
    tasks: Sequence[GroupTask],
    chain_jobs: pl.DataFrame,
    servers: Collection[str],
    others: Collection[Writer],
) -> list[RunGroup]:
    """Books and diagnoses each group. `servers` and `others` are as `diagnosis.explain` takes."""
    earlier, logs, launches = blobs.scratch.pop("launches", (None, None, None))
    launches = launches if earlier and set(earlier.members).issuperset(batch.members) else None
    # The launches were found before any clock was guessed, so the same logs do only without one.
    if earlier != replace(
        batch, around=replace(batch.around, guesses=batch.around.guesses or None)
    ):
        del logs
        logs = batch.settle(blobs)
    launches, unlogged = launches or ledger.Launches(logs), {}
    for name in {name for task in tasks for name in task.unlogged}:
        rows = blobs.get(name, list[SchedulerRow])
        unlogged[job_family(rows[0])] = rows
    booked = [
        pipeline.book_runs(logs, launches, task.runs, unlogged, task.corrections, chain_jobs)
        for task in tasks
    ]
    runs = [run for found in booked for run in found.runs]
    with_chains = replace(logs, jobs=pl.concat([logs.jobs, chain_jobs]))
    explained = iter(diagnosis.explain(with_chains, runs, servers, others))
    return [
        RunGroup(
            runs=tuple(_cache_run(blobs, next(explained)) for _ in found.runs),
            heirs=found.heirs,
            refused=found.refused,
        )
        for found in booked
    ]


def _cache_run(blobs: Blobs, run: Run, steps: str | None = None) -> CachedRun:
    """Stores a run's large parts. `steps` is the blob of its steps, if that is known."""
    frames = {"steps": steps} if steps else {}
    frames |= {name: blobs.put_frame(getattr(run, name)) for name in FRAMES if name not in frames}
    return CachedRun(
        fields=RunFields(**{name: getattr(run, name) for name in RunFields.__dataclass_fields__}),
        outline=run.outline,
        verdicts=run.verdicts,
        whole=run.whole,
        details=blobs.put(RunDetails(**{name: getattr(run, name) for name in DETAILS})),
        frames=frames,
    )


def apply_pauses(
    blobs: Blobs, groups: Sequence[tuple[RunGroup, Sequence[Correction]]]
) -> list[RunGroup]:
    """Returns each group with its pauses taken out of the wall."""
    found = []
    for group, pauses in groups:
        runs = [Loader(Shards(blobs)).run(cached) for cached in group.runs]
        every = zip(group.runs, runs, with_pauses(runs, pauses), strict=True)
        paused = (
            cached if new is old else _cache_run(blobs, new, cached.frames["steps"])
            for cached, old, new in every
        )
        found.append(replace(group, runs=tuple(paused)))
    return found


def run_in_worker(
    layout: WorkspaceFolders,
    unwritten: dict[str, bytes],
    work: Callable[..., object],
    *given: object,
) -> tuple[bytes, dict[str, bytes]]:
    """Calls `work` in another process. Returns its result, and the blobs it could not write."""
    layout.check_visible_to_worker()
    blobs = Blobs(layout)
    blobs.unwritten |= unwritten
    return to_json(work(blobs, *given)), blobs.unwritten
