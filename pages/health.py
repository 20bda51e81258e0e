"""Was the run healthy while it ran?"""

import streamlit as st

from pages.widgets import context, health
from pages.widgets.naming import name_run
from pages.widgets.text import answer, missing
from trainledger.views import health as views

st.title("Health")
run = context.select_run()
price = context.price()
name_run(run)
if not views.logged(run):
    missing(
        "This run’s logs hold no loss, gradient norm or step time.",
        "The trainer’s own output or its TensorBoard event files would supply them.",
        "trainledger import /path/to/logs /path/to/tensorboard",
    )
answer(views.sentence(run))
health.show(run, price)
