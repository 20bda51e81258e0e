from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from trainledger.workspace import Workspace

PAGE = Path(__file__).parents[2] / "pages" / "layout.py"
ENTRY = """
import streamlit as st
st.navigation([st.Page("pages/layout.py"), st.Page("pages/reviews.py")]).run()
"""
SMALL = {"model": "Llama 3 8B", "count": "16", "batch": "16", "seq": "1024"}


@pytest.fixture
def opened(monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINLEDGER_WORKSPACE", str(tmp_path / "workspace"))

    entry = tmp_path / "entry" / "app.py"
    entry.parent.mkdir()
    (entry.parent / "pages").symlink_to(PAGE.parent)
    entry.write_text(ENTRY)

    def open_with(**query):
        app = AppTest.from_file(entry, default_timeout=120)
        app.query_params.update(query)
        assert not app.run().exception
        return app

    return open_with


def said(app):
    return " ".join(element.value for element in (*app.markdown, *app.caption)).replace("\\", "")


def test_faults_in_the_link_shape_the_partition(opened):
    app = opened(**SMALL, view="Dojo", failed="tile:100:7")
    assert "keeps 2,975 of 3,000 dies" in said(app) and "your assumptions" in said(app)
    assert "outside the mesh" in opened(**SMALL, view="Dojo", failed="die:999:0").warning[0].value


def test_an_impossible_layout_is_explained_and_can_be_undone(opened):
    app = opened(**SMALL, **{"fixed.tp": "3"})
    assert "32 heads" in app.error[0].value
    app.number_input(key="fixed.tp").set_value(2).run()
    assert app.tables()[0][0]["Layout"].startswith("TP 2")


def test_the_page_calibrates_to_the_run(opened, shared):
    Workspace().import_paths([shared("cases/ledger-ten-days/in")])
    run = Workspace().analysis().run()
    app = opened(view="Profile", calibrate="true", **{"fixed.tp": "8"})
    assert f"A step took {run.pace_s:.3g} s" in said(app) and "From the run: size" in said(app)
