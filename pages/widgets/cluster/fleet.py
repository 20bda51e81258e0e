"""What the Fleet pages share: the choice of data, and results remembered for that choice."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from pages.widgets.common import context
from pages.widgets.common.outdated import dropped_on_change
from trainledger.books import Analysis
from trainledger.models.fleet import MAX_FLEET_SIZE, Fleet, clusters, fleet_history
from trainledger.models.karma import Karma, score_servers
from trainledger.pipeline import narrow

T = TypeVar("T")
ROWS_SENT = 1000


@dataclass(frozen=True)
class FleetScope:
    """The data that a Fleet page is about, as chosen in its header."""

    version: str
    cluster: str | None
    run: str | None
    fleet_size: int | None

    def remember(self, key: object, compute: Callable[[], T]) -> T:
        """Caches `compute()` for this scope and key. Every viewer shares the result."""
        return cast(T, _remembered(repr((self, key)), compute))

    def analysis(self) -> Analysis:
        """Returns the analysis, narrowed to the chosen cluster and run."""
        everything = context.analysis()
        return self.remember(
            "analysis", lambda: narrow(everything, run=self.run, cluster=self.cluster)
        )

    def fleet(self) -> Fleet | None:
        """Returns the servers' history, or None if no file gives one."""
        found = self.analysis()
        return self.remember("fleet", lambda: fleet_history(found, self.fleet_size))

    def karma(self, fleet: Fleet) -> Karma:
        """Returns the servers' scores, and what to do with each."""
        whole = context.analysis() if self.run else self.analysis()
        return self.remember("karma", lambda: score_servers(fleet, whole, of_run=bool(self.run)))


@dropped_on_change
@st.cache_resource(max_entries=40, show_spinner="Fitting…")
def _remembered(key: str, _compute: Callable[[], Any]) -> Any:
    return _compute()


def fleet_size_field(bar: DeltaGenerator) -> int | None:
    """Draws the number of servers, kept in `?fleet_size=`."""
    return bar.number_input(
        "Servers in the fleet",
        min_value=1,
        max_value=MAX_FLEET_SIZE,
        value=None,
        placeholder="Not given",
        key="fleet_size",
        width=160,
        help="Fault records name only servers that failed. Count the others too.",
        bind="query-params",
        persist_state="session",
    )


def choose_scope(bar: DeltaGenerator) -> FleetScope:
    """Draws the cluster, run and fleet size, which hold from page to page."""
    version, found = context.version(), context.analysis()
    kept: dict[str, Any] = {"bind": "query-params", "persist_state": "session"}
    cluster = run = size = None
    if len(names := _remembered(f"{version} clusters", lambda: clusters(found))) > 1:
        cluster = bar.selectbox(
            "Cluster", names, None, key="cluster", placeholder="All files", width=170, **kept
        )
    runs = {
        f"{run.name} ({run.id})": run.id
        for run in reversed(found.runs)
        if cluster in (None, run.cluster)
    }
    if len(runs) > 1:
        label = bar.selectbox(
            "Runs", runs, None, key="only", placeholder="All runs", width=300, **kept
        )
        run = runs[label] if label else None
    if found.faults.height:
        size = fleet_size_field(bar)
    scope = FleetScope(version, cluster, run, size)
    if any(run.synthetic for run in scope.analysis().runs):
        st.caption(":violet-badge[synthetic] These figures are of synthetic data.")
    elif any(notice.code == "synthetic_left_out" for notice in scope.analysis().notices):
        st.caption("Synthetic data is left out.")
    return scope


def show_tabs(sections: dict[str, Callable[[], None]]) -> None:
    """Draws tabs and computes only the open one, which is kept in `?tab=`."""
    tabs = st.tabs(list(sections), key="tab", on_change="rerun", bind="query-params")
    for tab, show in zip(tabs, sections.values(), strict=True):
        if tab.open:
            with tab:
                show()
