"""`python -m benchmarks real`, on a repository made here with a synthetic log in it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import bench_real, repositories

LOG = "".join(f"2026-03-02 10:{n:02}:00 step {n} loss {9 - n / 10}\r\n" for n in range(1, 31))


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def case(tmp_path):
    """A case whose log is no longer at the tip of `server/team/model`."""
    home = tmp_path / "server/team/model"
    (home / "logs").mkdir(parents=True)
    (home / "logs/train.log").write_bytes(LOG.encode())
    (home / "weights.bin").write_text("large")
    git(home, "init")
    git(home, "config", "uploadpack.allowFilter", "true")
    git(home, "add", ".")
    git(home, "commit", "-m", "Add logs")
    commit = git(home, "rev-parse", "HEAD")
    git(home, "rm", "-r", "logs")
    git(home, "commit", "-m", "Remove logs")
    source = {"repo": "team/model", "commit": commit, "paths": ["logs"]}
    return {"name": "a", **source, "run": ["analyze", "in"], "expect": {"runs.0.last_step": 30}}


def listing(tmp_path, *cases):
    (tmp_path / "round.json").write_text(json.dumps(cases))
    return ["--list", str(tmp_path / "round.json")]


@pytest.mark.parametrize("digits", [12, 40])
def test_only_the_listed_files_are_fetched_and_only_once(case, tmp_path, digits):
    commit = case["commit"][:digits]
    source = tmp_path / "cache", (tmp_path / "server").as_uri(), "team/model", commit, ["logs"]
    repositories.fetch(*source)
    shutil.rmtree(tmp_path / "server")
    clone = repositories.fetch(*source)
    repositories.copy_files(clone, commit, ["logs"], tmp_path / "in")
    assert (tmp_path / "in/logs/train.log").read_bytes() == LOG.encode()
    with pytest.raises(repositories.UnavailableError):
        repositories.copy_files(clone, commit, ["weights.bin"], tmp_path / "in")


def test_a_round_that_is_right_passes_from_a_remote(case, tmp_path):
    where = ["--remote", (tmp_path / "server").as_uri(), "--cache", tmp_path / "cache"]
    command = [sys.executable, "-m", "benchmarks", "real", *listing(tmp_path, case), *where]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "1 right, 0 declined, 0 wrong, 0 not run" in done.stdout


@pytest.mark.parametrize("layout", [["team+model"], ["--bare", "team+model/repo"]])
def test_a_wrong_answer_is_shown_and_fails_the_round(case, tmp_path, capsys, layout):
    git(tmp_path, "clone", "server/team/model", *layout)
    case["expect"] = {"runs.0.last_step": 31}
    assert bench_real.main([*listing(tmp_path, case), "--repos", str(tmp_path)]) == 1
    out = capsys.readouterr().out
    assert "wrong: runs.0.last_step: got 30, expected 31" in out
    assert "runs.0.trust" in out


@pytest.mark.parametrize(
    "change", [{"repo": "team/gone"}, {"commit": "0123456789ab"}, {"paths": ["logs", "gone"]}]
)
@pytest.mark.parametrize("local", [True, False])
def test_what_is_missing_is_not_run_and_never_right(case, tmp_path, capsys, change, local):
    git(tmp_path, "clone", "server/team/model", "team+model")
    where = ["--remote", (tmp_path / "server").as_uri(), "--cache", str(tmp_path / "cache")]
    where += ["--repos", str(tmp_path)] if local else []
    assert bench_real.main([*listing(tmp_path, case | change), *where]) == 1
    assert "0 right, 0 declined, 0 wrong, 1 not run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("right", "declined", "wrong", "status"), [(17, 2, 1, 0), (16, 4, 0, 1), (18, 0, 2, 1)]
)
def test_the_target_is_85_percent_right_and_at_most_one_wrong(
    case, tmp_path, monkeypatch, right, declined, wrong, status
):
    git(tmp_path, "clone", "server/team/model", "team+model")
    monkeypatch.setattr(bench_real, "judge", lambda case, _: (case.name, []))
    names = ["right"] * right + ["declined"] * declined + ["wrong"] * wrong
    cases = [case | {"name": name} for name in names]
    assert bench_real.main([*listing(tmp_path, *cases), "--repos", str(tmp_path)]) == status


@pytest.mark.parametrize("change", [{"expect": {}}, {"commit": "main"}, {"expected": {}}])
def test_a_bad_list_is_refused(case, tmp_path, capsys, change):
    with pytest.raises(SystemExit, match="2"):
        bench_real.main([*listing(tmp_path, case | change), "--repos", str(tmp_path)])
    assert "is not a list of cases" in capsys.readouterr().err


def test_the_committed_lists_load_and_name_each_case_once():
    files = bench_real.LISTS.glob("*.json")
    names = [case.name for file in files for case in bench_real.load_cases(file)]
    assert len(names) == len(set(names)) > 0
