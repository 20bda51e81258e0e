"""All runs of a workspace at a glance: a sentence, a table and a picture."""

from collections.abc import Sequence

import plotly.graph_objects as go
import polars as pl

from trainledger.books import ACCOUNTS, DEFAULT_PRICE, Run
from trainledger.units import counted, duration, money, percent
from trainledger.views import theme
from trainledger.workspace import Workspace

DRAWN = 12
_LONGEST_LABEL = 40
_LATEST_FIRST = """
SELECT *, unknown_s > 0.01 * wall_s AS gaps
FROM runs
ORDER BY end_time DESC NULLS LAST, run_id
"""


def listing(workspace: Workspace) -> pl.DataFrame:
    """The `runs` table, latest first, with `gaps` where over 1% of a run's wall is unknown."""
    from trainledger.workspace import database

    return database.select(workspace, ["runs"], _LATEST_FIRST)


def headline(runs: pl.DataFrame, price: float) -> str:
    """Adds up the real runs; the synthetic ones only where there is no other."""
    real = runs.filter(~pl.col("synthetic"))
    summed = real if real.height else runs
    subject = counted(summed.height, "run" if real.height else "synthetic run")
    aside = "" if summed.height == runs.height else " Synthetic runs are not counted."
    sized = summed.drop_nulls("lost_accelerator_hours")
    if sized.is_empty():
        reason = "has no clock" if summed["wall_s"].count() == 0 else "gives no accelerator count"
        known = summed.height == 1 and summed["goodput"][0] is not None
        goodput = f", with {percent(summed['goodput'][0])} goodput" if known else ""
        return f"{subject}{goodput}. The cost is unknown: what was imported {reason}.{aside}"
    lost, hours = (float(sized[f"{name}accelerator_hours"].sum()) for name in ("lost_", ""))
    if unsized := summed.height - sized.height:
        aside = f" The cost of {counted(unsized, 'other run')} is unknown.{aside}"
        subject = counted(sized.height, "run" if real.height else "synthetic run")
    assumed = "an assumed " if price == DEFAULT_PRICE else ""
    least = "at least " if (sized["gaps"] | ~sized["from_logs"]).any() else ""
    return (
        f"{subject} lost {least}{_hours(lost)} of {_hours(hours)} accelerator-hours: "
        f"{money(lost * price)} at {assumed}${price:,.2f} an hour.{aside}"
    )


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.1f}"


def table(runs: pl.DataFrame, price: float) -> pl.DataFrame:
    """The columns that the page shows. Numbers stay numbers, so that they sort."""
    notes = pl.concat_list(
        pl.when(~pl.col("from_logs")).then(pl.lit("goodput at most")),
        pl.when("inferred").then(pl.lit("log format guessed")),
        pl.when("gaps").then(pl.lit("gaps in logs")),
        pl.when(pl.col("wall_s").is_null()).then(pl.lit("no clock")),
        pl.when("completed").then(pl.lit("completed")),
    )
    clustered = runs["cluster"].n_unique() > 1
    return runs.select(
        pl.col("name").alias("Run"),
        pl.col("start_time").alias("Start (UTC)"),
        (pl.col("wall_s") / 3600).alias("Hours"),
        pl.col("accelerators").alias("Size"),
        (100 * pl.col("ett")).alias("ETT"),
        (100 * pl.col("goodput")).alias("Goodput"),
        pl.col("failures").alias("Failures"),
        (pl.col("lost_accelerator_hours") * price).alias("Lost"),
        notes.list.drop_nulls().list.join(", ").alias("Notes"),
        *([pl.col("cluster").fill_null("").alias("Cluster")] if clustered else []),
    )


def shares(runs: Sequence[Run]) -> go.Figure:
    """Each run's wall by account, the first on top."""
    totals = [run.totals() for run in runs]
    names = [theme.literal(_shortened(run.name)) for run in runs]
    figure = theme.figure(
        height=120 + 34 * len(runs),
        barmode="stack",
        xaxis={"tickformat": ".0%", "range": [0, 1.01], "title": "Share of wall time"},
        yaxis={
            "autorange": "reversed",
            "tickvals": list(range(len(runs))),
            "ticktext": names,
            "zeroline": False,
            "showgrid": False,
        },
    )
    for account in ACCOUNTS:
        seconds = [one.seconds[account] for one in totals]
        parts = [part / (one.wall_s or 1) for part, one in zip(seconds, totals, strict=True)]
        if any(seconds):
            figure.add_bar(
                x=parts,
                y=list(range(len(runs))),
                orientation="h",
                name=theme.label(account),
                marker_color=theme.ACCOUNT_COLOURS[account],
                showlegend=True,
                customdata=[duration(part) for part in seconds],
                hovertemplate="%{x:.1%} of wall time, %{customdata}",
            )
    return figure


def _shortened(name: str) -> str:
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"
