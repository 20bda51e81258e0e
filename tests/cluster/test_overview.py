"""The page, the command and the API give the same figures, and each figure opens its rows."""

import html
import json
import re
from urllib.parse import parse_qsl

import pytest

import trainledger
from tests.cluster.clusters import job, overview, write_cluster
from trainledger.ledger.binding import anchoring
from trainledger.ledger.synthetic_data import CLUSTER
from trainledger.models.cluster.attention import attention
from trainledger.models.cluster.run_frames import RunFrames
from trainledger.records import ReadOptions
from trainledger.units import hours, percent
from trainledger.workspace import Workspace
from trainledger.workspace.query.run_frames import run_frames

TEAM = "<b>=x&y"


def book(folder):
    logs = write_cluster(folder.parent / "cluster-logs", TEAM)
    (workspace := Workspace(folder)).import_paths([logs], ReadOptions(cluster=CLUSTER))
    workspace.analysis()


@pytest.fixture
def home(copy_of, tmp_path):
    return copy_of(book, tmp_path / "workspace")


def bodies(app):
    return "".join(element.proto.body for element in app.get("html"))


def tiles(app):
    return dict(re.findall(r'"tl-label">([^<]*)</span><span class="[^"]*">([^<]*)', bodies(app)))


def test_page_command_and_api_agree_under_the_workspaces_settings(home, cli, opened):
    (home / "cluster.toml").write_text(
        'timezone = "Asia/Tokyo"\ngoodput_target = 0.99\n[teams.all]\nusers = ["*"]'
    )
    asked = {"since": "2026-03-03", "team": "all"}
    found = json.loads(cli("cluster", "--json", *(f"--{k}={v}" for k, v in asked.items()))[1])
    assert found == trainledger.open_workspace().cluster(**asked)
    assert found["since"] == "2026-03-02T15:00:00Z"
    assert [group["key"] for group in found["groups"]] == ["all"]
    app = opened("overview", **asked)
    assert tiles(app)["Accelerator-hours"] == hours(found["accelerator_hours"])
    assert tiles(app)["Goodput"] == percent(found["goodput"])
    assert "Misses 99.0%" in bodies(app)
    assert percent(found["goodput"]) in cli("cluster", "--since=2026-03-03", "--team=all")[1]


def test_runs_need_a_person_only_from_when_their_trouble_began(home):
    books = trainledger.open_workspace(home)
    now, earlier = books.cluster()["needs"], books.cluster(until="2026-03-10")["needs"]
    assert [loop["name"] for loop in now["crash_loops"]] == ["synthetic-loop"]
    assert [run["name"] for run in now["silent_runs"]] == ["synthetic-silent"]
    assert [run["name"] for run in now["stopped_runs"]] == ["synthetic-full"]
    assert earlier["crash_loops"] == earlier["stopped_runs"] == earlier["silent_runs"] == []


def test_jobs_are_in_a_crash_loop_until_one_succeeds_and_an_arrays_tasks_are_not():
    def loops(starts, *more):
        jobs = [job(start, 0.1, name="a", state="FAILED") for start in starts]
        return [loop.failures for loop in attention(overview([*jobs, *more])).crash_loops]

    assert loops([0, 1, 2, 3]) == [4]
    assert loops([0, 1, 2, 3], job(4, 1, name="a")) == loops([0, 0, 0, 0]) == []


def test_each_kind_of_figure_opens_its_rows_and_names_stay_text(home, opened):
    page = bodies(opened("overview"))
    assert TEAM not in page and html.escape(TEAM) in page
    links = [
        dict(parse_qsl(html.unescape(query))) for query in re.findall(r'href="\?([^"]*)', page)
    ]
    kinds = {link["open"]: link for link in links}
    for name in ("allocated", "installed", "lost", "restarts", "waits"):
        rows = bodies(opened("overview", **kinds[name])).partition("tl-table tl-list")[2]
        assert "<td" in rows and TEAM not in rows
    [ours] = [link for link in links if link == {"open": "lost", "of": f"team:{TEAM}"}]
    assert (
        opened("overview", **ours).text[0].value.startswith("6 interruptions: 24.0 hours assumed")
    )


def test_a_link_that_no_longer_fits_leaves_the_page_usable(home, opened):
    assert tiles(opened("overview", open="lost", week="1999-01-04"))
    app = opened("overview", team="gone")
    assert not tiles(app) and "No job held" in app.markdown[0].value
    assert "gone" in [box.value for box in app.selectbox]


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--team", "speach"], "", "Try speech"),
        (["--size", "8"], "", "2-8"),
        (["--by", "colour"], "", "partition"),
        (["--since", "2026-03-09", "--until", "2026-03-02"], "", "Swap"),
        ([], "goodput_target = 90", "cluster.toml: goodput_target"),
        ([], "timezone = 'Mars'", "cluster.toml: timezone"),
        ([], "[teams.a]\naccount = ['b']", "Did you mean accounts"),
    ],
)
def test_a_slip_is_refused_with_its_remedy(home, cli, arguments, settings, message):
    (home / "cluster.toml").write_text(settings)
    status, out, err = cli("cluster", *arguments)
    assert (status, out) == (2, "") and message in " ".join(err.split())


def test_only_a_changed_run_is_loaded_again_and_a_deleted_one_leaves_nothing(home, monkeypatch):
    workspace, loaded, load = Workspace(home), [], RunFrames.of
    monkeypatch.setattr(RunFrames, "of", lambda runs: loaded.append(len(runs)) or load(runs))

    def check():
        books = workspace.keeper.snapshot()
        stored, direct = (
            run_frames(workspace, books, books.analysis.runs),
            load(books.analysis.runs),
        )
        assert all(frame.equals(getattr(direct, name)) for name, frame in vars(stored).items())

    check()
    check()
    run = workspace.analysis().run("synthetic-a")
    workspace.correct(kind="cause", author="a", category="software", **anchoring(run, 0))
    check()
    for path in home.rglob("run-frames.*"):
        path.write_bytes(path.read_bytes()[::-1])
    check()
    assert loaded == [4, 0, 1, 4]
    workspace.delete(workspace.imports()[0].id)
    assert not list(home.rglob("run-frames.*"))
