"""Which parallel layout, on which hardware, keeps the most tokens."""

import streamlit as st

from pages.widgets import context, layout_inputs, layout_mesh, layout_results
from pages.widgets.pin import pin_button, run_period
from pages.widgets.text import answer, badge, chart, plain
from trainledger import config
from trainledger.errors import InputError
from trainledger.views import layout_words, layouts
from trainledger.whatif.layout.shortfall import shortfall

st.title("Layout")
run = context.select_run(required=False)
opening = st.container()
begun = layout_inputs.start(run)
try:
    job, calibration = layout_inputs.edited(begun)
    plan = layout_results.planned(job, begun.history)
except InputError as error:
    opening.error(plain(error))
    st.stop()

with opening:
    if short := shortfall(plan):
        sentence, figure = layout_words.short_sentence(job, short), None
        answer(sentence)
        chart(layouts.holdings(job, plan.shortlist(3)), key="short")
    else:
        sentence, figure = layout_words.verdict(plan), layouts.funnel(job, plan.best)
        sentence += layout_inputs.against_the_run(begun, plan, calibration)
        answer(sentence)
        chart(figure, key="funnel")
    st.caption(
        "**TP, CP, PP, DP**: tensor, context, pipeline and data-parallel sizes. **MFU**: the "
        "model's FLOPs over the hardware's peak. Goodput is the layout's own, at its best "
        "checkpoint interval, so it differs from a run's."
    )
    st.caption(layout_inputs.bases(begun, job, calibration))
    if calibration:
        st.caption(f"{badge('measured')} {plain(layout_words.calibration_sentence(calibration))}")

VIEWS = {
    "Layouts": lambda: layout_results.ranking(plan),
    "Tuning": lambda: layout_results.tuning(job, begun),
    "Profile": lambda: layout_results.profile(plan, begun, calibration),
    "Hardware": lambda: layout_results.hardware(job, begun),
    "Dojo": lambda: layout_mesh.show(job, begun),
    "Export": lambda: layout_results.export(plan),
    "Method": lambda: layout_results.method(plan, begun),
}
view = st.segmented_control(
    "Show",
    list(VIEWS),
    default="Layouts",
    required=True,
    key="view",
    bind="query-params",
    label_visibility="collapsed",
)
VIEWS[view]()

rows = layout_words.layout_rows(plan.shortlist(5))
pin_button(
    "Layout",
    sentence,
    figure=figure,
    table=None if short else (list(rows[0]), [list(row.values()) for row in rows]),
    inputs=lambda: config.dumps(job),
    period=run_period(begun.run),
    caveats=layout_words.premises(plan, begun.run.name if begun.run and begun.history else None),
)
