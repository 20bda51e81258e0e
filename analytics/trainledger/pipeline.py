"""From files to an `Analysis`: read, settle, book, diagnose."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from trainledger import diagnosis, ledger, readers
from trainledger.books import FAULTS, Analysis, Correction, Run
from trainledger.errors import InputError
from trainledger.hosts import canonical_column
from trainledger.ledger import binding, synthetic_data
from trainledger.ledger.accounts.job_runs import WithChains, book_chains
from trainledger.ledger.outcomes import outcomes
from trainledger.notices import Notice, notice
from trainledger.records import Reading, ReadOptions, Source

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
    bound: Mapping[str, Correction]
    """The corrections that it was booked with, by id, each with its attempt."""


def analyze(readings: Iterable[Reading], corrections: Sequence[Correction] = ()) -> Analysis:
    """The same readings give the same result in any order, however often they are given."""
    return conclude(book(readings, corrections), corrections)


def book(readings: Iterable[Reading], corrections: Sequence[Correction]) -> Booked:
    """Heeds only the corrections that move time."""
    logs = ledger.settle(readings)
    sources, moving = tuple(logs.sources.values()), [one for one in corrections if one.moves_time]
    found = _runs(logs, moving)
    # Only a first booking shows the attempt of an unbound correction, or of a job that got logs.
    bound = [binding.bind(one, found.runs, binding.unsure_files(sources)) for one in moving]
    inherited = [_inherited(one, found.heirs) for one in bound]
    if any(
        binding.is_bound(new) and new != old for new, old in zip(inherited, moving, strict=True)
    ):
        found = _runs(logs, inherited)
    explained = diagnosis.explain(logs, found.runs)
    rest = Analysis(
        sources=sources,
        runs=(),
        jobs=logs.jobs,
        faults=FAULTS.to_frame(),
        servers=_canonical(logs.servers),
        telemetry=_canonical(logs.telemetry),
        refused=found.refused,
        notices=(
            *(notice for source in sources for notice in source.notices),
            *logs.notices,
            *found.left_out,
            *_in_no_run(logs, found),
            *(notice for run in explained.runs for notice in run.notices),
        ),
    )
    return Booked(explained, rest, {one.id: one for one in bound})


def _runs(logs: ledger.Logs, corrections: Sequence[Correction]) -> WithChains:
    """The runs of the logs and of the chains of jobs, in order of start."""
    bound = [one for one in corrections if binding.is_bound(one)]
    of_attempts = [one for one in bound if one.kind != "chain"]
    ledgers = [ledger.book(part, of_attempts) for part in synthetic_data.apart(logs)]
    found = book_chains(logs.jobs, bound, [run for one in ledgers for run in one.runs])
    refused = {key: why for one in ledgers for key, why in one.refused.items()} | found.refused
    zoneless = {one.source_id for one in logs.notices if one.code == "zone_assumed"}
    runs = (
        replace(
            run,
            synthetic=synthetic_data.is_synthetic(run, logs),
            zone_assumed=run.dated and not zoneless.isdisjoint(run.source_ids),
        )
        for run in found.runs
    )
    ordered = sorted(runs, key=lambda run: (not run.dated, run.dated and run.start))
    left_out = tuple(notice for one in ledgers for notice in one.notices)
    return replace(found, runs=tuple(ordered), refused=refused, left_out=left_out)


def _inherited(correction: Correction, heirs: Mapping[str, str]) -> Correction:
    """A correction to a job of a chain passes to that job's logs."""
    return replace(
        correction,
        attempt=heirs.get(correction.attempt or "", correction.attempt),
        other_attempt=heirs.get(correction.other_attempt or "", correction.other_attempt),
    )


def bind(booked: Booked, corrections: Iterable[Correction]) -> list[Correction]:
    """Each correction with its attempt, where that can be told."""
    unsure = binding.unsure_files(booked.rest.sources)
    return [
        booked.bound.get(one.id) or binding.bind(one, booked.explained.runs, unsure)
        for one in corrections
    ]


def conclude(booked: Booked, corrections: Sequence[Correction]) -> Analysis:
    """`corrections` are those that it was booked with, and any that move no time."""
    bound = bind(booked, corrections)
    in_force, unmatched, refused = outcomes(booked.explained.runs, bound, booked.rest.refused)
    runs, faults = diagnosis.conclude(booked.explained, [c for cs in in_force.values() for c in cs])
    runs = tuple(replace(run, corrections=(*run.corrections, *in_force[run.id])) for run in runs)
    return replace(booked.rest, runs=runs, faults=faults, unmatched=unmatched, refused=refused)


def _canonical(records: pl.DataFrame) -> pl.DataFrame:
    return records.with_columns(node=canonical_column(pl.col("node")))


def _in_no_run(logs: ledger.Logs, found: WithChains) -> Iterator[Notice]:
    used = {s.source_id for run in found.runs for attempt in run.attempts for s in attempt.spans}
    used |= {one.source_id or "" for one in found.left_out}
    for reading in logs.readings:
        if reading["events"].height and reading.source.id not in used:
            yield notice("in_no_run", source_id=reading.source.id)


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
    """What to fit or add up: `select`, and never synthetic data beside real data."""
    return synthetic_data.unmixed(select(analysis, run=run, cluster=cluster))


def select(analysis: Analysis, *, run: str | None = None, cluster: str | None = None) -> Analysis:
    """Only one cluster's data, or only one run with its own jobs and its servers' faults."""
    if cluster is not None:
        frames = {
            name: getattr(analysis, name).filter(pl.col("cluster") == cluster)
            for name in ("jobs", "faults", "servers", "telemetry")
        }
        runs = tuple(one for one in analysis.runs if one.cluster == cluster)
        if not runs and not any(frame.height for frame in frames.values()):
            raise InputError(
                f"Nothing is from the cluster {cluster!r}.",
                remedy="Files get their cluster from --cluster when they are imported.",
                on_page="Give files their cluster under Settings on the Runs page.",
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
