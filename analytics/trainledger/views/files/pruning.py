"""Says what a pruning erases, what stays and why, and how the remaining figures change."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from trainledger import hosts, pipeline
from trainledger.books import FLEET, Analysis
from trainledger.deferred import changed
from trainledger.diagnosis.triage.quarantine import quarantined
from trainledger.errors import InputError
from trainledger.models.cluster import Overview, facts_of
from trainledger.models.cluster.settings import ClusterSettings
from trainledger.models.exposure import EXPOSURES, failure_record
from trainledger.units import HOUR, UNKNOWN, byte_size, counted, duration, hours, iso, percent, when
from trainledger.views.run.corrections import describe_correction
from trainledger.views.run.documents import Document
from trainledger.workspace.pruning import Plan
from trainledger.workspace.pruning.choosing import Code, ReasonToKeep, Unit

_REASONS: dict[Code, str] = {
    "goes_on": "{} goes on after that date.",
    "running": "{} may still be running. A later export, or its log's last lines, would show its "
    "end.",
    "undated": "{} has no dates, and was stored after that date.",
    "records": "{} also holds records of the cluster.",
    "other_cluster": "They are shared with a run of the cluster {}.",
    "evidence": "{} stays, and may need them as evidence.",
    "clock": "They give {} its time zone or year. Import it with --timezone if it lacks a zone.",
    "server": "They keep {} in quarantine. If it has been mended, say so with "
    "`trainledger repaired`.",
}
_GONE = (
    "Gone with the logs: these runs' steps, accounts and goodput, their incidents' costs and "
    "evidence, and the erased telemetry. An MTBF from trainer logs is of the runs that stay."
)
_KEPT = (
    "Kept: scheduler exports, fault tables and inventories ({}), so every job's hours. Each dated "
    "fault and the cause of each scheduled job's failure still count, without their lines."
)


def _count(number: float) -> str:
    return f"{number:,}"


_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "runs": ("Runs", _count),
    "incidents": ("Incidents", _count),
    "hours": ("Hours held", hours),
    "coverage": ("Covered by logs", percent),
    "goodput": ("Goodput of the covered hours", percent),
    "infrastructure_failures": ("Failures of infrastructure", _count),
    "job_failures": ("Failures of the job's own", _count),
    "unknown_failures": ("Failures of unknown cause", _count),
    "failure_rate": ("Infrastructure's per 1,000 node-days", "{:,.2f}".format),
    "faults": ("Faults of servers", _count),
    "telemetry": ("Telemetry readings", _count),
    "quarantined": ("Servers in quarantine", lambda nodes: hosts.compress(nodes) or "none"),
    "exposure": ("MTBF is fitted to", lambda name: EXPOSURES[name].lower()),
    "events": ("Failures in that fit", _count),
    "nodes": ("Servers of the job in that fit", _count),
    "mtbf_h": ("MTBF", lambda mtbf_h: duration(mtbf_h * HOUR)),
}


def document(plan: Plan, settings: ClusterSettings) -> Document:
    """Returns the JSON of `trainledger prune`, less its reviews and whether it was carried out."""
    formats = {source.id: source.format for source in plan.before.sources}
    last = {key: unit.last for unit in plan.going for key in unit.files}
    before = _figures(plan.before, settings, plan.record.cluster)
    after = _figures(plan.after, settings, plan.record.cluster) if plan.going else before
    still = {made.id for run in plan.after.runs for made in run.corrections}
    return {
        "before": iso(plan.record.before),
        "cluster": plan.record.cluster,
        "bytes": sum(file.size for file in plan.files),
        "disk_bytes": plan.disk_bytes,
        "files": [
            {"id": file.id, "path": file.path, "format": formats[file.id], "bytes": file.size}
            | {"end": iso(last[file.id])}
            for file in plan.files
        ],
        "runs": [
            {
                "id": run.id,
                "name": run.name,
                "cluster": run.cluster,
                "start": iso(run.start) if run.dated else None,
                "end": iso(run.end) if run.dated else None,
                "incidents": [incident.id for incident in run.verdicts.incidents],
            }
            for run in plan.runs
        ],
        "corrections": [
            {"id": made.id, "run_id": run.id, "author": made.author}
            | {"text": describe_correction(made)}
            for run in plan.before.runs
            for made in run.corrections
            if made.id not in still
        ],
        "kept": list(_kept(plan)),
        "figures": {"before": before, "after": after},
    }


def _kept(plan: Plan) -> Iterator[Document]:
    by_reason = defaultdict[ReasonToKeep, list[Unit]](list)
    for unit in plan.staying:
        if unit.reason:
            by_reason[unit.reason].append(unit)
    for reason, units in by_reason.items():
        files = [plan.stored[key] for unit in units for key in unit.files]
        yield {
            "reason": reason.code,
            "text": _REASONS[reason.code].format(reason.subject),
            "files": [file.path for file in files],
            "runs": [run.id for unit in units for run in unit.runs],
            "bytes": sum(file.size for file in files),
        }


def _figures(whole: Analysis, settings: ClusterSettings, cluster: str | None) -> Document:
    """Returns the figures of all time, as `cluster` and `fit` give them."""
    try:
        analysis = pipeline.narrow(whole, cluster=cluster)
    except InputError:  # Nothing is left of it.
        nothing = whole.where(dict.fromkeys(FLEET, pl.lit(False)))
        analysis = changed(whole, "has_jobs", runs=(), **nothing)
    total, record = Overview(facts_of(analysis, settings)).total, failure_record(analysis)
    return {name: total.get(name) for name in _FIGURES} | {
        **{name: total[name] or 0 for name in _FIGURES if name.endswith("_failures")},
        "runs": len(analysis.runs),
        "incidents": sum(len(run.verdicts.incidents) for run in analysis.runs),
        "faults": analysis.faults.height,
        "telemetry": analysis.telemetry.height,
        "quarantined": sorted(server.node for server in quarantined(analysis)),
        "exposure": record and record.exposure,
        "events": record and record.events,
        "nodes": record and record.nodes,
        "mtbf_h": record.running_s / record.events / HOUR if record and record.events else None,
    }


def headline(plan: Plan) -> str:
    """Returns `12 files (3.4 MB, 410.0 kB on disk) from before ... will be erased, with ...`."""
    of_cluster = f" of {plan.record.cluster}" if plan.record.cluster else ""
    date = when(plan.record.before)
    if not plan.going:
        return f"No log{of_cluster} from before {date} can be erased."
    size = byte_size(sum(file.size for file in plan.files))
    incidents = sum(len(run.verdicts.incidents) for run in plan.runs)
    return (
        f"Pruning the logs{of_cluster} from before {date} erases "
        f"{counted(len(plan.files), 'file')} ({size}, {byte_size(plan.disk_bytes)} as stored), "
        f"{counted(len(plan.runs), 'run')} and {counted(incidents, 'incident')}."
    )


def tables(found: Document) -> dict[str, list[dict[str, str]]]:
    """Returns the rows of each table to show, by its heading."""
    names = {run["id"]: run["name"] for run in found["runs"]}
    return {
        "Runs that go": [
            {"Run": run["name"], "Id": run["id"], "Ended": _day(run["end"])}
            | {"Incidents": _count(len(run["incidents"]))}
            for run in found["runs"]
        ],
        "Files that go": [
            {"File": file["path"], "Format": file["format"] or "not understood"}
            | {"Size": byte_size(file["bytes"])}
            for file in found["files"]
        ],
        "Corrections that stop applying, until their logs are imported again": [
            {"Run": names.get(made["run_id"], made["run_id"]), "By": made["author"]}
            | {"Correction": made["text"][:200]}
            for made in found["corrections"]
        ],
        "Files that stay": [
            {"Files": _named(kept["files"]), "Size": byte_size(kept["bytes"]), "Why": kept["text"]}
            for kept in found["kept"]
        ],
    }


def figure_rows(found: Document) -> list[dict[str, str]]:
    """Returns each figure that is known on either side, now and afterwards."""
    sides = found["figures"]["before"], found["figures"]["after"]
    rows = []
    for name, (label, form) in _FIGURES.items():
        was, now = (UNKNOWN if side[name] is None else form(side[name]) for side in sides)
        if any(side[name] for side in sides):
            rows.append({"Figure": label, "Now": was, "After": "the same" if now == was else now})
    return rows


def sentences(plan: Plan, reviews: int) -> list[str]:
    """Says plainly what goes with the logs, and what does not."""
    collected = sum(file.collected for file in plan.files)
    quoting = f" {counted(reviews, 'review rests', 'reviews rest')} on these files." * bool(reviews)
    return [
        _GONE,
        _KEPT.format(counted(len(plan.records), "file")),
        f"Reviews stay whole, with the lines that they quote.{quoting} A draft of a pruned run can "
        "be edited and published, but not brought up to date.",
        "Your own files are not touched, and `trainledger import` brings any of them back."
        + f" The collector fetched {collected:,} of these, and will not again." * bool(collected),
    ]


def _day(time: str | None) -> str:
    return time[:10] if time else "undated"


def _named(paths: Sequence[str]) -> str:
    return paths[0] + f" and {len(paths) - 1:,} more" * bool(paths[1:])
