"""OpenID Connect when it goes wrong. tests/browser/test_sign_in.py has the whole flow."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from trainledger.server.access import Access, Oidc, TeamSignIn
from trainledger.server.gate import Gate
from trainledger.server.keys import Keys
from trainledger.workspace import Workspace

URL = "http://127.0.0.1"
KEYS = Keys("e" * 16, "v" * 16, "c" * 16)


@pytest.fixture
def team(monkeypatch):
    """A team whose provider answers every request with 501."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        oidc = Oidc(issuer=f"{URL}:{server.server_port}", client_id="a", client_secret="b")
        yield TeamSignIn(editors=("ana@example.com",), oidc=oidc)
        server.shutdown()


def browser(tmp_path, team):
    access = Access(public_url=URL, team=team, keys=KEYS)
    gate = Gate(PlainTextResponse("dashboard"), access, Workspace(tmp_path), lambda session: None)
    return TestClient(gate, base_url=URL)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/sign-in?next=/run"),
        ("GET", "/oauth2callback?code=a&state=expired"),
        ("GET", "/oauth2callback?error=access_denied"),
    ],
)
def test_a_failed_sign_in_offers_the_form_again_and_admits_nobody(tmp_path, team, method, path):
    client = browser(tmp_path, team)
    answer = client.request(method, path)
    assert (answer.status_code, "<form" in answer.text, "failed" in answer.text) == (
        401,
        True,
        True,
    )
    assert client.get("/run").status_code == 401


def test_a_name_typed_beside_a_token_does_not_pass_for_the_providers(tmp_path, team):
    before, after = browser(tmp_path, None), browser(tmp_path, team)
    form = {"token": KEYS.viewer_token, "name": "ana@example.com"}
    assert before.post("/sign-in", data=form).text == "dashboard"
    after.cookies = before.cookies
    assert after.get("/run").status_code == 401


def test_prometheus_gets_past_the_provider_with_the_viewer_token(tmp_path, team):
    client, viewer = browser(tmp_path, team), {"Authorization": f"Bearer {KEYS.viewer_token}"}
    assert client.get("/metrics").headers["WWW-Authenticate"] == "Bearer"
    assert "trainledger_figures_timestamp_seconds" in client.get("/metrics", headers=viewer).text
    assert client.post("/metrics", headers=viewer).status_code == 405
