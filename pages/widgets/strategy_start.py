"""Where a simulated scenario starts: a run, a preset, a file, or jobs and faults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import streamlit as st

from pages.widgets import context
from pages.widgets.naming import name_run
from pages.widgets.text import Basis, badge
from trainledger import config
from trainledger.books import Run
from trainledger.errors import InputError
from trainledger.models.exposure import FailureRecord
from trainledger.pipeline import narrow
from trainledger.units import duration
from trainledger.whatif.strategies import Fitted, Scenario, fit_scenario, history, presets
from trainledger.whatif.strategies.fitting import fit_files

FITTED, REPLAY, PRESET, FILE = "This run, fitted", "This run, replayed", "Preset", "Scenario file"
RECORDS = "Your jobs and faults"


@dataclass(frozen=True, eq=False)
class Start:
    scenario: Scenario
    basis: Mapping[str, Basis] = field(default_factory=dict)
    notes: Sequence[str] = ()
    run: Run | None = None
    since: float | None = None
    """Where a replay begins."""
    example: str = ""
    """Opens the answer where it is not about the user's own data."""
    hedge: str = ""
    sized: bool = True
    """If not, the scenario's size is a placeholder, and nothing can be priced."""
    record: FailureRecord | None = None

    @property
    def label(self) -> str:
        """For the run's own books, beside the simulated ones."""
        label = "As measured" if self.run and self.run.from_logs else "From the jobs"
        part = self.run and self.since and self.since > (self.run.start or 0)
        return f"{label}, last {duration(self.scenario.horizon_s)}" if part else label


@st.cache_resource(max_entries=8, show_spinner=False)
def fit_of(version: str, run_id: str, size: int | None = None) -> Fitted:
    return fit_scenario(context.analysis().run(run_id), size=size)


@st.cache_resource(max_entries=2, show_spinner="Fitting…")
def _fit_of_records(version: str) -> Fitted | None:
    try:
        return fit_files(narrow(context.analysis()))
    except InputError:
        return None


@st.cache_resource(max_entries=8, show_spinner=False)
def _replayed(version: str, run_id: str, size: int | None) -> tuple[Scenario, float]:
    return history.replay(context.analysis().run(run_id), sized_fit(run_id, size).scenario)


def sized_fit(run_id: str, size: int | None) -> Fitted:
    """Without a size, the fit that every other page has cached."""
    return fit_of(context.version(), run_id, size) if size else fit_of(context.version(), run_id)


def missing_size(run: Run) -> int | None:
    """Where the logs do not give the run's size, draws a field for it."""
    if fit_of(context.version(), run.id).sized:
        return None
    return st.number_input(
        f"Accelerators that this run had {badge('assumed')}",
        1,
        100_000_000,
        None,
        placeholder="Not in the logs",
        key="had",
        bind="query-params",
        width=320,
    )


def start(run: Run | None) -> Start | None:
    """Draws the choice of starting point. There is none while a file is awaited."""
    records = None if run else _fit_of_records(context.version())
    own = [FITTED, REPLAY] if run and run.entries.height else [RECORDS] if records else []
    sources = [*own, PRESET, FILE]
    row = st.container(horizontal=True, vertical_alignment="center")
    source = row.segmented_control(
        "Start from",
        sources,
        default=sources[0],
        required=True,
        key="start",
        bind="query-params",
        label_visibility="collapsed",
    )
    if source == FILE:
        upload = st.file_uploader("A scenario, as for `trainledger simulate`", max_upload_size=1)
        return Start(config.loads(Scenario, upload.getvalue(), upload.name)) if upload else None
    if source == RECORDS and records:
        return Start(
            records.scenario,
            records.basis,
            records.notes,
            sized=records.sized,
            record=records.record,
        )
    if source == PRESET or run is None:
        names = sorted(presets.preset_names(), key=lambda name: name != "llama-3")
        name = row.selectbox(
            "Preset",
            names,
            key="preset",
            bind="query-params",
            label_visibility="collapsed",
            width=200,
        )
        notes = (presets.preset_note(name),)
        return Start(presets.preset(name), notes=notes, example=f"For the {name} preset: ")
    name_run(run)
    fitted = sized_fit(run.id, size := missing_size(run))
    if source == FITTED:
        return Start(
            fitted.scenario, fitted.basis, fitted.notes, run, sized=fitted.sized, hedge=fitted.hedge
        )
    scenario, since = _replayed(context.version(), run.id, size)
    return Start(scenario, fitted.basis, (), run, since, sized=fitted.sized)


def size_factor(begun: Start) -> int:
    """Draws the quick choice of size. Given failures belong to one size, so they offer none."""
    if begun.scenario.events is not None:
        return 1
    return st.segmented_control(
        "Size",
        (1, 2, 4, 16),
        default=1,
        required=True,
        format_func=lambda factor: f"{factor}× the size" if factor > 1 else "As it is",
        key="size",
        bind="query-params",
        label_visibility="collapsed",
    )
