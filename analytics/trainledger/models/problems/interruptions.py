"""Describes every interruption: its job, its server, the error that it shows and its cost."""

from dataclasses import replace
from functools import cache
from operator import attrgetter

import polars as pl

from trainledger import hosts, signatures
from trainledger.arrays import as_text, emptied_into
from trainledger.books import DEFAULT_PRICE
from trainledger.models.cluster import Facts, Overview
from trainledger.models.cluster.facts import UNLOGGED
from trainledger.models.cluster.run_frames import blame_of
from trainledger.models.problems.templates import template
from trainledger.records import schema

INTERRUPTIONS = schema(
    {
        "id": pl.String,  # an incident's own; for a job without logs, made from its id and start
        "run_id": pl.String,  # null for a job without logs
        "name": pl.String,  # the run's, or else the job's
        "cluster": pl.String,
        "job_id": pl.String,
        "team": pl.String,
        "user": pl.String,
        "node_list": pl.String,
        "accelerators": pl.Int32,
        "launch": pl.Float64,  # these three times are null without a date
        "last_work": pl.Float64,  # for a job without logs, its end
        "time": pl.Float64,
        "blame": pl.String,  # one of `endings.BLAMES`
        "category": pl.String,
        "cause": pl.String,
        "problem": pl.String,  # the cause, or the error's template where the cause is a catch-all
        "node": pl.String,  # the server at fault
        "suspects": pl.String,  # separated by commas
        "lost_h": pl.Float64,  # in the facts' unit, as logs show it
        "assumed_lost_h": pl.Float64,  # the same for a job without logs
        "cost": pl.Float64,  # of both
        "source_id": pl.String,  # its job's row
        "line": pl.UInt32,
    }
)
_OF_JOB = ("name", "cluster", "job_id", "team", "user", "node_list", "accelerators")
_OF_SUMMARY = {
    **dict.fromkeys(("id", "job_id", "category", "cause", "signature", "node", "error"), pl.String),
    **dict.fromkeys(("launch", "last_work", "time", "accelerator_hours"), pl.Float64),
    "accelerators": pl.Int32,
}
_OF_RUN = dict.fromkeys(("run_id", "name", "cluster", "blame", "suspects"), pl.String)


def interruptions(facts: Facts) -> pl.DataFrame:
    """Returns `INTERRUPTIONS`, `packed` and in order of time.

    They are those of the facts, and the incidents that no sum holds, such as those without a date.
    """
    incidents = _incidents(facts)
    rows = pl.concat(
        [_counted(facts, incidents), _others(facts, incidents)], how="diagonal_relaxed"
    )
    rows = emptied_into(rows, pl.Series.rechunk)
    rows = rows.with_columns(problem=_problems(rows, facts))[INTERRUPTIONS.names()]
    order = rows.select(pl.arg_sort_by("time", "id", nulls_last=True)).to_series()
    return emptied_into(rows, lambda own: packed(own.cast(INTERRUPTIONS[own.name])).gather(order))


def packed(column: pl.Series) -> pl.Series:
    """Turns any text but an id into categories, which take a quarter of the memory."""
    is_repetitive = column.dtype == pl.String and column.name not in ("id", "event_id", "job_id")
    return column.cast(pl.Categorical(pl.Categories.random())) if is_repetitive else column


def _incidents(facts: Facts) -> pl.DataFrame:
    """Returns the incidents of the runs that have logs. It loads no run's details."""
    fields, rows = attrgetter(*_OF_SUMMARY), []
    for run in facts.analysis.runs:
        for found in run.verdicts.incidents if run.from_logs else ():
            own = (run.id, run.name, run.cluster, blame_of(found), ",".join(found.suspects) or None)
            rows.append((*own, *fields(found), bool(run.outline.exports)))
    return pl.DataFrame(rows, _OF_RUN | _OF_SUMMARY | {"exported": pl.Boolean}, orient="row")


def _counted(facts: Facts, incidents: pl.DataFrame) -> pl.DataFrame:
    endings = facts.interruptions
    jobs = as_text(facts.jobs.select(*_OF_JOB, "source_id", "line", "start")[endings["job"]])
    logged = incidents.select(
        *("launch", "last_work", "suspects", "signature", "error"),
        incident_id="id",
        run_name="name",
    ).unique("incident_id", keep="first")
    lost = replace(facts, held=facts.held.drop_nulls("lost_from"))
    assumed = pl.when(account=UNLOGGED).then("lost_h")
    losses = Overview(lost).losses.select(
        "interruption", "lost_h", assumed_lost_h=assumed, cost="lost_cost"
    )
    hours = losses.group_by("interruption").sum()
    added = (  # Joining the whole rows would copy each of their columns.
        endings.select("incident_id", "interruption")
        .join(logged, "incident_id", "left", maintain_order="left")
        .join(hours, "interruption", "left", maintain_order="left")
    )
    has_log, is_costed = pl.col("run_id").is_not_null(), pl.col("is_costed")
    start = pl.col("start").cast(pl.Int64)
    # Only a job whose logs were pruned can have several.
    further = pl.when(~pl.col("job").is_first_distinct()).then(pl.col("time").cast(pl.Int64))
    of_row = pl.concat_str(
        pl.lit("j"), "cluster", "job_id", start, further, separator="-", ignore_nulls=True
    )
    is_alone = (pl.col("blame") == "infrastructure") & ~pl.col("node_list").str.contains(r"[\[,]")
    only_server = pl.when(is_alone, ~has_log).then(hosts.canonical_column(pl.col("node_list")))
    return endings.hstack([*jobs, *added.drop("incident_id", "interruption")]).with_columns(
        pl.col("blame", "source_id").cast(pl.String),
        id=pl.coalesce("incident_id", of_row),
        name=pl.coalesce("run_name", "name"),
        launch=pl.coalesce("launch", "start"),
        last_work=pl.coalesce("last_work", "time"),
        node=pl.coalesce("node", only_server),
        lost_h=pl.when(is_costed, has_log).then(pl.col("lost_h").fill_null(0)),
        assumed_lost_h=pl.when(is_costed, ~has_log).then(pl.col("assumed_lost_h").fill_null(0)),
        cost=pl.when(is_costed, facts.unit == "accelerator").then(pl.col("cost").fill_null(0)),
    )


def _others(facts: Facts, incidents: pl.DataFrame) -> pl.DataFrame:
    """Returns the incidents that the facts lack, unless one of their job rows may stand for one."""
    is_counted = pl.col("id").is_in(facts.interruptions["incident_id"].drop_nulls().implode())
    may_be_job = pl.col("time").is_not_null() & (facts.left_out["ambiguous_attempts"] > 0)
    lost_h = pl.when(facts.unit == "accelerator").then("accelerator_hours")
    price = DEFAULT_PRICE if facts.settings.price is None else facts.settings.price
    others = incidents.filter(~is_counted, ~may_be_job, ~pl.col("exported"))
    return others.with_columns(lost_h=lost_h, cost=lost_h * price)


def _problems(rows: pl.DataFrame, facts: Facts) -> pl.Series:
    """Names each row's problem. A signature that matches many different errors does not."""
    catalogue = signatures.catalogue()
    catch_alls = [key for key, entry in catalogue.items() if "catch-all" in entry.traits]
    vague = rows.with_row_index().filter(pl.col("signature").is_in(catch_alls)).drop_nulls("error")
    lists = vague["node_list"].drop_nulls().unique()
    servers = {name for text in lists for name in hosts.canonical_names(text)}
    servers.update(facts.analysis.servers["node"].drop_nulls())
    masked = cache(lambda line: template(line, servers))
    named = pl.Series([masked(line) for line in vague["error"]], dtype=pl.String)
    return rows["cause"].clone().scatter(vague["index"], named)
