"""Draws the controls of the one scenario that the Plan pages share."""

import re
from collections.abc import Mapping
from dataclasses import replace

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from pages.widgets.cluster.fleet import fleet_size_field
from pages.widgets.common import context
from pages.widgets.common.downloads import download
from pages.widgets.common.naming import name_run
from pages.widgets.common.outdated import dropped_on_change
from pages.widgets.common.text import answer, plain
from pages.widgets.plan import choices, scenario_fields
from trainledger.books import DEFAULT_PRICE, Run
from trainledger.errors import InputError
from trainledger.pipeline import narrow
from trainledger.units import parse_count, short_count
from trainledger.whatif import scenario as shared
from trainledger.whatif.strategies import Fitted, fit_scenario, presets
from trainledger.whatif.strategies.fitting import fit_files

FITTED, REPLAY, PRESET, FILE = "This run, fitted", "This run, replayed", "Preset", "Scenario file"
RECORDS = "Your jobs and faults"
OTHER_RUN, BATCH_RATIO = "token_value_from", "batch_ratio"
_OF_A_RUN = ("had", OTHER_RUN, BATCH_RATIO)
_OVER_A_START = (*_OF_A_RUN, "size", "parameters", "tokens", *scenario_fields.NAMES)
NAMES = ("start", "preset", *_OVER_A_START)
_FACTOR = re.compile(r"(\d+(?:\.\d+)?) ?[x×](?: the size)?", re.IGNORECASE)
_LABELS = {
    "had": "Accelerators it had",
    "size": "Accelerators",
    "parameters": "Parameters",
    "tokens": "Token budget",
    BATCH_RATIO: "Batch ratio",
}
_FILE = "_scenario_file"


def choose(bar: DeltaGenerator) -> Fitted:
    """Draws the run and the price in `bar`, then a row of controls, and returns their scenario.

    Ends the page, saying why, if they give none.
    """
    before = st.session_state.get("_scenario_run")
    run, price = context.select_run(required=False, place=bar), context.price(bar)
    chosen = choices.recall(NAMES)
    if run and before not in (None, run.id):
        choices.forget(_OF_A_RUN)
        chosen = choices.recall(NAMES)
    st.session_state["_scenario_run"] = run and run.id
    row = st.container(horizontal=True, vertical_alignment="bottom")
    start = None
    try:
        start = _start(bar, row, run, chosen)
        with row:
            _main_fields(start, chosen)
            scenario_fields.draw(start, chosen)
        fit = _changed(start, chosen, price)
    except InputError as error:
        st.error(plain(error))
        if start is not None:
            st.button("Undo my changes", on_click=choices.forget, args=[_OVER_A_START])
        st.stop()
    if fit.run:
        name_run(fit.run)
        fit = replace(fit, servers=context.analysis().servers)
    return fit


@st.cache_resource(max_entries=16, show_spinner=False)
def _fit_of_run(version: str, run_id: str, size: int | None, replay: bool) -> Fitted:
    run = context.analysis().run(run_id)
    return shared.replayed(run, size) if replay else fit_scenario(run, size=size)


@dropped_on_change
@st.cache_resource(max_entries=4, show_spinner="Fitting…")
def _fit_of_records(version: str, fleet_size: int | None) -> Fitted | None:
    try:
        return fit_files(narrow(context.analysis()), fleet_size=fleet_size)
    except InputError:
        return None


def _start(
    bar: DeltaGenerator, row: DeltaGenerator, run: Run | None, chosen: Mapping[str, str]
) -> Fitted:
    """Draws the choice of starting point, and returns its scenario."""
    timed = run is not None and run.entries.height > 0
    faults = (context.analysis().faults["origin"] != "incident").any()
    fleet_size, records = None, None
    if not timed or chosen.get("start") == RECORDS:
        fleet_size = fleet_size_field(bar) if faults else None
        records = _fit_of_records(context.version(), fleet_size)
    sources = [FITTED, REPLAY] * timed + [RECORDS] * bool(records or (timed and faults))
    sources += [PRESET, FILE]
    source = chosen["start"] if chosen.get("start") in sources else sources[0]
    row.selectbox(
        "Start from", sources, width=185, **choices.binding("start", source, _OVER_A_START)
    )
    if source == FILE:
        return _uploaded()
    if source == RECORDS and records:
        return records
    if source in (FITTED, REPLAY) and run:
        start = _fit_of_run(context.version(), run.id, None, source == REPLAY)
    else:
        names = sorted(presets.preset_names(), key=lambda name: name != "llama-3")
        name = chosen["preset"] if chosen.get("preset") in names else names[0]
        row.selectbox("Preset", names, width=165, **choices.binding("preset", name, _OVER_A_START))
        return shared.from_preset(name)
    if start.sized:
        return start
    with row:
        choices.text("had", "Accelerators it had", chosen, placeholder="Not in the logs", width=140)
    if "had" not in chosen:
        return start
    size = start.scenario.changed({shared.SIZE: _count(chosen, "had")}).job.accelerators
    return _fit_of_run(context.version(), run.id, size, source == REPLAY)


def _uploaded() -> Fitted:
    """Reads the uploaded scenario. It stays in the session, so the other Plan pages have it."""

    def take() -> None:
        choices.forget(_OVER_A_START)
        if (upload := st.session_state["scenario_upload"]) is None:
            st.session_state.pop(_FILE, None)
            return
        st.session_state[_FILE] = (upload.getvalue(), upload.name)
        try:
            saved = shared.loads(*st.session_state[_FILE])
        except InputError:
            return
        if "job.price" in saved.given:
            st.session_state["price"] = min(saved.scenario.job.price, context.MOST_PRICE)

    held = st.session_state.get(_FILE)
    label = f"Using {plain(held[1])}" if held else "A scenario, as for `trainledger simulate`"
    st.file_uploader(label, key="scenario_upload", on_change=take, max_upload_size=1)
    if held is None:
        answer("Upload a scenario to plan with it.")
        st.write(
            "The Strategies page saves one. This command writes one with every field, to edit:"
        )
        st.code("trainledger simulate --preset llama-3 --template > scenario.toml", language="bash")
        st.stop()
    return shared.loads(*held)


def _main_fields(start: Fitted, chosen: Mapping[str, str]) -> None:
    job, size = start.scenario.job, chosen.get("size")
    st.selectbox(
        "Accelerators",
        list(dict.fromkeys(["2×", "4×", "16×", *filter(None, [size])])),
        placeholder=f"{job.accelerators:,}" if start.sized else "As it ran",
        accept_new_options=True,
        help="Choose a multiple, or type a number. Another size scales failures and restarts, "
        "and takes the best checkpoint interval.",
        width=140,
        index=None,
        **choices.binding("size", size),
    )
    choices.text(
        "parameters",
        "Parameters",
        chosen,
        placeholder=short_count(job.parameters) if job.parameters else "Such as 70B",
        help="Of the model. It decides what islands cost in quality, and whether they can hold it.",
        width=115,
    )
    choices.text(
        "tokens",
        "Token budget",
        chosen,
        placeholder=short_count(job.tokens) if job.tokens else "Such as 15T",
        help="For finish dates and costs.",
        width=125,
    )


def _count(chosen: Mapping[str, str], name: str) -> float | None:
    return parse_count(chosen[name], _LABELS[name]) if name in chosen else None


def _changed(fit: Fitted, chosen: Mapping[str, str], price: float) -> Fitted:
    """Lays the viewer's choices over the starting scenario."""
    values = {
        "job.parameters": _count(chosen, "parameters"),
        "job.tokens": _count(chosen, "tokens"),
    }
    if factor := _FACTOR.fullmatch(chosen.get("size", "")):
        fit = shared.times_the_size(fit, float(factor[1]))
    elif "size" in chosen and not fit.sized and fit.run:
        raise InputError("To try a number of accelerators, first give how many this run had.")
    else:
        values[shared.SIZE] = _count(chosen, "size")
    if price != DEFAULT_PRICE or "job.price" in fit.given:
        values["job.price"] = price
    fit = scenario_fields.apply_fields(fit, chosen, values)
    if OTHER_RUN not in chosen:
        return fit
    try:
        other = context.analysis().run(chosen[OTHER_RUN])
        return shared.with_measured_quality(fit, other, _count(chosen, BATCH_RATIO))
    except InputError as error:
        return replace(
            fit, notes=(f"No token's value was measured. {error.for_page()}", *fit.notes)
        )


def save_button(fit: Fitted) -> None:
    """Draws the button that downloads the scenario."""
    download(
        "Save as a scenario file",
        lambda: shared.dumps(fit),
        "scenario.toml",
        help="For the Plan pages, and for `trainledger simulate scenario.toml`.",
    )
