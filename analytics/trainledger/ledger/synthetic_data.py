"""Tells synthetic data from real, and keeps it out of real fits and totals."""

from dataclasses import replace

import polars as pl

from trainledger.books import Analysis, Run
from trainledger.ledger.logs import Logs
from trainledger.notices import notice

CLUSTER = "synthetic-demo"
"""The demo has a cluster of its own, so that its jobs and servers are never the user's."""

_NAMES = ("synthetic-run", "synthetic-70b-pretrain")
"""The generator's own names. A user's `synthetic-data-sft` is a real run."""


def is_synthetic(run: Run) -> bool:
    return run.cluster == CLUSTER or run.name in _NAMES


def apart(logs: Logs) -> list[Logs]:
    """The user's files and the demo's. A log that names no cluster must take no job of the demo."""
    demo = {key for key, cluster in logs.clusters.items() if cluster == CLUSTER}
    if len(demo) in (0, len(logs.clusters)):
        return [logs]
    return [
        replace(
            logs,
            readings=tuple(one for one in logs.readings if (one.source.id in demo) == wanted),
            jobs=logs.jobs.filter(pl.col("source_id").is_in(list(demo)) == wanted),
        )
        for wanted in (False, True)
    ]


def unmixed(analysis: Analysis, beside: Run | None = None) -> Analysis:
    """The real runs, jobs, faults, servers and telemetry, or else the synthetic ones.

    The synthetic ones are given if they are all there is, or if `beside` is a synthetic run.
    """
    scripted = [run for run in analysis.runs if run.synthetic]
    if not scripted:
        return analysis
    real, synthetic = (_part(analysis, scripted, synthetic=wanted) for wanted in (False, True))
    if not (real.runs or real.jobs.height or real.faults.height):
        return analysis
    if beside is not None and beside.synthetic:
        return synthetic
    return replace(real, notices=(*real.notices, notice("synthetic_left_out")))


def _part(analysis: Analysis, scripted: list[Run], *, synthetic: bool) -> Analysis:
    demo = pl.col("cluster").eq_missing(CLUSTER)
    rows = {"jobs": demo | pl.col("name").is_in(_NAMES), "servers": demo}
    rows["faults"] = rows["telemetry"] = pl.any_horizontal(demo, *map(_on_its_servers, scripted))
    rows["faults"] |= pl.col("incident_id").is_in([i.id for r in scripted for i in r.incidents])
    frames = {
        name: getattr(analysis, name).filter(marked.fill_null(False) == synthetic)
        for name, marked in rows.items()
    }
    runs = tuple(run for run in analysis.runs if run.synthetic == synthetic)
    return replace(analysis, runs=runs, **frames)


def _on_its_servers(run: Run) -> pl.Expr:
    return (
        pl.col("cluster").eq_missing(run.cluster)
        & pl.col("node").is_in(list({node for one in run.attempts for node in one.nodes}))
        & pl.col("time").is_between(run.start or 0.0, run.end or 0.0)
    )
