"""From a folder of logs that state no zone to the runs as their owner knows them."""

import re

from pages.widgets.common import context
from pages.widgets.run import run_list
from tests.workspace.sample_logs import write_run
from trainledger.synthetic import AttemptScript
from trainledger.workspace import Workspace


def text_of(app):
    kinds = ("text", "markdown", "caption", "error", "warning")
    texts = [element.value for kind in kinds for element in app.get(kind)]
    return " ".join(texts + [element.proto.body for element in app.get("html")]).replace("\\", "")


def press(app, label):
    assert not next(b for b in app.button if b.label == label).click().run().exception
    return app


def test_accept_a_join_be_refused_another_and_set_the_zone(opened, tmp_path):
    logs = tmp_path / "logs"
    crash = AttemptScript(steps=130, cause="out_of_memory")
    write_run(logs / "a", crash, AttemptScript(steps=40, resume_from=50))
    for log in logs.glob("a/slurm-*"):
        log.write_text(re.sub(r"(?m)^.*(/checkpoints/|sav).*\n", "", log.read_text()))
    write_run(logs / "b", AttemptScript(steps=30), name="other", first_job_id=900, step_s=9.0)
    workspace = Workspace(tmp_path / "workspace")
    workspace.import_paths(sorted(logs.glob("*/slurm-*")))
    assert "1 likely join" in text_of(opened("runs"))

    [offered] = [run.id for run in workspace.analysis().runs if run.offers]
    press(opened("run", run=offered), "Merge the runs")
    page = opened("run", run=offered)
    page.session_state["why"] = True  # Opens the reasons why the attempts are one run.
    said = text_of(page.run())
    assert "2 attempts" in said and "merged" in said and "zone assumed" in said

    page = opened("incidents", run=offered, tab="Corrections")
    page.main.selectbox[2].select_index(0)
    assert "at the same time" in text_of(press(page, "Merge the runs"))
    assert len(workspace.corrections()) == 1

    page = opened("runs", tab="Settings")
    page.multiselect[0].select(next(o for o in page.multiselect[0].options if "logs/a" in o))
    page.selectbox(key="_stored_zone").select("Asia/Tokyo")
    page.text_input(key="_stored_cluster").input("east")
    press(page, "Read them again")
    said = text_of(opened("run", run=offered))
    assert "2 attempts" in said and "2026-03-01 23:0" in said and "zone assumed" not in said
    assert {run.cluster for run in workspace.analysis().runs} == {"east", None}


def test_runs_of_one_name_are_told_apart_searched_and_sorted_by_cost(opened, tmp_path, monkeypatch):
    crash = AttemptScript(steps=90, cause="disk_full")
    write_run(tmp_path / "logs/ann", crash, AttemptScript(steps=60))
    later = {"start": 1.78e9, "first_job_id": 9, "checkpoint_root": "/bob"}
    write_run(tmp_path / "logs/bob", AttemptScript(steps=60), **later)
    Workspace(tmp_path / "workspace").import_paths([tmp_path / "logs"])

    def folders(**query):
        return [
            name.split("(")[1][:3] for name in opened("runs", **query).dataframe[0].value["Run"]
        ]

    assert folders() == ["bob", "ann"]
    assert folders(sort="Money lost") == ["ann", "bob"]
    assert folders(search="disk") == ["ann"]

    monkeypatch.setattr(run_list, "_PAGE_ROWS", 1)
    assert [folders(page=page) for page in "12"] == [["bob"], ["ann"]]
    assert folders(sort="Money lost", page="2") == ["bob"]
    monkeypatch.setattr(context, "_MOST_LISTED", 1)
    older, latest = Workspace(tmp_path / "workspace").analysis().runs
    assert len(opened("run", run=latest.id).selectbox(key="_run_choice").options) == 1
    assert opened("run", run=older.id).selectbox(key="_run_choice").value == older.id
