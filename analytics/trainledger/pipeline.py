"""From files to an `Analysis`: read, settle, book, diagnose."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from trainledger import diagnosis, ledger, readers
from trainledger.books import FAULTS, Analysis, Correction, Run
from trainledger.errors import InputError
from trainledger.hosts import canonical_column
from trainledger.ledger.corrections import located
from trainledger.records import Reading, ReadOptions, Source
from trainledger.units import counted

_DEFAULTS = ReadOptions()


class NothingUnderstood(InputError):
    """No file could be read. The notices of `sources` say why."""

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__("No file was understood.")
        self.sources = sources


@dataclass(frozen=True, eq=False)
class Booked:
    """The slow part of an analysis, which a note or a corrected cause leaves as it is."""

    explained: diagnosis.Explained
    rest: Analysis
    """Without runs or faults."""


def analyze(readings: Iterable[Reading], corrections: Sequence[Correction] = ()) -> Analysis:
    """The same readings give the same result in any order, however often they are given."""
    return conclude(book(readings, corrections), corrections)


def book(readings: Iterable[Reading], corrections: Sequence[Correction]) -> Booked:
    """Heeds only the corrections that move time."""
    logs = ledger.settle(readings)
    runs = ledger.book(logs, [one for one in corrections if one.moves_time])
    explained, sources = diagnosis.explain(logs, runs), tuple(logs.sources.values())
    warnings = [
        *(warning for source in sources for warning in source.warnings),
        *logs.warnings,
        *_launchers_alone(logs, runs),
        *(warning for run in explained.runs for warning in run.warnings),
    ]
    rest = Analysis(
        sources=sources,
        runs=(),
        jobs=logs.jobs,
        faults=FAULTS.to_frame(),
        servers=_canonical(logs.servers),
        telemetry=_canonical(logs.telemetry),
        warnings=tuple(dict.fromkeys(warnings)),
        notices=(
            *(notice for source in sources for notice in source.notices),
            *logs.notices,
            *(notice for run in explained.runs for notice in run.notices),
        ),
    )
    return Booked(explained, rest)


def conclude(booked: Booked, corrections: Sequence[Correction]) -> Analysis:
    """`corrections` are those that it was booked with, and any that move no time."""
    runs, faults = diagnosis.conclude(booked.explained, corrections)
    runs = tuple(_with_corrections(run, corrections) for run in runs)
    applied = {correction.id for run in runs for correction in run.corrections}
    unmatched = tuple(one for one in corrections if one.id not in applied)
    return replace(booked.rest, runs=runs, faults=faults, unmatched=unmatched)


def _with_corrections(run: Run, corrections: Sequence[Correction]) -> Run:
    """Adds those that are anchored in it. The ledger lists only the chain that made a run."""
    own = [one for one, _ in located(run.attempts, run.cluster, corrections)]
    return replace(run, corrections=(*run.corrections, *own))


def _canonical(records: pl.DataFrame) -> pl.DataFrame:
    return records.with_columns(node=canonical_column(pl.col("node")))


def _launchers_alone(logs: ledger.Logs, runs: Sequence[Run]) -> Iterator[str]:
    used = {span.source_id for run in runs for attempt in run.attempts for span in attempt.spans}
    left = [r.source.path for r in logs.readings if r["events"].height and r.source.id not in used]
    if left:
        others = f" and {counted(len(left) - 1, 'other file')}" if left[1:] else ""
        yield (
            f"{left[0]}{others}: no training step or trainer start was found here or in a file of "
            "the same job, so this is in no run. Add the job's standard output."
        )


def analyze_paths(
    paths: Iterable[str | Path],
    options: ReadOptions = _DEFAULTS,
    *,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Analysis:
    """Raises `NothingUnderstood` when no file is."""
    readings = readers.read_paths(paths, options, executor=executor, progress=progress)
    if not any(reading.source.format for reading in readings):
        raise NothingUnderstood([reading.source for reading in readings])
    return analyze(readings)


def narrow(analysis: Analysis, *, run: str | None = None, cluster: str | None = None) -> Analysis:
    """Only one cluster's data, or only one run with its own jobs and its servers' faults."""
    if cluster is not None:
        frames = {
            name: getattr(analysis, name).filter(pl.col("cluster") == cluster)
            for name in ("jobs", "faults", "servers", "telemetry")
        }
        runs = tuple(one for one in analysis.runs if one.cluster == cluster)
        if not runs and not any(frame.height for frame in frames.values()):
            raise InputError(
                f"Nothing is from the cluster {cluster!r}. Files get their cluster from "
                "--cluster when they are imported."
            )
        analysis = replace(analysis, runs=runs, **frames)
    return analysis if run is None else _of_run(analysis, analysis.run(run))


def _of_run(analysis: Analysis, run: Run) -> Analysis:
    here = pl.col("cluster").eq_missing(run.cluster)
    ours = here & pl.col("node").is_in(list({n for one in run.attempts for n in one.nodes}))
    during = pl.col("time").is_between(run.start or 0.0, run.end or 0.0)
    caused = pl.col("incident_id").is_in([incident.id for incident in run.incidents])
    job_ids = list({one.job_id for one in run.attempts if one.job_row and one.job_id})
    held = pl.col("start").is_between((run.start or 0.0) - 120, run.end or 0.0)
    return replace(
        analysis,
        runs=(run,),
        jobs=analysis.jobs.filter(here & pl.col("job_id").is_in(job_ids) & held),
        faults=analysis.faults.filter((ours & during) | caused),
        servers=analysis.servers.filter(ours),
        telemetry=analysis.telemetry.filter(ours),
    )
