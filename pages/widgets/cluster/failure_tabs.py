"""The sections of the Failure models page."""

from datetime import UTC, datetime

import streamlit as st

from pages.widgets.cluster.fleet import FleetScope
from pages.widgets.common.tables import table
from pages.widgets.common.text import badge, chart, plain
from trainledger.errors import InputError
from trainledger.models import changes, groups, rates
from trainledger.models.failures import FailureFit
from trainledger.models.lifetimes import Lifetimes, goodness_of_fit, verdict
from trainledger.models.restarts import RestartFit, fit_repairs, fit_requeues, fit_restarts
from trainledger.units import DAY, UNKNOWN, counted, duration, parse_time
from trainledger.views.cluster import failures as views
from trainledger.views.common import theme
from trainledger.views.common.estimates import moment, number, ranged, rate_figure

_LISTED = 8


def _restarts(scope: FleetScope) -> RestartFit:
    runs = scope.analysis().runs
    return scope.remember("restarts", lambda: fit_restarts(runs))


def key_figures(scope: FleetScope, fit: FailureFit) -> None:
    """Shows the MTBF, failure rate, Weibull shape and median restart."""
    columns = [column.container(gap=None) for column in st.columns(4, border=True)]
    figures = (
        ("Mean time between failures", fit.mtbf_s, duration, "MTBF. Only running time counts."),
        (
            "Per 1,000 node-days",
            fit.rate,
            number,
            "Failures of 1,000 servers running for a day. From trainers' logs this counts the "
            "jobs' own failures too, while Overview counts only infrastructure's.",
        ),
        ("Weibull shape", fit.shape, number, "1: at random. Below 1: bursts. Above 1: wear."),
    )
    for column, (label, estimate, format_value, meaning) in zip(columns, figures, strict=False):
        column.metric(label, format_value(estimate.value) if estimate else UNKNOWN, help=meaning)
        if estimate:
            column.caption(f"95%: {format_value(estimate.low)} to {format_value(estimate.high)}")
    if fit.record.lacks_fleet_size:
        columns[1].caption("Type **Servers in the fleet** at the top of the page.")
    total = _restarts(scope).total
    meaning = "From the last work until steps run at normal speed again. Needs trainer logs."
    columns[3].metric("Median restart", duration(total.median_s if total else None), help=meaning)
    if total:
        columns[3].caption(f"From {counted(total.count, 'restart')} in runs")


def _distribution_table(scope: FleetScope, key: object, lifetimes: Lifetimes) -> None:
    if lifetimes.declined:
        st.info(plain(lifetimes.declined))
        return
    p_values = scope.remember(("test", key), lambda: goodness_of_fit(lifetimes))
    st.write(plain(verdict(p_values)))
    table(views.DISTRIBUTION_HEADER, views.distribution_rows(lifetimes, p_values))
    st.caption(
        "Fitted by maximum likelihood. A duration that was cut short counts as lasting at least "
        "that long (right-censoring). AIC ranks the distributions, and under 2 apart is a tie. The "
        "test of fit draws samples from each distribution and asks how often they stray as far "
        "from it as yours does. An interval holds only if its distribution does."
    )


def time_between_failures(scope: FleetScope, key: object, fit: FailureFit) -> None:
    """Shows the survival curve, the hazard and the table of fitted distributions."""
    lifetimes = fit.lifetimes
    if lifetimes.sample.events and not fit.record.coarse:
        left, right = (st.container(), None) if lifetimes.declined else st.columns([3, 2])
        with left:
            chart(views.survival_figure(lifetimes, "of running", "Still without a failure"))
            st.caption("The Kaplan-Meier curve with its 95% band, and each fitted distribution.")
        if right:
            with right:
                chart(views.hazard_figure(lifetimes))
                st.caption("Hazard: the failure rate of a job that has lasted this long.")
    _distribution_table(scope, key, lifetimes)


def causes_and_size(scope: FleetScope, key: object, fit: FailureFit) -> None:
    """Shows failure rates by cause and by job size, and the MTBF projected to larger jobs."""
    if not fit.nodes or not fit.events:
        lacking = "a failure" if fit.nodes else "the job's size, which a scheduler export gives"
        if fit.record.lacks_fleet_size:
            lacking = "the fleet's size. Type **Servers in the fleet** at the top of the page"
        st.info(f"Rates per server are unknown: they need {lacking}.")
        return
    marks = [(known.name, known.per_1000_node_days) for known in rates.published()]
    detail = st.toggle("Split categories into causes", key="causes", bind="query-params")
    column = "cause" if detail else "category"
    causes = scope.remember((column, key), lambda: rates.by_cause(fit, column))
    labels = [f"{name} ({count:,})" for name, count in causes.select("name", "failures").rows()]
    chart(rate_figure(labels, causes, marks))
    st.caption(
        f"Meta's rates are for whole clusters, not one cause. Quoted second-hand from "
        f"{plain(rates.published()[0].source)}."
    )
    st.subheader("Job size")
    st.write(plain(rates.size_verdict(rates.size_exponent(fit))))
    if (sizes := rates.by_size(fit)).height > 1:
        labels = [
            f"{f'{low:,} to ' if high > low else ''}{counted(high, 'server')} ({count:,})"
            for low, high, count in sizes.select("smallest", "largest", "failures").rows()
        ]
        chart(rate_figure(labels, sizes, marks))
    projections = rates.project(fit)
    left, right = st.columns([3, 2])
    with left:
        chart(views.projection_figure(projections))
    with right:
        rows = [
            (f"{projection.accelerators:,}", ranged(projection.mtbf_s, duration))
            for projection in projections
        ]
        table(("Accelerators", "Projected MTBF (95%)"), rows)
    st.caption(
        f"{badge('assumed')} Scaled from {rates.accelerators_of(fit):,} accelerators"
        f"{'' if fit.accelerators else ', at 8 a server'}, as if every failure grew with size. "
        "Intervals hold the sampling error alone. The Plan pages let only server faults grow, "
        "which is the dashed line."
    )


def _test_change_date(fit: FailureFit) -> None:
    """Compares the failure rate before and after a day that the user chooses."""
    record, label = fit.record, "Did it change on this day?"
    start, end = float(record.clock_times[0]), float(record.clock_times[-1])
    if record.dated:
        first, last = (datetime.fromtimestamp(time, UTC).date() for time in (start, end))
        day = st.date_input(label, None, first, last, key="day", bind="query-params", width=240)
        time = parse_time(day.isoformat()) if day else None
    else:
        days = st.number_input(label, 0.0, value=None, key="days", bind="query-params", width=240)
        time = None if days is None else days * DAY
    if time is None:
        return
    try:
        before, after, ratio = changes.compare_at(record, time)
    except InputError as error:
        st.info(plain(error))
        return
    st.write(
        f"**{'No clear change' if ratio.covers(1.0) else 'Yes'}.** The rate was "
        f"{ranged(before.rate)} before and {ranged(after.rate)} after: {ranged(ratio)} times as "
        "high. This holds for a day chosen for a reason, such as a roll-out, not from the chart."
    )


def _correlated_faults(scope: FleetScope) -> None:
    """Shows whether servers of one rack or batch fail together."""
    st.subheader("Racks and batches")
    fleet = scope.fleet()
    if not fleet or not (names := groups.groupings(fleet)):
        st.write(
            "To see whether faults strike a rack or a batch together, add an inventory: a table "
            "with the columns `node`, `rack` and `batch`."
        )
        return
    tests = scope.remember("together", lambda: [groups.together(fleet, name) for name in names])
    for name, test in zip(names, tests, strict=True):
        st.write(
            f"**{theme.label(name)}: {'servers fail together' if test.real else 'no sign'}.** "
            f"{counted(test.seen, 'fault')} followed another in the same {name} within ten "
            f"minutes, where chance gives {test.by_chance:.1f} (p = {test.p_value:.3f})."
        )
        if test.real:
            strikes = test.strikes.head(_LISTED).select("group", "time", "servers").rows()
            rows = [(group, moment(time, fleet.dated), count) for group, time, count in strikes]
            table((theme.label(name), "When", "Servers"), rows)


def over_time(scope: FleetScope, key: object, fit: FailureFit) -> None:
    """Shows change points, bursts and correlated faults."""
    record = fit.record
    found = scope.remember(("changes", key), lambda: changes.change_points(record))
    for change in found:
        st.write(plain(views.change_sentence(change, record.dated)))
    if found:
        st.caption(f"Rates are failures per {'1,000 node-days' if fit.nodes else 'day'}.")
    if fit.events < changes.MIN_FAILURES:
        st.write(f"Finding a change needs {changes.MIN_FAILURES} failures, not {fit.events}.")
    elif not found:
        st.write("No lasting change in the rate stands out from the noise.")
    if len(periods := changes.over_time(record)) > 1:
        chart(views.over_time_figure(fit, periods, found))
    _test_change_date(fit)
    st.subheader("Bursts")
    bursts = scope.remember(("bursts", key), lambda: changes.bursts(record, found))
    st.write(
        f"{counted(bursts.height, 'burst')}, too tight for chance, held "
        f"{bursts['failures'].sum():,} of {record.failures.height:,} failures."
        if bursts.height
        else "No failures came closer together than chance explains."
    )
    table(
        ("From", "Lasted", "Failures", "Expected"),
        (
            (moment(start, record.dated), duration(end - start), count, number(expected))
            for start, end, count, expected in bursts.head(_LISTED).rows()
        ),
    )
    _correlated_faults(scope)


def restarts(scope: FleetScope) -> None:
    """Shows the durations of restarts, their phases, requeues and repairs."""
    found, analysis = _restarts(scope), scope.analysis()
    repairs = scope.remember("repairs", lambda: fit_repairs(analysis.faults))
    requeues = (
        None if found.total else scope.remember("requeues", lambda: fit_requeues(analysis.jobs))
    )
    every = {"restart": found.total, **found.phases, "requeue": requeues, "repair": repairs}
    table(views.DURATION_HEADER, views.duration_rows(every))
    for sentence in views.restart_sentences(found):
        st.write(plain(sentence))
    if found.total:
        st.caption(
            "A restart is the sum of its phases: detect (last work until the attempt ends), wait "
            "(until the next launch), initialise, restore (the checkpoint) and warm-up. Planned "
            "stops are included, and a crash loop is one restart. P50 is the median, with its "
            "95% interval; one in ten exceeds P90."
        )
    else:
        st.info("Restart times are unknown: they need trainer logs of a run that resumed.")
    if repairs is None:
        st.info("Repair times are unknown: they need a table of faults with an end for each.")
    drawn = {theme.label(k): v for k, v in every.items() if v and v.lifetimes.sample.events > 2}
    if drawn:
        name = st.selectbox(
            "Distribution of", drawn, key="duration", bind="query-params", width=240
        )
        chart(views.survival_figure(drawn[name].lifetimes, "taken", "Share that takes longer"))
        _distribution_table(scope, name, drawn[name].lifetimes)
