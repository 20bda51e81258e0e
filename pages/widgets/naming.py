"""Which run a page is about. On a laptop the sidebar's choice is below the fold."""

import streamlit as st

from pages.widgets import context
from pages.widgets.text import badge, plain
from trainledger.books import Run


def name_run(run: Run) -> None:
    tag = ":violet-badge[synthetic] " if run.synthetic else ""
    tag += "" if run.from_logs else f"{badge('assumed')} From scheduler rows alone: "
    several = len(context.analysis().runs) > 1
    st.caption(tag + plain(run.name) + " · choose another run at the foot of the sidebar" * several)
