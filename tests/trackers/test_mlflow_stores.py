"""MLflow's file and SQLite stores, read as files."""

import math
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.collect.feeds import contents
from tests.trackers.synthetic import (
    FAILED,
    FINISHED,
    RUNNING,
    T,
    books,
    id_of,
    loss,
    mlflow_database,
    mlflow_run,
    put,
    snapshot,
    trained,
)
from tests.wording import codes_of, warnings_of
from trainledger.pipeline import analyze_paths
from trainledger.readers import read_paths
from trainledger.records import ReadOptions
from trainledger.workspace import Workspace
from trainledger.workspace.collect.watching import Watcher

FIRST, SECOND = trained(0, 130, T + 40), trained(100, 300, T + 640)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "mlruns"


def test_a_killed_run_and_its_resume_are_one_run(store):
    mlflow_run(store, 1, FIRST)
    mlflow_run(store, 2, SECOND, start=T + 600, end=T + 1050)
    analysis = analyze_paths([store])
    assert books(analysis) == [([130, 300], 0, 1050)]
    (run,) = analysis.runs
    assert (run.name, run.links[0].rule, run.attempts[1].ending) == (
        "oak",
        "same_tracker_name",
        "completed",
    )
    assert run.totals().seconds["productive"] == pytest.approx(600, abs=25)


def test_steps_that_are_logged_again_are_another_attempt_of_that_run(store):
    mlflow_run(store, 1, FIRST + SECOND, end=T + 1050, tags={"SLURM_JOB_ID": 12})
    (run,) = analyze_paths([store]).runs
    assert [(a.last_step, a.job_id) for a in run.attempts] == [(130, None), (300, "12")]
    assert run.links[0].rule == "same_tracker_run"


def test_a_reopened_run_keeps_the_end_of_its_first_launch(store):
    mlflow_run(store, 1, FIRST + trained(130, 200, T + 640), end=T + 305, status=RUNNING)
    (run,) = analyze_paths([store]).runs
    assert [(a.last_step, a.end - T) for a in run.attempts] == [(130, 305), (200, 780)]


def test_a_run_that_is_reopened_to_be_evaluated_is_no_longer_for_it(store):
    week = T + 7 * 86400
    mlflow_run(store, 1, {"loss": FIRST, "test_loss": [(week, 0, 2.0)]}, end=week + 1)
    assert books(analyze_paths([store])) == [([130], 0, 300)]


@pytest.mark.parametrize(
    ("names", "start", "status"),
    [
        (("oak", "oak"), 400, FINISHED),
        (("oak", "oak"), 90000, FAILED),
        (("oak", "elm"), 400, FAILED),
    ],
)
def test_a_name_does_not_join_separate_experiments(store, names, start, status):
    mlflow_run(store, 1, FIRST, end=T + 310, status=status, name=names[0])
    mlflow_run(store, 2, trained(0, 200, T + start + 40, seed=1), start=T + start, name=names[1])
    assert len(analyze_paths([store]).runs) == 2


def test_hugging_face_has_its_last_step_and_evaluations(store):
    records = trained(0, 50, T + 40) + trained(50, 100, T + 170)
    metrics = {"loss": records, "eval_runtime": [(T + 170, 50, 30.0)]}
    metrics |= {name: [(T + 276, 103, 9.0)] for name in ("train_loss", "train_runtime")}
    metrics |= {
        "system/cpu_utilization_percentage": [(T + s, s // 10, 5) for s in range(0, 280, 10)]
    }
    mlflow_run(store, 1, metrics | {"grad_norm": records}, end=T + 280, params={"max_steps": -1})
    (run,) = analyze_paths([store]).runs
    assert (run.attempts[0].last_step, run.attempts[0].ending) == (103, "completed")
    assert run.totals().seconds["evaluation"] == pytest.approx(30)
    assert run.steps["grad_norm"][0] == pytest.approx(loss(10))


def test_a_run_that_finishes_short_of_its_length_is_not_complete(store):
    mlflow_run(store, 1, FIRST, end=T + 310, params={"trainer.max_steps": 5000})
    assert analyze_paths([store]).runs[0].attempts[0].ending == "clean_exit"


def test_only_runs_that_train_count(store):
    mlflow_run(store, 1, {"training_log_loss": [(T + 5, 0, 0.3)]}, end=T + 6)
    mlflow_run(store, 2, {}, end=T + 6, status=FAILED, name="copy-data")
    mlflow_run(store, 3, {"similarity": FIRST}, end=T + 310, name="probe")
    mlflow_run(store, 4, FIRST, end=T + 310, stage="deleted")
    mlflow_run(store / ".trash", 5, FIRST, end=T + 310)
    mlflow_run(store, 6, {}, end=T + 9, status=FAILED, name="elm", params={"lr": 0.1})
    assert [(run.name, run.attempts[0].ending) for run in analyze_paths([store]).runs] == [
        ("elm", "crashed")
    ]


def test_a_store_without_runs_says_so_and_other_folders_are_not_taken_for_one(store, tmp_path):
    mlflow_run(store, 1, FIRST, stage="deleted")
    assert "MLflow's deleted runs" in warnings_of(read_paths([store])[0].source)[0]
    for folder in (tmp_path / "jobs/12", tmp_path / "jobs" / id_of(1)):
        put(folder / "meta.yaml", "owner: ada\n")
        put(folder / "tags/train.log", "text\n")
    assert len(read_paths([tmp_path / "jobs"])) == 4


def test_a_search_counts_its_trials_and_not_their_parent_too(store):
    best = [(T + 310 * n, n, 3.0 - n / 10) for n in (1, 2, 3)]
    mlflow_run(store, "search", {"best_loss": best}, end=T + 940, name="search")
    for n in range(3):
        start, nested = T + 310 * n, {"mlflow.parentRunId": id_of("search")}
        records = trained(0, 130, start + 5, seed=n)
        mlflow_run(store, n, records, start=start, end=start + 300, name=f"t{n}", tags=nested)
    assert [run.name for run in analyze_paths([store]).runs] == ["t0", "t1", "t2"]


def test_steps_that_were_logged_in_batches_keep_their_true_pace(store):
    records = trained(0, 200, T + 40, every=1)
    batched = [(T + 40 + 40 * math.ceil(n / 20), n, value) for _, n, value in records]
    mlflow_run(store, 1, batched, end=T + 441)
    analysis = analyze_paths([store])
    assert "tracker_batches" in codes_of(analysis)
    assert analysis.runs[0].totals().seconds["productive"] == pytest.approx(400, abs=40)


def test_a_history_that_was_logged_afterwards_gives_no_goodput(store):
    mlflow_run(store, 1, [(T + 900 + n / 500, n, loss(n)) for n in range(30)], end=T + 901)
    analysis = analyze_paths([store])
    assert books(analysis) == [([29], 0, 901)]
    assert analysis.runs[0].totals().goodput is None


@pytest.mark.parametrize("numbered", [lambda n: 0, lambda n: n % 10])
def test_a_step_that_is_absent_or_counts_one_epoch_loses_nothing(store, numbered):
    mlflow_run(store, 1, [(T + 5 * n, numbered(n), loss(n)) for n in range(40)], end=T + 200)
    (run,) = analyze_paths([store]).runs
    assert (len(run.attempts), run.trust.level) == (1, "estimated")
    assert run.totals().goodput > 0.9


def test_a_store_gives_no_warnings_and_no_secret_is_stored(store, tmp_path):
    params = {f"p{n}": "hunter2" for n in range(50)} | {"output_dir": "s3://me:hunter2@bucket/oak"}
    folder = mlflow_run(store, 1, FIRST, params=params, tags={"api_key": "hunter2"})
    put(folder / "inputs/a/meta.yaml", "x: 1\n")
    put(store / "7/models/m-1/metrics/loss", "1772438400000 1.0 1 abc\n" * 5)
    with (folder / "metrics/loss").open("a") as file:
        file.write("\n1772438999000 2.1 1")  # Its step will be 140.
    before, workspace = snapshot(store), Workspace(tmp_path / "workspace")
    workspace.import_paths([store])
    assert (books(analysis := workspace.analysis()), warnings_of(analysis)) == (
        [([130], 0, 300)],
        [],
    )
    ((_, stored),) = contents(workspace)
    assert b"hunter2" not in stored
    assert b"s3://bucket/oak" in stored
    assert snapshot(store) == before


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_stores_in_an_archive_read_as_they_do_on_disk(tmp_path, packing):
    mlflow_run(tmp_path / "job/mlruns", 1, FIRST, params={"lr": 0.1})
    mlflow_database(tmp_path / "job/mlflow.db", [(2, SECOND, T + 600, T + 1050)])
    archive = shutil.make_archive(tmp_path / "all", packing, tmp_path / "job")
    assert books(analyze_paths([archive])) == [([130, 300], 0, 1050)]


def test_a_watched_run_stays_one_file_as_it_changes(store, tmp_path):
    mlflow_run(store, 1, FIRST[:5], params={"a": 1, "b": 2})
    watcher = Watcher(workspace := Workspace(tmp_path / "workspace"), [store], ReadOptions())
    watcher.poll()
    mlflow_run(store, 1, FIRST, end=T + 310, params={"lr": 0.1})
    watcher.poll()
    assert len(workspace.sources()) == 1
    assert books(workspace.analysis()) == [([130], 0, 310)]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_is_not_written_to_even_while_it_is_open(tmp_path, journal):
    records = [*FIRST, (T + 320, 140, math.nan)]
    path = mlflow_database(tmp_path / "mlflow.db", [(1, records, T, T + 330)], journal)
    before = snapshot(tmp_path)
    assert math.isnan(read_paths([path])[0]["steps"]["loss"][-1])
    assert snapshot(tmp_path) == before
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("DELETE FROM metrics WHERE step = 140")
        writer.commit()
        writer.execute("DELETE FROM metrics")
        before = path.read_bytes(), sorted(tmp_path.iterdir())
        assert books(analyze_paths([path])) == [([130], 0, 330)]
        assert (path.read_bytes(), sorted(tmp_path.iterdir())) == before


def test_a_database_that_is_cut_short_is_named(tmp_path):
    path = mlflow_database(tmp_path / "mlflow.db", [(1, FIRST, T, None)])
    path.write_bytes(path.read_bytes()[:5000])
    (warning,) = warnings_of(read_paths([path])[0].source)
    assert "mlflow.db: it cannot be read" in warning


def test_a_mean_or_a_result_under_the_losses_name_adds_no_steps(tmp_path):
    records = trained(0, 200, T + 40)
    means = [(time + 0.5, n, 2.5) for n, (time, _, _) in enumerate(records[4::5])]
    mlflow_run(tmp_path, 1, sorted(records + means), end=T + 445)
    (run,) = analyze_paths([tmp_path]).runs
    assert run.steps["step"].to_list() == [step for _, step, _ in records]
