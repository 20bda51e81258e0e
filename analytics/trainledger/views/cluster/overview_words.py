"""Sentences and table rows about a cluster's window."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from trainledger.books import ACCOUNTS, DEFAULT_PRICE
from trainledger.models.cluster import NO_KEY, Facts, Overview
from trainledger.models.cluster.changes import WeeklyChange
from trainledger.models.cluster.facts import UNLOGGED, is_synthetic
from trainledger.readers.formats.slurm_events import EXPORT as EVENTS
from trainledger.units import UNKNOWN, counted, duration, hours, money, percent

SINFO = "sinfo --Node --all --format '%N|%G' | uniq"
NO_JOBS = (
    "There is no job with dates to add up. Give a scheduler export with each job's start and end, "
    "or trainer logs with timestamps."
)
_OUTSIDE = "No job held anything in this window, as far as the files show. They do not cover it."
BY_DAYS = "Whole days are compared, so a few bad days or one outage do not show a lasting change."
_SUGGESTIVE = 0.25
"""Up to this corrected p-value, a figure might pass if it were the only one of the five tested."""
BLAME_LABELS = {
    "infrastructure": "Infrastructure",
    "job": "The job's own",
    "planned": "Planned stops",
    "unknown": "Unexplained",
}
UNKNOWN_LABELS = {
    "accelerator_hours": "Accelerator-hours",
    "capacity": "Capacity",
    "down_h": "Down time",
    "goodput": "Goodput",
    "rate_per_1000_node_days": "Infrastructure's failure rate",
    "restart_median_s": "Restart time",
    "queue_waits": "Queue waits",
    "changes": "What changed",
}
PART_LABELS = {
    "installed": "Installed",
    "down": "Down or drained",
    "free": "Idle",
    "free_or_down": "Idle or down",
    "unexported": "Outside the export",
    "allocated": "Allocated",
    UNLOGGED: "No log",
    "unknown": "Gaps in logs",
    "covered": "Covered by logs",
    "measured": "Measured",
    "estimated": "Estimated",
    **{name: name.replace("_", " ").capitalize() for name in ACCOUNTS[:-2]},
    "idle": "Idle in a job",
}
_NO_CAPACITY = {
    "no_inventory": "No file counts the accelerators of the cluster's servers, or only some of "
    f"their jobs are collected. Slurm can list the servers. Add: {SINFO}",
    "no_export": "Logs alone do not show what else ran. Add a scheduler export and an inventory.",
    "filtered": "Capacity belongs to a whole cluster, so it is not shown for some of its jobs.",
    "jobs_elsewhere": "Some runs are of a cluster that has no export. Choose one cluster.",
    "inventory_too_small": "Jobs held more than the inventory lists, so it is incomplete or out of "
    f"date. Add: {SINFO}",
}
_LEFT_OUT = {
    "undated_runs": ("run", "whose logs give no dates. A scheduler export would date them."),
    "undated_jobs": ("job", "whose times count from the start of a trace, with no date."),
    "untimed_jobs": ("job", "without a start and an end. Export Start and End."),
    "ambiguous_attempts": (
        "attempt",
        "that may be among the export's jobs without logs, where their hours are counted. Put the "
        "job id in each log's name to join them.",
    ),
}


def unit_hours(facts: Facts) -> str:
    return f"{facts.unit}-hours"


def amount(value: float | None) -> str:
    return UNKNOWN if value is None else hours(value)


def rate(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.{int(value < 100)}f}"


def day(time: float, zone: str, form: str = "%-d %b %Y") -> str:
    return datetime.fromtimestamp(time, ZoneInfo(zone)).strftime(form)


def period(overview: Overview) -> str:
    """Names the window by its first and last day."""
    first, last = overview.window or (0.0, 0.0)
    zone = overview.facts.settings.timezone
    return " to ".join(dict.fromkeys((day(first, zone), day(max(first, last - 1), zone))))


def headline(overview: Overview) -> str:
    """Says what was held, and the goodput with the share of that which it describes."""
    total = overview.total
    if not total["jobs"]:
        covered = overview.files_share > 0
        return "No job held anything in this window." if covered else _OUTSIDE
    if total["hours"] is None:
        return f"{counted(total['jobs'], 'job')} ran, and the files give the size of none."
    jobs, unsized = counted(total["jobs"] - total["unsized_jobs"], "job"), total["unsized_jobs"]
    held = f"{jobs} held {amount(total['hours'])} {unit_hours(overview.facts)}"
    held += f", beside {unsized:,} of unknown size." if unsized else "."
    if total["goodput"] is None:
        why = (
            "Their logs have too many gaps" if _only_gaps(total) else "No trainer's log covers them"
        )
        return f"{held} {why}, so goodput is unknown."
    return (
        f"{held} Goodput was {percent(total['goodput'])} over the {percent(total['coverage'])} "
        f"{'of those hours ' * bool(unsized)}that trainers' logs cover."
        + " No scheduler export shows what else ran."
        * (not overview.has_export)
    )


def _only_gaps(total: Mapping[str, Any]) -> bool:
    return bool(total["unknown_h"]) and total["unknown_h"] > total["unlogged_h"]


def unknowns(overview: Overview) -> dict[str, str]:
    """Says, for each figure that is not known, why not and what would supply it."""
    total, room, found = overview.total, overview.capacity, {}
    if overview.facts.unit != "accelerator":
        found["accelerator_hours"] = (
            f"The files do not count most jobs' accelerators, so hours are "
            f"{unit_hours(overview.facts)}. A scheduler export with AllocTRES counts them."
        )
    if isinstance(room, str):
        found["capacity"] = _NO_CAPACITY[room]
    elif room.down_h is None:
        found["down_h"] = f"No file tells of outages, so idle hours include them. Add: {EVENTS}"
    if total["goodput"] is None:
        found["goodput"] = (
            "The logs leave too much time unexplained. Each run's page says what is missing."
            if _only_gaps(total)
            else "A scheduler sees no training steps. Add the jobs' logs."
        )
    if total["failure_rate"] is None:
        found["rate_per_1000_node_days"] = (
            "No file would show these jobs' failures. Export State, for all of this time."
            if total["node_hours"]
            else "No file counts the jobs' servers. Export NNodes."
        )
    if total["restart_median_s"] is None:
        found["restart_median_s"] = "No log in this window shows a run stop and train again."
    if overview.queue_waits.is_empty():
        found["queue_waits"] = "No job that started here has a submit time. Export Submit."
    if overview.comparison is None:
        found["changes"] = "It takes two whole weeks in a row, from Monday to Sunday."
    return found


def left_out(facts: Facts) -> list[str]:
    return [
        f"Left out: {counted(facts.left_out[name], noun)} {why}"
        for name, (noun, why) in _LEFT_OUT.items()
        if facts.left_out[name]
    ]


def shortfall(overview: Overview) -> list[str]:
    """Says so if the files cover only part of the window."""
    share = f"about {overview.files_share:.0%}" if overview.files_share >= 0.01 else "under 1%"
    sentence = f"The files cover only part of this time, {share}, so jobs may be missing."
    return [sentence] * overview.is_partial


def omissions(overview: Overview) -> list[str]:
    """Says what the hours and the failures leave out."""
    found = [*shortfall(overview), *left_out(overview.facts)]
    if unsized := overview.total["unsized_jobs"]:
        found.append(
            f"Not in the hours: {counted(unsized, 'job')} of unknown size. A scheduler export "
            "with AllocTRES would give it."
        )
    if uncosted := overview.total["uncosted_interruptions"]:
        found.append(f"Not in the hours lost: {counted(uncosted, 'interruption')} of unknown cost.")
    if stateless := overview.total["stateless_jobs"]:
        found.append(
            f"Not in the failures: {counted(stateless, 'job')} without a state. Export State."
        )
    return found


def cautions(overview: Overview) -> list[str]:
    """Returns what to know before quoting the totals."""
    facts, total = overview.facts, overview.total
    found = ["These figures are of synthetic data."] if is_synthetic(facts) else []
    found += omissions(overview)
    if facts.unit == "accelerator" and total["unpriced_h"]:
        found.append(
            f"Assumed: {money(DEFAULT_PRICE)} per accelerator-hour for "
            f"{percent(total['unpriced_h'] / total['hours'])} of the hours. Set prices in "
            "cluster.toml."
        )
    if total["assumed_lost_h"]:
        found.append(
            "Assumed: jobs without logs saved every "
            f"{duration(facts.settings.checkpoint_interval_s)}, and lost half of that when "
            "interrupted."
        )
    return found


FIGURES: dict[str, tuple[str, Callable[[float], str], int]] = {
    "hours": ("Allocated hours", amount, 0),
    "goodput": ("Goodput", percent, 1),
    "failure_rate": ("Failures per 1,000 node-days", rate, -1),
    "job_failures": ("Jobs' own failures", "{:,.0f}".format, -1),
    "restart_s": ("Median restart", duration, -1),
    "queue_wait_s": ("Median queue wait", duration, -1),
}
"""Each figure's label and format, and whether more is better (1) or worse (-1)."""


def verdict(change: WeeklyChange) -> str:
    """Says whether a change is for better or worse, unless chance explains it."""
    if change.after == change.before:
        return "No change"
    if change.p_value is None:
        return f"{change.after / change.before - 1:+.1%}" if change.before else "New"
    if not change.beyond_chance:
        return "Not yet clear" if change.p_value <= _SUGGESTIVE else "Within chance"
    return "Better" if (change.after - change.before) * FIGURES[change.figure][2] > 0 else "Worse"


def change_row(change: WeeklyChange) -> dict[str, str]:
    label, form, _ = FIGURES[change.figure]
    return {
        "Figure": label,
        "Week before": form(change.before),
        "That week": form(change.after),
        "Verdict": verdict(change),
        "p": "" if change.p_value is None else f"{change.p_value:.3f}",
    }


def figure_cells(row: Mapping[str, Any]) -> dict[str, str]:
    """Returns the cells that a week and a group have in common."""
    return {
        "Hours": amount(row["hours"]),
        "Coverage": percent(row["coverage"]),
        "Goodput": percent(row["goodput"]),
        "Lost": amount(row["lost_h"]),
        "Lost (assumed)": amount(row["assumed_lost_h"]),
        "Infrastructure failures": f"{row['infrastructure_failures']:,}",
        "Own failures": f"{row['job_failures']:,}",
    }


def group_row(row: Mapping[str, Any], by: str) -> dict[str, str]:
    return {grouping_label(by): row["key"] or NO_KEY, "Jobs": f"{row['jobs']:,}"} | figure_cells(
        row
    )


def week_row(row: Mapping[str, Any], zone: str) -> dict[str, str]:
    week = day(row["start"], zone) + (" (partial)" if row["partial"] else "")
    rest = {
        "Per 1,000 node-days": rate(row["failure_rate"]),
        "Restart": duration(row["restart_median_s"]),
    }
    return {"Week of": week} | figure_cells(row) | rest


def cause_row(row: Mapping[str, Any]) -> dict[str, str]:
    return {
        "Cause": row["cause"],
        "Whose": BLAME_LABELS[row["blame"]],
        "Times": f"{row['interruptions']:,}",
        "Lost": amount(row["lost_h"]) if row["logged"] or row["lost_h"] else "",
        "Lost (assumed)": amount(row["assumed_lost_h"]) if row["assumed_lost_h"] else "",
    }


def wait_row(row: Mapping[str, Any]) -> dict[str, str]:
    return {
        "Size": row["size"] or NO_KEY,
        "Jobs": f"{row['jobs']:,}",
        "Median wait": duration(row["median_s"]),
        "90th percentile": duration(row["p90_s"]),
    }


def grouping_label(by: str) -> str:
    return "QOS" if by == "qos" else by.replace("_", " ").capitalize()


def flow(overview: Overview) -> dict[str, float]:
    """Returns hours by a key of `PART_LABELS`, from what was installed down to the accounts."""
    total, room, parts = overview.total, overview.capacity, {}
    if not isinstance(room, str):
        parts = {
            "installed": room.installed_h,
            "down": room.down_h,
            "free_or_down" if room.down_h is None else "free": room.idle_h,
            "unexported": room.unexported_h,
        }
    parts["allocated"] = total["hours"]
    parts |= {name: total[f"{name}_h"] for name in (UNLOGGED, "unknown", "covered")}
    parts |= {name: total[f"{name}_h"] for name in (*ACCOUNTS[1:-1], "productive")}
    return {name: value for name, value in parts.items() if value and value > 1e-6}


def flow_rows(overview: Overview) -> list[dict[str, str]]:
    parts = flow(overview)
    whole = max(parts.values(), default=1.0)
    return [
        {"Part": PART_LABELS[name], "Hours": amount(value), "Share": percent(value / whole)}
        for name, value in parts.items()
    ]


def need_rows(needs: Mapping[str, Any]) -> list[dict[str, str]]:
    """Returns a row for each item of `overview_answers.needs_document`."""
    found = [
        ("Crash loop", f"{loop['name']}: {loop['failures']:,} in a row ({loop['cause']})")
        for loop in needs["crash_loops"]
    ]
    found += [("Stopped", f"{run['name']}: {run['reason']}") for run in needs["stopped_runs"]]
    found += [
        ("Silent", f"{run['name']}: no step for {duration(run['silent_s'])}")
        for run in needs["silent_runs"]
    ]
    if needs["drain"]:
        found.append(("Drain", ", ".join(needs["drain"])))
    if needs["unexplained"]:
        found.append(("Unexplained", f"{counted(needs['unexplained'], 'failure')} with no cause"))
    found += [
        ("No log", f"Job {job['job_id']}, {amount(job['held_h'])} hours")
        for job in needs["without_logs"]
    ]
    return [{"Kind": kind, "What": what} for kind, what in found]
