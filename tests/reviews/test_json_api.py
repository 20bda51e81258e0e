"""The JSON API behind the gate, against the commands."""

import json
import re
import threading
import time

import anyio
import httpx
import pytest

from tests.cluster.clusters import write_cluster
from tests.driving import ROOT
from tests.reviews.sample import SECRET, published
from trainledger.ledger.synthetic_data import CLUSTER
from trainledger.records import ReadOptions
from trainledger.reviews import drafting, drafts, publishing
from trainledger.server import api, keys
from trainledger.server.access import Access, Oidc, Proxy, TeamSignIn
from trainledger.server.gate import Gate
from trainledger.server.routes import ROUTES
from trainledger.workspace import Workspace
from trainledger.workspace.collect import status

KEYS = keys.Keys("e" * 16, "v" * 16, "c" * 16)
VIEWER = {"Authorization": f"Bearer {KEYS.viewer_token}"}


class Client:
    """Calls a gate in this process."""

    def __init__(self, workspace, **access):
        self.gate = Gate(None, Access(keys=KEYS, **access), Workspace(workspace.path), print)

    def get(self, path, headers=VIEWER, method="GET"):
        http = httpx.AsyncClient(transport=httpx.ASGITransport(self.gate), headers=headers)
        return anyio.run(http.request, method, f"http://127.0.0.1{path}")


def booked_cluster(folder):
    workspace = Workspace(folder / "workspace")
    logs = write_cluster(folder / "logs")
    workspace.import_paths([logs], ReadOptions(cluster=CLUSTER, timezone="UTC"))
    workspace.analysis()


@pytest.fixture
def cluster(copy_of, tmp_path):
    return Workspace(copy_of(booked_cluster, tmp_path) / "workspace")


def stored(workspace):
    files = (path for path in workspace.path.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if "cache" not in path.parts}


def test_each_route_gives_its_commands_document_and_changes_nothing(cluster, cli):
    source = {"name": "slurm", "kind": "slurm", "interval_s": 60, "since": 0, "last_attempt": 0}
    status.save(cluster.layout, status.SourceStatus(**source, error="sacct failed"))
    before, http = stored(cluster), Client(cluster)
    window = "since=2026-03-03&until=2026-03-16"
    for address, command in {
        "runs": "runs",
        f"runs?cluster={CLUSTER}": "runs",
        "runs/synthetic-a": "runs --run synthetic-a",
        "cluster": "cluster",
        f"cluster?by=user&{window}&team=vision&size=2-8&cluster={CLUSTER}": "cluster",
        f"fit?{window}&exposure=jobs&fleet_size=10": "fit",
        f"fleet?{window}": "fleet",
        "sources": "collect --status",
    }.items():
        pairs = re.findall(r"[?&](\w+)=([^&]+)", address)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in pairs]
        answer = http.get(f"/api/{address}")
        assert answer.status_code == 200, answer.text
        assert answer.text == cli(*command.split(), *flags, "--json")[1]
    assert stored(cluster) == before


def test_triage_is_the_commands_for_a_run_and_for_a_job_with_or_without_a_log(cluster, cli):
    def comparable(document):
        return re.sub(r'"(source_id|path|id|run_id)": "[^"]*"', "", json.dumps(document))

    logs, http = cluster.path.parent / "logs", Client(cluster)
    decisions = []
    for query, job in (("run=synthetic-loop", 5021), ("job=4000", 4000), ("job=6", 6)):
        flags = ["--job", job, "--cluster", CLUSTER, "--timezone", "UTC", "--json"]
        answer = http.get(f"/api/triage?{query}").json()
        assert comparable(answer) == comparable(json.loads(cli("triage", logs, *flags)[1]))
        decisions.append(answer["decision"])
    assert decisions == ["stop", "restart", "restart"]


def test_errors_are_json_with_the_right_status(cluster, tmp_path):
    http = Client(cluster)
    for address, code, parameter in (
        ("cluster?by=colour", 400, "by"),
        ("cluster?size=7", 400, "size"),
        ("cluster?since=soon", 400, "since"),
        ("cluster?since=2026-03-03T00:00+01:00", 400, "since"),
        ("fit?since=2026-03-04&until=2026-03-03", 400, "until"),
        ("fit?exposure=all", 400, "exposure"),
        ("fleet?fleet_size=-1", 400, "fleet_size"),
        ("fleet?run=a&run=b", 400, "run"),
        (f"cluster?settings={tmp_path}", 400, "settings"),
        ("triage", 400, "job"),
        ("triage?job=999", 404, None),
        ("runs/absent", 404, None),
        ("fleet?cluster=absent", 404, None),
        ("cluster?team=absent", 404, None),
        ("reviews/v-0", 404, None),
        ("cluster/vision", 404, None),
        ("fit?since=2030-01-01", 422, None),
    ):
        answer = http.get(f"/api/{address}")
        assert (address, answer.status_code, answer.json()["parameter"]) == (
            address,
            code,
            parameter,
        )
        assert answer.json()["error"].startswith(parameter or "")
        assert "--" not in answer.json()["error"]
    refused = http.get("/api/runs", method="POST")
    assert (refused.status_code, refused.headers["allow"]) == (405, "GET, HEAD")
    cluster.layout.cluster_settings.write_text("price = ")
    assert http.get("/api/cluster").status_code == 503


@pytest.mark.parametrize(
    "team",
    [
        None,
        TeamSignIn(viewers=("*",), proxy=Proxy(header="X-Name", secret="s" * 16)),
        TeamSignIn(
            viewers=("*",), oidc=Oidc(issuer="http://127.0.0.1", client_id="", client_secret="")
        ),
    ],
    ids=["token", "proxy", "oidc"],
)
def test_a_viewer_token_opens_it_under_every_sign_in_and_a_base_path(tmp_path, team):
    workspace = Workspace(tmp_path / "empty")
    http = Client(workspace, team=team, base="/ledger", public_url="http://127.0.0.1/ledger")
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"X-Name": "ana"}):
        answer = http.get("/ledger/api/runs", headers=headers)
        assert (answer.status_code, "Bearer" in answer.json()["error"]) == (401, True)
    assert http.get("/ledger/api/runs").json() == {"runs": [], "warnings": []}
    listed = http.get("/ledger/api").json()["routes"]
    paths = [route["path"].replace("{run}", "a").replace("{review}", "a") for route in listed]
    codes = [http.get(path).status_code for path in paths]
    assert codes == [200, 404, 422, 422, 422, 400, 200, 200, 404]
    assert not workspace.path.exists()


def test_the_last_books_are_served_during_a_booking(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "PATIENCE_S", 0)
    workspace.analysis()
    http, locked, released = Client(workspace), threading.Event(), threading.Event()
    before = http.get("/api/runs").json()

    def book_elsewhere():
        with workspace.layout.locked("cache/booking.lock"):
            locked.set()
            released.wait(60)

    (tmp_path / "b.log").write_text("iter 1: loss 9.0000, time 100.00ms, mfu 9.00%\n")
    threading.Thread(target=book_elsewhere).start()
    locked.wait(60)
    workspace.import_paths([tmp_path / "b.log"])
    during = http.get("/api/runs").json()
    released.set()
    assert (during["runs"], "being booked" in during["warnings"][0]) == (before["runs"], True)
    workspace.analysis()
    monkeypatch.setattr(api, "PATIENCE_S", 60)
    assert len(http.get("/api/runs").json()["runs"]) == 2


def test_a_review_keeps_its_masks_and_an_ended_link_is_not_given(workspace, cli):
    draft = drafting.create(workspace, None, "ana")
    ended, live = (
        published(workspace, draft),
        published(workspace, draft, expires=time.time() + 999),
    )
    publishing.revoke(workspace, ended.link, "ana")
    drafts.mask(workspace, draft.id, "ana", servers=True)
    http = Client(workspace)
    (listed,) = http.get("/api/reviews").json()["reviews"]
    assert [version["link"] for version in listed["versions"]] == [f"/r/{live.link}", None]
    review = http.get(f"/api/reviews/{listed['id']}")
    assert ("gpu003" in review.text, SECRET in review.text) == (False, False)
    reported = json.loads(cli("report", "--json", "--mask-servers")[1])
    assert review.json()["incidents"] == reported["incidents"]


def test_the_manual_lists_every_route_and_parameter():
    page = (ROOT / "docs/reference/api.md").read_text()
    for route in ROUTES:
        (line,) = re.findall(rf"^\| `/api/{re.escape(route.path)}` \|([^|]*)\|", page, re.M)
        assert re.findall(r"`(\w+)`", line) == list(route.parameters)
