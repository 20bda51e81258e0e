"""The sections of the Servers page."""

from functools import partial

import polars as pl
import streamlit as st

from pages.widgets.cluster import repairs
from pages.widgets.cluster.fleet import ROWS_SENT, FleetScope
from pages.widgets.common.downloads import download
from pages.widgets.common.evidence import show_lines
from pages.widgets.common.tables import table
from pages.widgets.common.text import badge, chart, plain, warnings
from trainledger.diagnosis.triage.quarantine import quarantined
from trainledger.models.groups import group_rates, groupings
from trainledger.models.karma import Karma, exports
from trainledger.models.karma.reasons import quarantine_reason
from trainledger.units import counted, duration
from trainledger.views.cluster import servers as views
from trainledger.views.common import theme
from trainledger.views.common.estimates import moment, rate_figure
from trainledger.views.common.tables import to_csv

_COLUMNS = ("node", "action", "karma", "chance", "faults", "flagged", "reasons")
_LISTED = 10
_SCROLL_PX = 480
_GROUPS_DRAWN = 20
_EXPORTS = {
    "slurm-exclude": ("Slurm exclude list", "txt", "For `sbatch --exclude=$(cat FILE)`."),
    "slurm-weights": ("Slurm node weights", "sh", "Low scorers are then handed out last."),
    "kubernetes-labels": ("Kubernetes labels", "sh", "For a big job's node affinity."),
}


def worst(karma: Karma) -> None:
    """Shows every server that the exports keep jobs off, then the next worst and their faults."""
    excluded, fleet = karma.excluded, karma.fleet
    if excluded.height:
        st.subheader(f"Keep out of jobs: {counted(excluded.height, 'server')}", anchor=False)
        with st.container(height=_SCROLL_PX if excluded.height > _LISTED else "content"):
            listed = excluded.select("node", "action", "reasons").head(ROWS_SENT)
            table(("Server", "Action", "Why"), listed.rows())
        with st.container(horizontal=True, vertical_alignment="center"):
            if host_list := exports.slurm_exclude(karma).strip():
                st.code(f"--exclude={host_list}", None, wrap_lines=True, width="stretch")
            repairs.mark_form(fleet.cluster, excluded["node"].to_list())
        cut = [f"The table shows the first {ROWS_SENT:,}."] * (excluded.height > ROWS_SENT)
        warnings([*exports.odd_names(karma), *cut])
    repairs.show_marks(fleet.cluster)
    if fleet.faults.height:
        chart(views.heat_map(karma, 15))
    has_record = (pl.col("action") == "watch") | (pl.col("faults") > 0) | (pl.col("karma") < 0.45)
    others = karma.urgent.slice(excluded.height).filter(has_record).head(_LISTED)
    if others.height:
        st.subheader("Next in line", anchor=False)
        table(views.HEADER, views.rows(others))
    with st.expander("How the actions are chosen"):
        st.caption(
            "**Drain**: a fatal fault, or repeated failures that point at it, and it has not been "
            "seen to work or marked repaired since; or more faults than chance explains in "
            f"{fleet.exposure_name} (at most 5% of such flags are expected to be false), and Karma "
            "under 0.4. **In repair**: the scheduler or a fault table has it out already. "
            "**Watch**: Karma under 0.25, or flagged but quiet or repaired lately."
        )
        st.caption(
            f"{badge('inferred')} Karma runs from 0 to 1: 0.5 is the fleet's average risk and 0.1 "
            f"is nine times that, as of {moment(fleet.end, fleet.dated)}. "
            f"{plain(views.calibration_sentence(karma.backtest))}"
        )
    if st.toggle(f"List the {min(karma.servers.height, ROWS_SENT):,} lowest scores", key="list"):
        numbers = {
            "karma": st.column_config.ProgressColumn(format="%.2f", min_value=0, max_value=1),
            "chance": st.column_config.NumberColumn("fault in 7 days", format="percent"),
        }
        st.dataframe(karma.servers.select(_COLUMNS).head(ROWS_SENT), column_config=numbers)


def quarantine_alone(scope: FleetScope) -> None:
    """Shows the servers to drain where there is too little history to score any."""
    held = quarantined(scope.analysis())
    if held:
        st.subheader(f"Keep out of jobs: {counted(len(held), 'server')}", anchor=False)
        table(("Server", "Why"), ((server.node, quarantine_reason(server)) for server in held))
        repairs.mark_form(scope.cluster, list(dict.fromkeys(server.node for server in held)))
    repairs.show_marks(scope.cluster)


def history(karma: Karma) -> None:
    """Shows one server's score, faults, repairs and telemetry."""
    fleet, names = karma.fleet, karma.servers["node"].head(ROWS_SENT).to_list()
    node = st.selectbox(
        "Server, worst first",
        names,
        key="server",
        bind="query-params",
        accept_new_options=True,
        width=480,
    )
    found = karma.servers.filter(pl.col("node") == (node or "").strip().lower())
    if found.is_empty():
        st.info("No file names that server.")
        return
    server = found.row(0, named=True)
    figures = {
        "Karma": f"{server['karma']:.2f}",
        views.CHANCE: views.format_chance(server["chance"]),
        "Faults": f"{server['faults']:,}",
        "Action": theme.label(server["action"]),
    }
    for column, (label, value) in zip(st.columns(4), figures.items(), strict=True):
        column.metric(label, value)
    facts = [f"{theme.label(name)} {server[name]}." for name in groupings(fleet) if server[name]]
    st.write(plain(" ".join([server["reasons"], *facts])))
    if server["server"] is None:  # Its fault has no date, so it has no history to draw.
        return
    chart(views.history_figure(fleet, server["server"]))
    for metric in (
        fleet.telemetry.filter(server=server["server"])["metric"].cast(str).unique().sort()
    ):
        chart(views.telemetry_figure(fleet, server["server"], metric), key=metric)
    faults = fleet.faults.filter(server=server["server"]).tail(_LISTED * 2).reverse()
    for number, fault in enumerate(faults.rows(named=True)):
        label = f"{moment(fault['time'], fleet.dated)}: {fault['cause'] or 'cause unknown'}"
        if fault["end"] is not None:
            back = f"back after {duration(fault['end'] - fault['time'])}"
            label += f" ({'still in repair' if fault['end'] > fleet.end else back})"
        with (box := st.expander(plain(label), key=f"fault-{number}", on_change="rerun")):
            if box.open and fault["source_id"] and fault["line"]:
                show_lines(fault["source_id"], fault["line"])
            elif box.open:
                st.caption("No stored line shows this fault. Its log may have been pruned.")
    if server["faults"] > faults.height:
        st.caption(f"The latest {faults.height} faults. The SQL page has them all.")


def by_group(scope: FleetScope, karma: Karma) -> None:
    """Shows fault rates by rack, batch and firmware."""
    if not (names := groupings(karma.fleet)):
        st.write("Rates by rack, batch and firmware need an inventory. Import a table like this:")
        st.code(
            "node,rack,batch,firmware,installed\ngpu[001-016],r01,2025-q3,96.00.74,2025-09-01", None
        )
    for name in names:
        rates = scope.remember(("rates", name), partial(group_rates, karma.fleet, name))
        flagged, shown = rates.filter("flagged")["group"], rates.head(_GROUPS_DRAWN)
        st.subheader(f"By {name}")
        st.write(
            f"Worse than chance explains: {plain(', '.join(flagged.head(_GROUPS_DRAWN)))}."
            if len(flagged)
            else f"No {name} stands out, allowing for chance, one bad server or one outage."
        )
        labels = [
            f"{group} ({counted(servers, 'server')}, {counted(faults, 'fault')})"
            for group, servers, faults in shown.select("group", "servers", "episodes").rows()
        ]
        chart(rate_figure(labels, shown), key=name)
        if rates.height > shown.height:
            st.caption(f"The worst {shown.height} of {rates.height:,}.")


def backtest(karma: Karma) -> None:
    """Shows how well the score predicted faults in earlier weeks."""
    st.write(plain(views.skill_beside_advice(karma)))
    if (tested := karma.backtest) is None:
        return
    st.write(plain(views.method_sentence(karma)))
    left, right = st.columns(2)
    with left:
        chart(views.backtest_figure(tested, karma.fleet.dated))
    with right:
        chart(views.calibration_figure(tested))
    table(views.LIFT_HEADER, views.lift_rows(tested))
    st.caption(
        "Each week, servers are ranked on earlier records alone. Lift is the worst tenth's share "
        "of that week's faults, over a tenth. The last column leaves out servers already in "
        "repair and counts each server once a week, which is what a scheduler can gain."
    )
    st.subheader("If a big job had been given the best-scoring servers")
    result = st.container()
    share = st.slider("Its share of the fleet (%)", 5, 95, 50, 5, key="share", bind="query-params")
    if replay := tested.replay(share / 100):
        result.write(plain(views.replay_sentence(replay)))
        st.caption(
            f"{badge('assumed')} Servers are chosen afresh each week, and fail as they did "
            "whatever they run. The faults that the big job is spared strike small jobs instead."
        )


def export(karma: Karma) -> None:
    """Offers the scores as Slurm and Kubernetes settings, and as CSV."""
    warnings(exports.cautions(karma))
    for form, (title, suffix, use) in _EXPORTS.items():
        text = exports.EXPORTS[form](karma)
        st.subheader(title)
        if not text.strip():
            st.write("Empty: no server is to be kept out.")
            continue
        st.caption(f"{use} Also `trainledger fleet --export {form}`.")
        lines = [line[:400] + "…" * (len(line) > 400) for line in text.splitlines()]
        st.code("\n".join(lines[:6] + ["…"] * (len(lines) > 6)), None)
        download("Download", partial(str, text), f"{form}.{suffix}", key=form)
    scores = karma.servers.select(_COLUMNS)
    download("Every score as CSV", partial(to_csv, scores), "karma.csv")
