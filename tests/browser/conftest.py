import os
import shutil

import pytest

from tests.driving import CHROMIUM, PATIENCE_MS, chromium, serving


@pytest.fixture(scope="session")
def browser():
    if CHROMIUM is None:
        if os.environ.get("CI"):
            pytest.fail("CI must run the browser tests, and there is no Chromium on PATH")
        pytest.skip("no Chromium on PATH")
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def tab(browser):
    """One for all tests: a new profile takes seconds to compile Streamlit and Plotly."""
    with browser.new_context(viewport={"width": 1366, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@pytest.fixture(scope="session")
def server(browser, tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    with serving(home) as address:
        yield address, home


@pytest.fixture
def url(server, tmp_path):
    """The address of a server whose workspace, `tmp_path / "workspace"`, is empty."""
    address, home = server
    shutil.rmtree(home)
    home.mkdir()
    (tmp_path / "workspace").symlink_to(home)
    return address


@pytest.fixture
def page(tab, server):
    """A tab as wide as a laptop, in which no page is open and nobody is signed in."""
    yield tab
    tab.goto(f"{server[0]}/_stcore/health")
    tab.context.clear_cookies()
