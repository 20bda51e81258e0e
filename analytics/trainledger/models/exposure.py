"""Collects failures and their exposure, the time in which they could have happened, from runs,
scheduler jobs or a fault table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from trainledger.books import Analysis, Run
from trainledger.errors import InputError
from trainledger.models.distributions import CensoredSample
from trainledger.models.fleet import Fleet, Window, fleet_history
from trainledger.models.intervals import Floats
from trainledger.models.lifetimes import MIN_EVENTS
from trainledger.models.spells import (
    ACCELERATORS_PER_SERVER,
    job_spells,
    never_started,
    run_spells,
    unmeasured,
)
from trainledger.units import DAY, counted, duration

Exposure = Literal["runs", "jobs", "faults"]
EXPOSURES: dict[Exposure, str] = {
    "runs": "Trainer logs",
    "faults": "Fault records",
    "jobs": "Scheduler jobs",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class FailureRecord:
    """Failures and their exposure: the input of every failure model."""

    exposure: Exposure
    description: str
    """The exposure, in a sentence."""
    failures: pl.DataFrame
    """`time`, `category` and `cause` in order of time; `event` marks an instant's first."""
    gaps: CensoredSample
    """Seconds of running until a failure, for a job of `nodes` servers."""
    running_s: float
    """All the exposure, as running time of a job of that size."""
    nodes: int | None
    accelerators: int | None
    clock_times: Floats
    clock_exposure: Floats
    """Server-seconds used up by each of `clock_times`; plain seconds if `nodes` is unknown."""
    spells: pl.DataFrame | None = None
    """`spells.SPELLS`; None for a fault table."""
    dated: bool = True
    coarse: bool = False
    """Whether times are whole days, which is too coarse to show the gaps' distribution."""
    notes: tuple[str, ...] = ()

    @property
    def total(self) -> float:
        return float(self.clock_exposure[-1])

    @property
    def events(self) -> int:
        return int(self.failures["event"].sum())

    @property
    def lacks_fleet_size(self) -> bool:
        """Whether it is of a fleet whose size, and so its rate per server, is unknown."""
        return self.exposure == "faults" and self.nodes is None

    def exposure_at(self, times: Floats) -> Floats:
        """Returns the exposure accumulated by each of `times`."""
        return np.asarray(np.interp(times, self.clock_times, self.clock_exposure))


def _cumulative_exposure(starts: Floats, ends: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Returns the integral over time of the sizes of the spells under way."""
    times = np.concatenate([starts, ends])
    order = np.argsort(times)
    times, level = times[order], np.cumsum(np.concatenate([sizes, -sizes])[order])
    return times, np.r_[0.0, np.cumsum(np.maximum(level[:-1], 0) * np.diff(times))]


def _within(spells: pl.DataFrame, window: Window, only: Sequence[str] | None) -> pl.DataFrame:
    """Cuts spells to a window; a failure outside it, or of another category, only censors."""
    since = -np.inf if window[0] is None else window[0]
    until = np.inf if window[1] is None else window[1]
    counts = pl.col("end") <= until
    if only is not None:
        counts &= pl.col("category").is_in(list(only)).fill_null(False)
    return spells.filter(pl.col("end") >= since, pl.col("start") <= until).with_columns(
        pl.col("start", "end").clip(since, until), pl.col("failed") & counts
    )


def _usual_size(spells: pl.DataFrame) -> int:
    """Returns the size that holds most of the exposure."""
    held = ((pl.col("end") - pl.col("start")) * pl.col("nodes")).sum().alias("held")
    return int(spells.group_by("nodes").agg(held).sort("held", "nodes")["nodes"][-1])


def _pool_spells(
    spells: pl.DataFrame, exposure: Exposure, what: str, notes: list[str], dated: bool, lanes: int
) -> FailureRecord | None:
    """Pools spells by node-hours: an hour on 2n servers is two hours on n."""
    sized = spells.drop_nulls("nodes")
    if 0 < sized.height < spells.height:
        unsized = counted(spells.height - sized.height, "job" if exposure == "jobs" else "attempt")
        notes.insert(0, f"Left out: {unsized} of unknown size. AllocTRES or NNodes would give it.")
        what = f"{sized.height:,} of {what}"
    nodes = _usual_size(sized) * lanes if sized.height else None
    spells = sized if nodes else spells.with_columns(nodes=pl.lit(1 / lanes))
    starts, ends, sizes = (spells[name].to_numpy() for name in ("start", "end", "nodes"))
    running = (ends - starts) * sizes / (nodes or 1)
    if running.sum() <= 0:
        return None
    if repeats := int(spells["repeat"].sum()):
        notes.append(
            f"Left out: {counted(repeats, 'repeat')} of a failure in crash loops. A run's own "
            "count of failures includes repeats."
        )
    each = spells.filter(pl.col("accelerators") > 0, pl.col("nodes") * lanes == (nodes or 1))
    accelerators = each["accelerators"].mode().sort()
    times, used = _cumulative_exposure(starts, ends, sizes)
    amount = f"{used[-1] / DAY:,.1f} node-days" if nodes else duration(used[-1])
    return FailureRecord(
        exposure=exposure,
        description=f"{amount} of running time in {what}.",
        failures=spells.filter("failed")
        .select("category", "cause", time="end", event=pl.lit(True))
        .sort("time"),
        gaps=CensoredSample.of(running, spells["failed"].to_numpy()),
        running_s=float(running.sum()),
        nodes=nodes,
        accelerators=int(accelerators[-1]) * lanes if len(accelerators) else None,
        clock_times=times,
        clock_exposure=used,
        spells=spells,
        dated=dated,
        notes=tuple(notes),
    )


def record_of_runs(
    runs: Sequence[Run], window: Window = (None, None), only: Sequence[str] | None = None
) -> FailureRecord | None:
    """Builds the record from runs' attempts; None if no attempt has a clock.

    `only` names the categories that count as failures.
    """
    started = [run for run in runs if not never_started(run)]
    chosen = [run for run in started if run.dated] or started
    if not chosen:
        return None
    left_out = {
        ("run", "that died before a first step"): len(runs) - len(started),
        ("run", "without dates"): len(started) - len(chosen),
        ("attempt", "whose running time is unknown"): sum(len(unmeasured(run)) for run in chosen),
    }
    notes = [f"Left out: {counted(n, noun)} {why}." for (noun, why), n in left_out.items() if n]
    if any(run.accelerators and not any(a.nodes for a in run.attempts) for run in chosen):
        notes.append(
            f"Assumed: {ACCELERATORS_PER_SERVER} accelerators per server, where the logs list no "
            "servers. A scheduler export would give them."
        )
    if not all(run.from_logs for run in chosen):
        notes.append("In a run of scheduler rows, a job that FAILED may be a bug or a fault.")
    spells = _within(pl.concat([run_spells(run) for run in chosen]), window, only)
    what = f"{counted(spells.height, 'attempt')} of {counted(len(chosen), 'run')}"
    lanes = max(1, len(chosen[0].lanes)) if len(chosen) == 1 else 1
    return _pool_spells(spells, "runs", what, notes, chosen[0].dated, lanes)


def record_of_jobs(
    jobs: pl.DataFrame,
    faults: pl.DataFrame,
    window: Window = (None, None),
    only: Sequence[str] | None = None,
) -> FailureRecord | None:
    """Builds the record of the jobs that servers' faults ended; None if no job has started."""
    spells = _within(job_spells(jobs, faults), window, only)
    what = counted(spells.height, "scheduler job")
    record = _pool_spells(spells, "jobs", what, [], True, 1)
    if record is None or record.spells is None:
        return record
    own = record.spells.filter(pl.col("end") != (window[1] or np.inf), blame="job").height
    if not own:
        return record
    note = (
        f"Not counted: {counted(own, 'job')} that failed with no sign of a server's fault. With "
        f"them, the MTBF would be {duration(record.running_s / (record.events + own))}. Their logs "
        "or the servers' events would show if hardware caused any."
    )
    return replace(record, notes=(*record.notes, note))


def record_of_faults(
    fleet: Fleet, window: Window = (None, None), only: Sequence[str] | None = None
) -> FailureRecord | None:
    """Builds the record from a fleet's faults, treating the whole fleet as one job.

    A server is exposed from when it enters service, except while it is in repair.

    A record whose first sign is a fault is taken to have begun one mean gap before it.
    """
    instants = np.unique(fleet.times)
    if len(instants) < 2:
        return None
    seen_until = np.nanmax(fleet.faults.filter(~pl.col("open"))["end"].to_numpy(), initial=0.0)
    end = min(max(instants[-1], float(seen_until)), np.inf if window[1] is None else window[1])
    start = instants[0] - (instants[-1] - instants[0]) / (len(instants) - 1)
    start = max(start if fleet.dated or fleet.start else 0.0, window[0] or -np.inf)
    if end <= start:
        return None
    entered = np.where(fleet.entered > instants[0], fleet.entered, start).clip(start, end)
    down = fleet.episodes
    times, used = _cumulative_exposure(
        np.r_[entered, down["start"].to_numpy()].clip(start, end),
        np.r_[np.full(fleet.size, end), down["end"].to_numpy()].clip(start, end),
        np.r_[np.ones(fleet.size), -np.ones(down.height)],
    )
    if used[-1] <= 0:
        return None
    faults = fleet.faults.filter(pl.col("time").is_between(start, end))
    faults = faults.with_columns(pl.col("category").fill_null("unknown"))
    faults = faults if only is None else faults.filter(pl.col("category").is_in(list(only)))
    # Gaps are in the time of the whole fleet, so they shrink for as long as it is still growing.
    growth = _cumulative_exposure(
        entered, np.full(fleet.size, end), np.full(fleet.size, 1 / fleet.size)
    )
    gaps = np.diff(np.interp(np.r_[np.unique(faults["time"].to_numpy()), end], *growth))
    coarse = len(instants) > 2 and not (np.diff(instants) % DAY).any()
    description = f"{duration(end - start)} of fault records"
    if fleet.size_known:
        size = f"{used[-1] / DAY:,.0f} node-days: {counted(fleet.size, 'server')}"
        description = f"{size} over {description}, less any time in repair"
    else:
        times, used = np.array([start, end]), np.array([0.0, end - start])
    return FailureRecord(
        exposure="faults",
        description=f"{description}.",
        failures=faults.select(
            "category", "cause", "time", event=pl.col("time").is_first_distinct()
        ),
        gaps=CensoredSample.of(gaps, np.arange(len(gaps)) < len(gaps) - 1),
        running_s=float(growth[1][-1]),
        nodes=fleet.size if fleet.size_known else None,
        accelerators=None,
        clock_times=times,
        clock_exposure=used,
        dated=fleet.dated,
        coarse=coarse,
        notes=fleet.notes + (_COARSE if coarse else ()),
    )


_COARSE = (
    "The faults have dates without times. Those of one day count as one event, so the MTBF is "
    "too long if that is common; the rate per server is not affected.",
)


def failure_record(
    analysis: Analysis,
    exposure: str | None = None,
    fleet_size: int | None = None,
    *,
    window: Window = (None, None),
    only: Sequence[str] | None = None,
) -> FailureRecord | None:
    """Returns the record of the `exposure` asked for; None if the files do not give it.

    By default, the first of runs, fault records and jobs with enough failures to compare
    distributions, else the one with most. A fleet size does not change that choice.
    Faults that only incidents show have no calendar exposure, and make no record by themselves.
    """

    def from_faults() -> FailureRecord | None:
        if (analysis.faults["origin"] == "incident").all():
            return None
        fleet = fleet_history(analysis, fleet_size)
        if fleet is None or (fleet.by_use and exposure is None):
            return None
        return record_of_faults(fleet, window, only)

    # A run that was made of scheduler jobs shows nothing that the jobs do not.
    runs = [run for run in analysis.runs if run.from_logs or exposure == "runs"]
    makers: dict[str, Callable[[], FailureRecord | None]] = {
        "runs": lambda: record_of_runs(runs, window, only),
        "faults": from_faults,
        "jobs": lambda: record_of_jobs(analysis.jobs, analysis.faults, window, only),
    }
    if exposure is not None and exposure not in makers:
        raise InputError(f"Exposure: {exposure!r} is none of {', '.join(makers)}.")
    found: list[FailureRecord] = []
    for name in [exposure] if exposure else makers:
        if record := makers[name]():
            found.append(record)
            if record.events >= MIN_EVENTS:
                break
    best = max(found, key=lambda record: record.events, default=None)
    if best and fleet_size is not None and best.exposure != "faults":
        unused = (
            f"The fleet size is not used: this is fitted to {EXPOSURES[best.exposure].lower()}, "
            "which give their own sizes. It applies to fault records."
        )
        return replace(best, notes=(*best.notes, unused))
    return best
