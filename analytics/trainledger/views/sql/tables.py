"""Turns an analysis into flat tables for SQL. `data/tables.toml` explains their columns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl

from trainledger import config
from trainledger.books import Analysis, Run
from trainledger.deferred import changed
from trainledger.models.downtime import downtime
from trainledger.models.endings import blame, held_s
from trainledger.records import Clock
from trainledger.units import HOUR
from trainledger.views import notices

_TYPES: dict[str, Any] = {
    "text": pl.String,
    "text list": pl.List(pl.String),
    "integer": pl.Int64,
    "number": pl.Float64,
    "boolean": pl.Boolean,
    "time": pl.Float64,  # Seconds, until `build` makes timestamps of them.
}
_PART_STEPS = 500_000
_Rows = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class TableSchema:
    """What a table holds, as the catalogue says."""

    about: str
    columns: Mapping[str, tuple[str, str]]
    """Each column's type and meaning."""


@cache
def catalogue() -> Mapping[str, TableSchema]:
    """Returns every table's schema, by name."""
    return {name: TableSchema(**fields) for name, fields in config.shipped("tables.toml").items()}


def build(name: str, analysis: Analysis) -> pl.LazyFrame:
    """Returns the table `name`. Times are in UTC, and null where the files give no date."""
    columns = catalogue()[name].columns
    schema = {column: _TYPES[kind] for column, (kind, _) in columns.items()} | {"dated": pl.Boolean}
    parts = [pl.LazyFrame(schema=schema)]
    if name in _FRAMES:
        cast = [pl.col(column).cast(kind) for column, kind in schema.items()]
        parts += [frame.select(cast) for frame in _FRAMES[name](analysis)]
    else:
        rows = [[row[column] for column in schema] for row in _ROWS[name](analysis)]
        parts.append(pl.LazyFrame(rows, schema=schema, orient="row"))
    times = [column for column, (kind, _) in columns.items() if kind == "time"]
    timestamps = [
        pl.when("dated")
        .then((pl.col(column) * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us")))
        .alias(column)
        for column in times
    ]
    return pl.concat(parts).with_columns(timestamps).drop("dated")


def parts(name: str, analysis: Analysis) -> Iterator[pl.DataFrame]:
    """Yields `build` in pieces, so that the steps of all runs are never in memory together."""
    runs, steps = list[Run](), 0
    for run in analysis.runs if name in ("steps", "entries") else ():
        if runs and steps + run.outline.step_records > _PART_STEPS:
            yield build(name, changed(analysis, runs=tuple(runs))).collect()
            runs, steps = [], 0
        runs.append(run)
        steps += run.outline.step_records
    yield build(name, changed(analysis, runs=tuple(runs)) if runs else analysis).collect()


def _run_columns(run: Run) -> dict[str, Any]:
    return {"run_id": run.id, "dated": run.dated}


def _fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _runs(analysis: Analysis) -> _Rows:
    sources = analysis.sources_by_id
    for run in analysis.runs:
        totals = run.totals()
        hours, timed = totals.accelerator_hours, totals.wall_s > 0
        yield {
            **vars(run),  # Only its plain fields are used.
            **_run_columns(run),
            **notices.trust_fields(run, sources),
            "inferred": any(sources[key].inferred for key in run.outline.logs),
            "start_time": run.start,
            "end_time": run.end,
            "attempts": run.outline.attempts,
            "failures": run.verdicts.failures,
            "wall_s": totals.wall_s if timed else None,
            "unknown_s": totals.seconds["unknown"] if timed else None,
            "ett": totals.ett,
            "goodput": totals.goodput,
            "paced_goodput": totals.paced_goodput,
            "accelerator_hours": sum(hours.values()) if hours else None,
            "lost_accelerator_hours": totals.lost_hours,
            "unheld_accelerator_hours": totals.unheld_hours,
        }


def _attempts(analysis: Analysis) -> _Rows:
    for run in analysis.runs:
        for number, attempt in enumerate(run.attempts, 1):
            yield {
                **vars(attempt),
                **_run_columns(run),
                "attempt": number,
                "launch_time": attempt.launch,
                "end_time": attempt.end,
                "ending": attempt.ending.value,
            }


def _checkpoints(analysis: Analysis) -> _Rows:
    for run in analysis.runs:
        for number, attempt in enumerate(run.attempts, 1):
            yield from (
                _fields(save) | _run_columns(run) | {"attempt": number} for save in attempt.saves
            )


def _incidents(analysis: Analysis) -> _Rows:
    for run in analysis.runs:
        for incident in run.incidents:
            named = {
                "incident_id": incident.id,
                "group_id": incident.group,
                "attempt": incident.attempt + 1,
            }
            yield vars(incident) | _run_columns(run) | named


def _evidence(analysis: Analysis) -> _Rows:
    for run in analysis.runs:
        for incident in run.incidents:
            yield from (
                _fields(line) | _run_columns(run) | {"incident_id": incident.id}
                for line in incident.evidence
            )


def _anomalies(analysis: Analysis) -> _Rows:
    for run in analysis.runs:
        yield from (
            vars(anomaly) | _run_columns(run) | {"attempt": anomaly.attempt + 1}
            for anomaly in run.anomalies
        )


def _sources(analysis: Analysis) -> _Rows:
    for source in analysis.sources:
        warnings = notices.of_files([source])
        yield vars(source) | {"source_id": source.id, "dated": True, "warnings": warnings}


def _corrections(analysis: Analysis) -> _Rows:
    placed: dict[Any, str | None] = dict.fromkeys(analysis.unmatched)
    for run in analysis.runs:
        of_incidents = (
            correction for incident in run.incidents for correction in incident.corrections
        )
        placed |= dict.fromkeys((*run.corrections, *of_incidents), run.id)
    for correction, run_id in placed.items():
        own = {"correction_id": correction.id, "create_time": correction.created}
        yield vars(correction) | own | {"run_id": run_id, "dated": True}


def _with_run_columns(run: Run, frame: pl.DataFrame) -> pl.LazyFrame:
    constants = {name: pl.lit(value) for name, value in _run_columns(run).items()}
    return frame.lazy().with_columns(pl.col("attempt") + 1, **constants)


def _entries(analysis: Analysis) -> list[pl.LazyFrame]:
    span = pl.col("end") - pl.col("start")
    return [
        _with_run_columns(run, run.entries).with_columns(
            start_time="start",
            end_time="end",
            offset_s=pl.col("start") - (run.start or 0.0),
            seconds=span * pl.col("share"),
            accelerator_hours=span * pl.col("accelerators") / HOUR,
        )
        for run in analysis.runs
    ]


def _with_dated(frame: pl.DataFrame) -> pl.LazyFrame:
    dated = pl.col("clock") != Clock.RELATIVE.value if "clock" in frame.columns else pl.lit(True)
    return frame.lazy().with_columns(dated=dated.fill_null(True))


def _jobs(analysis: Analysis) -> list[pl.LazyFrame]:
    times = {f"{name}_time": name for name in ("submit", "eligible", "start", "end")}
    elapsed = pl.col("seen_until") - pl.col("start")
    rows = analysis.scan("jobs").collect()  # `analysis.jobs` would keep them in memory.
    jobs = _with_dated(rows.with_columns(blame(rows, analysis.faults)))
    return [jobs.with_columns(user_name="user", elapsed_s=elapsed, held_s=held_s(), **times)]


def _outages(analysis: Analysis) -> list[pl.LazyFrame]:
    periods = _with_dated(downtime(analysis.outages, analysis.faults))
    return [periods.with_columns(start_time="start", end_time="end")]


def _interruptions(analysis: Analysis) -> list[pl.LazyFrame]:
    """It has nothing that `cluster.toml` sets, since a table is kept until the files change."""
    from trainledger.models import problems  # SciPy is slow to load, and no other table needs it.
    from trainledger.models.cluster import facts_of

    rows = problems.history(facts_of(analysis)).rows.lazy()
    incident = pl.when(pl.col("run_id").is_not_null()).then("id")
    return [rows.with_columns(incident_id=incident, dated=True)]


def _faults(analysis: Analysis) -> list[pl.LazyFrame]:
    offset, down = pl.when(~pl.col("dated")).then("time"), pl.col("end") - pl.col("time")
    return [analysis.faults.lazy().with_columns(end_time="end", offset_s=offset, down_s=down)]


_ROWS: dict[str, Callable[[Analysis], _Rows]] = {
    "runs": _runs,
    "attempts": _attempts,
    "checkpoints": _checkpoints,
    "incidents": _incidents,
    "evidence": _evidence,
    "anomalies": _anomalies,
    "sources": _sources,
    "corrections": _corrections,
}
_FRAMES: dict[str, Callable[[Analysis], list[pl.LazyFrame]]] = {
    "entries": _entries,
    "steps": lambda analysis: [_with_run_columns(run, run.steps) for run in analysis.runs],
    "jobs": _jobs,
    "interruptions": _interruptions,
    "faults": _faults,
    "outages": _outages,
    "servers": lambda analysis: [_with_dated(analysis.servers).with_columns(install_time="time")],
    "telemetry": lambda analysis: [_with_dated(analysis.telemetry)],
}
