"""Estimates how long restarts and repairs take, and how often a restart fails."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import special

from trainledger.books import PHASES, Incident, Run
from trainledger.diagnosis.triage.quarantine import with_open_repairs
from trainledger.models.distributions import CensoredSample
from trainledger.models.fleet import PLANNED, Window, in_window
from trainledger.models.intervals import ALPHA, Estimate, Flags, Floats, proportion
from trainledger.models.lifetimes import MIN_EVENTS, Lifetimes, fit_lifetimes, kaplan_meier
from trainledger.models.spells import has_trained, job_chains
from trainledger.units import DAY

_SAMPLES = pl.Schema(dict.fromkeys((*PHASES, "total", "accelerators"), pl.Float64))


@dataclass(frozen=True, eq=False)
class Durations:
    """Seconds that something took. Those that have not `ended` are lower bounds."""

    values: Floats
    ended: Flags

    @classmethod
    def of(cls, values: pl.Series) -> "Durations":
        return cls(values.to_numpy(), np.ones(len(values), bool))

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def mean_s(self) -> float:
        """A lower bound while some have not ended."""
        return float(self.values.mean())

    def quantile(self, share: float) -> float | None:
        if self.ended.all():
            return float(np.quantile(self.values, share))
        return kaplan_meier(CensoredSample.of(np.maximum(self.values, 1e-9), self.ended)).quantile(
            share
        )

    @property
    def median_s(self) -> float | None:
        return self.quantile(0.5)

    @property
    def p90_s(self) -> float | None:
        return self.quantile(0.9)

    def quantile_interval(self, share: float) -> tuple[float, float] | None:
        """Returns the order statistics that hold the quantile 95% of the time; None if there are
        none."""
        if not self.ended.all() or max(share, 1 - share) ** self.count > ALPHA / 2:
            return None
        below = special.bdtr(np.arange(self.count), self.count, share)
        low, high = np.searchsorted(below, [ALPHA / 2, 1 - ALPHA / 2])
        ordered = np.sort(self.values)
        return float(ordered[max(low - 1, 0)]), float(ordered[min(high, self.count - 1)])

    @property
    def tail_share(self) -> float | None:
        """The share of all the time that the slowest tenth took; None with fewer than ten."""
        if self.count < 10 or not self.values.any():
            return None
        taken = np.r_[0.0, np.cumsum(np.sort(self.values)[::-1])]
        return float(np.interp(self.count / 10, np.arange(len(taken)), taken) / taken[-1])

    @cached_property
    def lifetimes(self) -> Lifetimes:
        """The distributions fitted to the durations above zero."""
        return fit_lifetimes(CensoredSample.of(self.values, self.ended))


@dataclass(frozen=True, kw_only=True, eq=False)
class RestartFit:
    """The durations of restarts, in total and by phase."""

    samples: pl.DataFrame
    """One row per whole restart: each phase's seconds, `total` and `accelerators`."""
    total: Durations | None
    phases: Mapping[str, Durations]
    relaunches: int
    failure_chance: Estimate | None
    """The chance that a relaunch fails before its first step."""
    per_doubling_s: Estimate | None
    """Seconds added each time the job doubles; None without restarts at several sizes."""


def _outages(run: Run, window: Window) -> Iterator[tuple[list[Incident], int, int]]:
    """Yields each outage's incidents, its number of relaunches, and how many of those failed."""
    incidents = {incident.attempt: incident for incident in run.incidents}
    since, until = window[0] or -np.inf, window[1] or np.inf
    pending: dict[str | None, list[Incident]] = {}
    trained: set[str | None] = set()
    for index, attempt in enumerate(run.attempts):
        if has_trained(attempt, run):
            trained.add(attempt.lane)
            if stopped := pending.pop(attempt.lane, None):
                yield stopped, len(stopped), sum(not again.planned for again in stopped[1:])
        wanted = attempt.lane in pending or since <= (attempt.end or 0.0) <= until
        if index in incidents and attempt.lane in trained and wanted:
            pending.setdefault(attempt.lane, []).append(incidents[index])
    for stopped in pending.values():
        yield [], len(stopped) - 1, sum(not again.planned for again in stopped[1:])


def restart_times(run: Run) -> dict[int, float]:
    """Returns the seconds of each whole restart, by the attempt whose end began it."""
    return {
        incidents[0].attempt: sum(sum(incident.phases.values()) for incident in incidents)
        for incidents, _, _ in _outages(run, (None, None))
        if incidents and incidents[-1].recovered
    }


def _time_per_doubling(samples: pl.DataFrame) -> Estimate | None:
    """Regresses restart time on log2(size), with errors robust to unequal variance (HC3)."""
    sized = samples.drop_nulls("accelerators")
    if sized.height < MIN_EVENTS:
        return None
    size, total = np.log2(sized["accelerators"].to_numpy()), sized["total"].to_numpy()
    middle = (size.min() + size.max()) / 2
    if np.ptp(size) < 0.9 or min((size < middle).sum(), (size > middle).sum()) < 3:
        return None
    centred = size - size.mean()
    weights = centred / (centred @ centred)
    slope = float(weights @ total)
    residuals = (total - total.mean() - slope * centred) / (1 - 1 / len(size) - weights * centred)
    error = float(np.linalg.norm(weights * residuals))
    margin = error * float(special.stdtrit(len(size) - 2, 1 - ALPHA / 2))
    return Estimate(slope, slope - margin, slope + margin)


def fit_restarts(runs: Sequence[Run], window: Window = (None, None)) -> RestartFit:
    """Measures the restarts of the runs.

    A restart lasts from the last work until steps run at pace, through any failed relaunches.
    """
    rows, relaunches, failed = [], 0, 0
    for run in runs:
        for incidents, tries, failures in _outages(run, window) if run.from_logs else ():
            relaunches, failed = relaunches + tries, failed + failures
            if not (incidents and incidents[-1].recovered):
                continue
            phases = [sum(part.phases.get(name, 0.0) for part in incidents) for name in PHASES]
            size = run.attempts[incidents[0].attempt].accelerators or run.accelerators
            rows.append((*phases, sum(phases), size))
    samples = pl.DataFrame(rows, _SAMPLES, orient="row")
    return RestartFit(
        samples=samples,
        total=Durations.of(samples["total"]) if rows else None,
        phases={name: Durations.of(samples[name]) for name in PHASES if rows},
        relaunches=relaunches,
        failure_chance=proportion(failed, relaunches) if relaunches else None,
        per_doubling_s=_time_per_doubling(samples),
    )


def fit_requeues(jobs: pl.DataFrame, window: Window = (None, None)) -> Durations | None:
    """Measures the wait from a failed job to its successor, the one phase a scheduler sees.

    A successor that starts over a day later is taken for new work.
    """
    waits = job_chains(jobs).filter(pl.col("wait_s") <= DAY, in_window("start", window))["wait_s"]
    return Durations.of(waits) if len(waits) else None


def fit_repairs(faults: pl.DataFrame, window: Window = (None, None)) -> Durations | None:
    """Measures the time from each fault to its repair.

    Repairs that are still open are censored at their file's last time.
    """
    if faults["end"].is_null().all():
        return None
    last = pl.max_horizontal("time", "end").max().over("source_id")
    repairs = (
        with_open_repairs(faults.drop_nulls("time"))
        .with_columns(
            took=pl.when("open").then(last).otherwise("end") - pl.col("time"), ended=~pl.col("open")
        )
        .filter(pl.col("took") >= 0, in_window("time", window), ~PLANNED)
    )
    if not repairs["ended"].any():
        return None
    return Durations(repairs["took"].to_numpy(), repairs["ended"].to_numpy())
