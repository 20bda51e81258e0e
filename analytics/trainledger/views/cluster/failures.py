"""Failure, restart and ageing models as sentences, rows and figures."""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from trainledger.models import rates
from trainledger.models.ageing import Ageing
from trainledger.models.changes import Period, RateChange
from trainledger.models.distributions import DISTRIBUTIONS, TITLES
from trainledger.models.failures import FailureFit
from trainledger.models.intervals import ALPHA
from trainledger.models.lifetimes import Lifetimes, kaplan_meier, observed_hazard
from trainledger.models.restarts import Durations, RestartFit
from trainledger.units import DAY, HOUR, UNKNOWN, counted, duration, percent
from trainledger.views.common import theme
from trainledger.views.common.estimates import (
    RATE,
    clock,
    clock_title,
    error_bars,
    moment,
    number,
    ranged,
    time_unit,
    whole_percent,
)

DISTRIBUTION_HEADER = (
    "Distribution",
    "Shape (95%)",
    "Scale (95%)",
    "AIC above best",
    "Test of fit",
)
DURATION_HEADER = ("What", "Seen", "P50", "P90", "Mean", "Slowest tenth's share", "Best by AIC")
_COLOURS = dict(zip(DISTRIBUTIONS, theme.SERIES[1:], strict=False))
_DASHES = dict(zip(DISTRIBUTIONS, ("dot", "solid", "dash", "dashdot"), strict=True))
_POINTS = 400


def headline(fit: FailureFit) -> str:
    """States the MTBF with its 95% interval, or a lower bound if nothing failed."""
    record = fit.record
    job = f"A job on {counted(fit.nodes, 'server')}" if fit.nodes else "The job"
    if fit.mtbf_s is None:
        return (
            f"No failure{' of a server' if record.exposure == 'jobs' else ''} in "
            f"{duration(record.running_s)} of running, so the mean time between failures is "
            f"unknown: at least {duration(fit.mtbf_at_least_s)}, with 95% confidence."
        )
    every = f"every {duration(fit.mtbf_s.value)}"
    if record.lacks_fleet_size:
        what = f"The fleet has a fault {every}"
    elif record.exposure == "jobs":
        what = f"{job} is stopped by a server's fault {every} of running"
    else:
        what = f"{job} fails {every} of running"
    sentence = (
        f"{what} on average (95% interval {duration(fit.mtbf_s.low)} to "
        f"{duration(fit.mtbf_s.high)}, from {counted(fit.events, 'failure')})."
    )
    if fit.clustered and fit.shape:
        bursty = fit.shape.value < 1
        sentence += " Failures come in bursts." if bursty else " Risk grows as an attempt ages."
    return sentence


def distribution_rows(
    lifetimes: Lifetimes, p_values: Mapping[str, float | None]
) -> list[tuple[str, ...]]:
    """Returns a row under `DISTRIBUTION_HEADER` for each fitted distribution."""
    best = min((distribution.aic for distribution in lifetimes.fits.values()), default=0.0)
    rows: list[tuple[str, ...]] = []
    for name, distribution in lifetimes.fits.items():
        p = p_values.get(name)
        test = (
            "not tested" if p is None else f"{'passes' if p > ALPHA else 'rejected'}, p = {p:.2f}"
        )
        shape = "" if name == "exponential" else ranged(distribution.shape_estimate)
        scale = ranged(distribution.scale_estimate, duration)
        rows.append((TITLES[name], shape, scale, f"{distribution.aic - best:,.1f}", test))
    return rows


def duration_rows(named: Mapping[str, Durations | None]) -> list[tuple[str, ...]]:
    """Returns a row under `DURATION_HEADER` for each kind of duration that was observed."""
    rows: list[tuple[str, ...]] = []
    for name, durations in named.items():
        if durations is not None:
            unfinished, best = (
                durations.count - int(durations.ended.sum()),
                durations.lifetimes.best,
            )
            median, spread = duration(durations.median_s), durations.quantile_interval(0.5)
            if spread and duration(spread[0]) != duration(spread[1]):
                median += f" ({duration(spread[0])} to {duration(spread[1])})"
            rows.append(
                (
                    theme.label(name),
                    f"{durations.count:,}"
                    + (f" ({unfinished:,} unfinished)" if unfinished else ""),
                    median,
                    duration(durations.p90_s) if durations.count >= 10 else "too few",
                    ("at least " if unfinished else "") + duration(durations.mean_s),
                    percent(durations.tail_share) if durations.count >= 10 else "too few",
                    TITLES[best] if best else UNKNOWN,
                )
            )
    return rows


def restart_sentences(restarts: RestartFit) -> list[str]:
    """Says how often a relaunch fails again, and how restart time grows with job size."""
    sentences = []
    if restarts.failure_chance:
        chance = ranged(restarts.failure_chance, whole_percent)
        seen = counted(restarts.relaunches, "relaunch", "relaunches")
        sentences.append(f"Of {seen}, {chance} failed again before their first step.")
    if restarts.per_doubling_s:
        added = ranged(restarts.per_doubling_s, duration)
        sentences.append(f"Each doubling of the job adds {added} to a restart.")
    elif restarts.total:
        sentences.append("Growth with job size is unknown: that needs restarts at several sizes.")
    return sentences


def change_sentence(change: RateChange, dated: bool) -> str:
    """Says when the failure rate changed, and by how much."""
    before, after = change.before.rate.value, change.after.rate.value
    return (
        f"The rate {'rose' if after > before else 'fell'} from {number(before)} to {number(after)} "
        f"around {moment(change.time.value, dated)} (between {moment(change.time.low, dated)} and "
        f"{moment(change.time.high, dated)}; p = {change.p_value:.3f})."
    )


def _add_distributions(
    figure: go.Figure, lifetimes: Lifetimes, what: str, grid: np.ndarray, unit: float
) -> None:
    for name, distribution in lifetimes.fits.items():
        best = name == lifetimes.best
        figure.add_scatter(
            x=grid / unit,
            y=distribution.survival(grid)
            if what == "survival"
            else distribution.hazard(grid) * unit,
            name=TITLES[name] + (" (best)" if best else ""),
            mode="lines",
            line={"color": _COLOURS[name], "dash": _DASHES[name], "width": 2.5 if best else 1.5},
            showlegend=what == "survival",
        )


def survival_figure(lifetimes: Lifetimes, lasting: str, share: str) -> go.Figure:
    """Draws each fitted distribution over the Kaplan-Meier curve and its 95% band.

    `lasting` ends the title of the time axis ("Hours of running"), and `share` titles the other.
    """
    curve = kaplan_meier(lifetimes.sample)
    unit, unit_name = time_unit(float(np.median(curve.times)))
    kept = np.unique(np.linspace(0, len(curve.times) - 1, _POINTS).astype(int))
    top = curve.quantile(0.99) or float(np.exp(lifetimes.sample.logs.max()))
    times = np.r_[0, curve.times[kept], max(top, curve.times[-1])] / unit
    figure = theme.figure(360, margin=theme.AXES | {"t": 65})
    low, high = curve.band()
    low, high = (np.where(curve.survival > 0, edge, 0) for edge in (low, high))
    quiet = {"mode": "lines", "line": {"width": 0, "shape": "hv"}, "showlegend": False}
    for values, options in (
        (low, quiet),
        (high, quiet | {"fill": "tonexty", "fillcolor": "rgba(0,114,178,0.15)"}),
        (curve.survival, {"mode": "lines", "line": {"color": theme.BLUE, "shape": "hv"}}),
    ):
        figure.add_scatter(
            x=times, y=np.r_[1, values[kept], values[-1]], name="Observed", **options
        )
    _add_distributions(
        figure, lifetimes, "survival", top * 1.05 * np.linspace(0.01, 1, 150) ** 2, unit
    )
    figure.update_xaxes(title=f"{unit_name.capitalize()}s {lasting}", range=[0, top * 1.05 / unit])
    return figure.update_yaxes(title=share, tickformat=".0%", range=[0, 1.02])


def hazard_figure(lifetimes: Lifetimes) -> go.Figure:
    """Draws each fitted distribution's hazard over the observed one, on logarithmic axes."""
    bands = observed_hazard(lifetimes.sample)
    unit, unit_name = time_unit(float(np.median(kaplan_meier(lifetimes.sample).times)))
    middle = ((bands["start"] + bands["end"]) / 2).to_numpy()
    scaled = bands.select("hazard", "low", "high") * unit
    figure = theme.figure(360, margin=theme.AXES | {"t": 65})
    _add_distributions(
        figure, lifetimes, "hazard", np.geomspace(middle[0] / 2, middle[-1] * 2, 100), unit
    )
    figure.add_scatter(
        x=middle / unit,
        y=scaled["hazard"].to_numpy(),
        error_y=error_bars(scaled, "hazard"),
        mode="markers",
        marker={"color": theme.BLUE, "size": 8},
        name="Observed hazard",
        showlegend=True,
    )
    ticks = {"tickformat": "~g", "dtick": "D2" if middle[-1] < 50 * middle[0] else 1}
    figure.update_xaxes(title=f"{unit_name.capitalize()}s of running", type="log", **ticks)
    rates = scaled["hazard"].to_numpy()
    ticks["dtick"] = "D2" if rates.max() < 50 * rates.min() else 1
    return figure.update_yaxes(title=f"Failures per {unit_name}", type="log", **ticks)


def projection_figure(projections: Sequence[rates.Projection]) -> go.Figure:
    """Draws the projected MTBF against job size, beside published failure rates."""
    sizes = [projection.accelerators for projection in projections]
    value, low, high = (
        np.array([(p.mtbf_s.value, p.mtbf_s.low, p.mtbf_s.high) for p in projections]).T / HOUR
    )
    figure = theme.figure(340)
    figure.add_scatter(
        x=sizes,
        y=value,
        error_y={"array": high - value, "arrayminus": value - low},
        name="Yours, in proportion",
        line={"color": theme.BLUE},
    )
    if all(projection.servers_only_s for projection in projections):
        local = [(projection.servers_only_s or 0) / HOUR for projection in projections]
        line = {"color": theme.SKY, "dash": "dash"}
        figure.add_scatter(
            x=sizes, y=local, mode="lines", name="If only server faults grow", line=line
        )
    for known, colour in zip(rates.published(), theme.SERIES[1:], strict=False):
        hours = [known.mtbf_s(size) / HOUR for size in sizes]
        line = {"color": colour, "dash": "dot"}
        figure.add_scatter(x=sizes, y=hours, mode="lines", name=known.name, line=line)
    ticks = {"tickvals": sizes, "ticktext": [f"{size // 1024:,}K" for size in sizes]}
    figure.update_xaxes(title="Accelerators (K = 1,024)", type="log", **ticks)
    return figure.update_yaxes(title="MTBF in hours", type="log", dtick=1)


def over_time_figure(
    fit: FailureFit, periods: Sequence[Period], changes: Sequence[RateChange]
) -> go.Figure:
    """Draws the failure rate of each period, and the steady rate between change points."""
    dated, figure = fit.record.dated, theme.figure(340)
    value, low, high = np.array([(p.rate.value, p.rate.low, p.rate.high) for p in periods]).T
    figure.add_scatter(
        x=clock([(period.start + period.end) / 2 for period in periods], dated),
        y=value,
        error_y={"array": high - value, "arrayminus": value - low, "thickness": 1, "width": 2},
        mode="markers",
        name="Observed, with 95% intervals",
    )
    steady = [changes[0].before, *(change.after for change in changes)] if changes else []
    if steady:
        figure.add_scatter(
            x=clock([time for period in steady for time in (period.start, period.end)], dated),
            y=np.repeat([period.rate.value for period in steady], 2),
            mode="lines",
            name="Rate between changes",
        )
    figure.update_layout(showlegend=True).update_xaxes(title=clock_title(dated))
    return figure.update_yaxes(title=RATE if fit.nodes else "Failures per day", rangemode="tozero")


def ageing_figure(ageing: Ageing) -> go.Figure:
    """Draws the fault rate against a server's age, with 95% intervals."""
    bands, figure = ageing.bands, theme.figure(300)
    ages = [
        f"{start / DAY:g}–{end / DAY:g}" if np.isfinite(end) else f"over {start / DAY:g}"
        for start, end in bands.select("start", "end").iter_rows()
    ]
    figure.add_scatter(
        x=ages, y=bands["rate"].to_numpy(), error_y=error_bars(bands, "rate"), mode="lines+markers"
    )
    figure.update_xaxes(title=f"Days since {ageing.since}", type="category")
    scale = {"type": "log", "tickformat": "~g"} if (bands["rate"] > 0).all() else {}
    return figure.update_yaxes(title="Faults per 1,000 node-days", rangemode="tozero", **scale)


def ageing_sentence(ageing: Ageing) -> str:
    """Compares the fault rate of a server's first 30 days with its later rate."""
    if (ratio := ageing.early_ratio) is None:
        return f"Comparing ages needs faults both within and after 30 days of {ageing.since}."
    found = (
        f"in the 30 days after {ageing.since} a server fails {ranged(ratio)} times as often as "
        "later."
    )
    if ageing.infant_mortality:
        return ("Faults come back: " if ageing.since == "repair" else "Infant mortality: ") + found
    return f"No sign of extra early faults: {found}"
