"""Turns files into an `Analysis`: reads them, settles their clocks, books and diagnoses runs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from trainledger import diagnosis, ledger, readers
from trainledger.books import FAULTS, FLEET, Analysis, Correction, Offer, Run
from trainledger.books.pruned import Pruning
from trainledger.deferred import Later, changed
from trainledger.diagnosis.causes.pruned_faults import with_pruned_faults
from trainledger.errors import InputError, NotFound
from trainledger.hosts import canonical_column
from trainledger.ledger import binding, synthetic_data
from trainledger.ledger.accounts.job_runs import BookedRuns, book_chains
from trainledger.ledger.accounts.pausing import with_pauses
from trainledger.ledger.launches.scheduler_rows import SchedulerRow, rows_without_logs
from trainledger.ledger.linking.plans import LaunchRecord, PlannedRun
from trainledger.ledger.outcomes import outcomes, runs_by_log
from trainledger.notices import Notice, notice
from trainledger.records import Reading, ReadOptions, Source
from trainledger.units import NO_KEY

_DEFAULTS = ReadOptions()


class NothingUnderstood(InputError):
    """No file could be read. The notices of `sources` say why."""

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__("No file was understood.")
        self.sources = sources


@dataclass(frozen=True, kw_only=True, eq=False)
class Booked:
    """The slow part of an analysis, which a note or a corrected cause leaves as it is."""

    rest: Analysis
    """Its incidents are neither corrected nor grouped, and it has no faults."""
    by_log: Mapping[str, Sequence[Run]]
    """Its runs, by the source id of each log."""
    recorded: diagnosis.Recorded
    bound: Mapping[str, Correction]
    """The corrections that it was booked with, by id, each with its attempt."""
    grouped: Mapping[Run, Run] = field(default_factory=dict)
    """For any of the runs, what `diagnosis.conclude` makes of it if nothing else bears on it."""


def analyze(readings: Iterable[Reading], corrections: Sequence[Correction] = ()) -> Analysis:
    """Books and diagnoses the readings. Their order and any duplicates do not matter."""
    return conclude(book(readings, corrections), corrections)


def book(
    readings: Iterable[Reading],
    corrections: Sequence[Correction],
    amend: Callable[[Sequence[Run], pl.DataFrame], Sequence[Run]] | None = None,
) -> Booked:
    """Does the slow part of an analysis, with only the corrections that move time.

    A workspace takes the same steps, each for only the files that a change touches. `amend` is
    given the runs and the jobs before diagnosis, to add what the caller knows and no file says.
    """
    logs = ledger.settle(readings)
    sources, loading = tuple(logs.sources.values()), set[str]()

    def runs(bound: Sequence[Correction]) -> BookedRuns:
        launches = ledger.Launches(logs)
        records = launches.records()
        loading.update(only_loading(records))
        plan = ledger.plan(records, bound)
        unlogged = rows_without_logs(logs.jobs, [at.row.claim for at in records if at.row])
        found = book_runs(logs, launches, plan.runs, unlogged, bound)
        offered = with_offers(found.runs, plan.offers)
        return replace(found, runs=offered, refused=plan.refused | found.refused)

    found, bound = binding_once(runs, corrections, sources)
    if amend:
        found = replace(found, runs=tuple(amend(found.runs, logs.jobs)))
    attempts = [attempt for run in found.runs for attempt in run.attempts]
    servers = set().union(*{attempt.nodes for attempt in attempts})
    writers = {(span.source_id, span.stream) for attempt in attempts for span in attempt.spans}
    explained = diagnosis.explain(logs, found.runs, servers)
    with_events = {reading.source.id for reading in logs.readings if reading["events"].height}
    ordered = tuple(sorted(with_zones(explained, zoneless_files(logs.notices)), key=start_of))
    rest = Analysis(
        sources=sources,
        runs=ordered,
        jobs=logs.jobs,
        faults=FAULTS.to_frame(),
        servers=with_canonical_nodes(logs.servers),
        telemetry=with_canonical_nodes(logs.telemetry),
        outages=with_canonical_nodes(logs.outages),
        refused=found.refused,
        notices=all_notices(ordered, sources, logs.notices, loading, with_events),
    )
    recorded = diagnosis.recorded(logs, servers, writers)
    return Booked(rest=rest, by_log=runs_by_log(ordered), recorded=recorded, bound=bound)


def book_runs(
    logs: ledger.Logs,
    launches: ledger.Launches,
    planned: Sequence[PlannedRun],
    unlogged: Mapping[object, Sequence[SchedulerRow]],
    corrections: Sequence[Correction],
    jobs: pl.DataFrame | None = None,
) -> BookedRuns:
    """Books the planned runs, then the chains of `jobs`, which default to the logs' jobs."""
    logged = launches.book(planned, unlogged, [c for c in corrections if c.kind != "chain"])
    logged = with_pauses(logged, corrections)
    found = book_chains(logs.jobs if jobs is None else jobs, corrections, logged)
    runs = (changed(run, synthetic=synthetic_data.is_synthetic(run, logs)) for run in found.runs)
    return replace(found, runs=tuple(runs))


def binding_once(
    runs: Callable[[Sequence[Correction]], BookedRuns],
    corrections: Sequence[Correction],
    sources: Sequence[Source],
) -> tuple[BookedRuns, dict[str, Correction]]:
    """Calls `runs` with the corrections that move time, and finds each one's attempt.

    It books again if that finds a new attempt. Only a first booking can show the attempt of an
    unbound correction, or of a job that has gained logs.
    """
    moving = [correction for correction in corrections if correction.moves_time]
    found = runs([correction for correction in moving if binding.is_bound(correction)])
    unsure = binding.unsure_files(sources)
    bound = [binding.bind(correction, found.runs, unsure) for correction in moving]
    inherited = [_inherited(correction, found.heirs) for correction in bound]
    if any(
        binding.is_bound(new) and new != old for new, old in zip(inherited, moving, strict=True)
    ):
        found = runs([correction for correction in inherited if binding.is_bound(correction)])
    return found, {correction.id: correction for correction in bound}


def _inherited(correction: Correction, heirs: Mapping[str, str]) -> Correction:
    """Moves a correction from a job without logs to the attempt that its logs now give."""
    return replace(
        correction,
        attempt=heirs.get(correction.attempt or "", correction.attempt),
        other_attempt=heirs.get(correction.other_attempt or "", correction.other_attempt),
    )


def only_loading(launches: Iterable[LaunchRecord]) -> set[str]:
    """Returns the source ids of the launches that only load weights."""
    return {key for launch in launches if not launch.summary for key, _ in launch.writers}


def with_offers(runs: Sequence[Run], offers: Mapping[str, Offer]) -> tuple[Run, ...]:
    """Gives each run its offered join, unless neither of the two runs has a step."""
    stepping = {run.id for run in runs if offers and run.outline.step_records}
    return tuple(
        changed(run, offers=(offer,))
        if (offer := offers.get(run.id)) and stepping & {run.id, offer.other_run_id}
        else run
        for run in runs
    )


def zoneless_files(of_clocks: Iterable[Notice]) -> set[str]:
    """Returns the ids of the files that were read as UTC for want of a zone."""
    return {item.source_id or "" for item in of_clocks if item.code == "zone_assumed"}


def with_zones(runs: Sequence[Run], zoneless: Set[str]) -> tuple[Run, ...]:
    """Marks the runs that have one of those files."""
    return tuple(
        changed(run, zone_assumed=True)
        if zoneless and run.dated and not zoneless.isdisjoint(run.source_ids)
        else run
        for run in runs
    )


def start_of(run: Run) -> tuple[bool, float]:
    """Returns what orders the runs of an analysis. Those without a date come last."""
    return not run.dated, (run.dated and run.start) or 0.0


def all_notices(
    runs: Sequence[Run],
    sources: Sequence[Source],
    of_clocks: Sequence[Notice],
    loading: Collection[str],
    with_events: Collection[str],
) -> tuple[Notice, ...]:
    """Returns the notices of an analysis. `loading` and `with_events` hold source ids."""
    used = {source_id for run in runs for source_id in run.outline.logs}
    unused = [source.id for source in sources if source.id not in used]
    return (
        *(item for source in sources for item in source.notices),
        *of_clocks,
        *(notice("only_loads_weights", source_id=key) for key in unused if key in loading),
        *(
            notice("in_no_run", source_id=key)
            for key in unused
            if key in with_events and key not in loading
        ),
        *(item for run in runs for item in run.notices),
    )


def bind(booked: Booked, corrections: Iterable[Correction]) -> list[Correction]:
    """Returns each correction with its attempt, where that can be told."""
    unsure = Later(lambda: binding.unsure_files(booked.rest.sources))
    return [
        booked.bound.get(made.id)
        or (made if binding.is_bound(made) else binding.bind(made, booked.rest.runs, unsure()))
        for made in corrections
    ]


def conclude(booked: Booked, corrections: Sequence[Correction]) -> Analysis:
    """Finishes an analysis by applying corrections and grouping incidents.

    `corrections` are those that it was booked with, and any that move no time.
    """
    rest = booked.rest
    bound = bind(booked, corrections)
    in_force, unmatched, refused = outcomes(rest.runs, booked.by_log, bound, rest.refused)
    runs, faults = diagnosis.conclude(rest.runs, booked.recorded, in_force, booked.grouped)
    return changed(rest, runs=runs, faults=faults, unmatched=unmatched, refused=refused)


def with_pruned(analysis: Analysis, prunings: Sequence[Pruning]) -> Analysis:
    """Adds to an analysis what stays of logs that were pruned."""
    if not prunings:
        return analysis
    faults = Later(lambda: with_pruned_faults(analysis.faults, prunings))
    return changed(analysis, faults=faults, pruned=(*analysis.pruned, *prunings))


def with_canonical_nodes(records: pl.DataFrame) -> pl.DataFrame:
    """Returns the records with canonical server names in `node`."""
    return records.with_columns(node=canonical_column(pl.col("node")))


def analyze_paths(paths: Iterable[str | Path], options: ReadOptions = _DEFAULTS) -> Analysis:
    """Reads and analyses the files under `paths`. Raises `NothingUnderstood` if none fits."""
    return analyze(understood(readers.read_paths(paths, options)))


def understood(readings: Sequence[Reading]) -> Sequence[Reading]:
    """Returns the readings. Raises `NothingUnderstood` if no format fits any."""
    if not any(reading.source.format for reading in readings):
        raise NothingUnderstood([reading.source for reading in readings])
    return readings


def narrow(analysis: Analysis, *, run: str | None = None, cluster: str | None = None) -> Analysis:
    """Returns the data to fit or add up: `select`, without synthetic data beside real data."""
    return synthetic_data.unmixed(select(analysis, run=run, cluster=cluster))


def select(analysis: Analysis, *, run: str | None = None, cluster: str | None = None) -> Analysis:
    """Keeps one cluster's data, or one run with its own jobs and its servers' faults."""
    if cluster is not None:
        frames = analysis.where(
            dict.fromkeys(FLEET, pl.col("cluster").fill_null(NO_KEY) == cluster)
        )
        runs = tuple(run for run in analysis.runs if (run.cluster or NO_KEY) == cluster)
        analysis = changed(analysis, "has_jobs", runs=runs, **frames)
        if not runs and not any(map(analysis.count, FLEET)):
            raise NotFound(
                f"Nothing is from the cluster {cluster!r}.",
                remedy="Files get their cluster from --cluster when they are imported.",
                on_page="Give files their cluster under Settings on the Runs page.",
            )
    return analysis if run is None else _select_run(analysis, analysis.run(run))


def _select_run(analysis: Analysis, run: Run) -> Analysis:
    here = pl.col("cluster").eq_missing(run.cluster)
    on_its_servers = here & pl.col("node").is_in(
        list({n for attempt in run.attempts for n in attempt.nodes})
    )
    during = pl.col("time").is_between(run.start or 0.0, run.end or 0.0)
    caused = pl.col("incident_id").is_in([incident.id for incident in run.incidents])
    job_ids = list(
        {attempt.job_id for attempt in run.attempts if attempt.job_row and attempt.job_id}
    )
    held = pl.col("start").is_between((run.start or 0.0) - 120, run.end or 0.0)
    tests = {
        "jobs": here & pl.col("job_id").is_in(job_ids) & held,
        "faults": (on_its_servers & during) | caused,
        "outages": on_its_servers & during,
        "servers": on_its_servers,
        "telemetry": on_its_servers,
    }
    return changed(analysis, "has_jobs", runs=(run,), **analysis.where(tests))
