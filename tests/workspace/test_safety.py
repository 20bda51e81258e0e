import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks import bench_kills
from tests.wording import warnings_of
from tests.workspace.crashing import copies_before
from trainledger.errors import InputError
from trainledger.workspace import Workspace


def contents(path):
    opened = Workspace(path)
    assert not opened.state().damage
    return sorted((reading.source.path, reading.source.lines) for reading in opened.readings())


def every_file(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_a_crash_at_any_step_leaves_an_import_or_a_deletion_done_or_not_done(
    workspace, logs, tmp_path
):
    """A copy of the folder before each sync, rename and removal is what a kill there leaves."""
    workspace.import_paths([logs / "sacct.txt"])
    before = contents(workspace.path)
    with copies_before(("fsync", "replace", "unlink"), workspace, tmp_path) as copies:
        imported = workspace.import_paths([logs])
        after = contents(workspace.path)
        workspace.delete(imported.id)
    states = [contents(copy) for copy in copies]
    assert len(after) == 4
    assert {tuple(state) for state in states} == {tuple(before), tuple(after)}
    resumed = Workspace(next(copy for copy in copies if any((copy / "staging").iterdir())))
    resumed.import_paths([logs])
    assert contents(resumed.path) == after
    assert not any(resumed.layout.staging.iterdir())


def test_real_kills_lose_nothing_that_was_acknowledged(tmp_path):
    outcome = bench_kills.kill_repeatedly(tmp_path, kills=2)
    assert outcome.acknowledged > 0
    assert outcome.broken == []


@contextmanager
def room_for(size):
    """The kernel refuses to let any file grow past `size`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("room", [0, 900])
def test_a_full_disk_refuses_changes_and_still_opens(workspace, logs, room):
    workspace.import_paths([logs / "slurm-4100.out"])
    kept = workspace.correct(kind="note", author="Ada", time=1.0, text="before")
    before = contents(workspace.path)
    with room_for(room):
        with pytest.raises(InputError, match="What it held is intact"):
            workspace.import_paths([logs])
        with pytest.raises(InputError, match="space"):
            workspace.correct(kind="note", author="Ada", time=1.0, text="lost")
        assert Workspace(workspace.path).analysis().run().last_step == 70
    assert (contents(workspace.path), workspace.corrections()) == (before, (kept,))
    assert workspace.import_paths([logs]).id


def test_a_damaged_manifest_is_named_and_the_rest_opens(cli, workspace, logs):
    workspace.import_paths([logs / "slurm-4100.out"])
    second = workspace.import_paths([logs / "slurm-4107.out"])
    manifest = workspace.layout.imports / f"{second.id}.json"
    intact = manifest.read_bytes()
    manifest.write_bytes(intact[:40])
    status, out, _ = cli("runs", "--json")
    assert (status, json.loads(out)["runs"][0]["attempts"]) == (0, 1)
    assert second.id in json.loads(out)["warnings"][0] and second.id in cli("runs")[2]
    workspace.import_paths([logs / "sacct.txt"])
    manifest.write_bytes(intact)
    assert workspace.analysis().run().last_step == 100


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(b"\0" * 9 + path.read_bytes()[9:])]
)
def test_a_damaged_copy_is_named_and_importing_again_mends_it(workspace, logs, harm):
    imported = workspace.import_paths([logs])
    (lost,) = (source for source in workspace.sources().values() if "4107" in source.path)
    harm(workspace.layout.original(lost.segments[0].sha256))
    shutil.rmtree(workspace.path / "cache")
    (warning,) = workspace.damage()
    assert imported.id in warning
    assert "slurm-4107.out" in warning
    assert workspace.analysis().run().last_step == 70
    with pytest.raises(InputError, match="Import the file again"):
        workspace.lines(lost.id, 1, 2)
    workspace.import_paths([logs])
    assert (workspace.damage(), workspace.analysis().run().last_step) == ((), 100)


def test_damaged_corrections_are_named_and_the_runs_open(workspace, logs):
    workspace.import_paths([logs])
    workspace.layout.annotations.write_bytes(b"not a database" * 100)
    assert workspace.analysis().runs
    assert "annotations.sqlite" in warnings_of(workspace.analysis())[0]


def test_a_torn_cache_is_made_again(workspace, logs):
    workspace.import_paths([logs])
    expected = workspace.analysis().run().entries
    for path, content in every_file(workspace.path / "cache").items():
        path.unlink()
        path.write_bytes(content[: len(content) // 2])
    assert Workspace(workspace.path).analysis().run().entries.equals(expected)


def test_a_reader_that_ran_out_of_memory_is_tried_again(workspace, logs, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    workspace.import_paths([logs / "sacct.txt"])
    shutil.rmtree(workspace.path / "cache")
    with monkeypatch.context() as patch:
        patch.setattr("trainledger.readers.dispatch.open_input", exhausted)
        assert Workspace(workspace.path).analysis().jobs.is_empty()
    assert Workspace(workspace.path).analysis().jobs.height == 2


def test_a_newer_format_is_refused_untouched(cli, workspace, logs):
    workspace.import_paths([logs / "sacct.txt"])
    workspace.layout.marker.write_text('{"format": 3}')
    before = every_file(workspace.path)
    for command in (["runs"], ["import", logs]):
        status, _, error = cli(*command)
        assert (status, "Upgrade" in error) == (2, True)
    with pytest.raises(InputError, match="Upgrade"):
        workspace.correct(kind="note", author="Ada", time=1.0, text="late")
    assert every_file(workspace.path) == before


def test_someone_elses_folder_is_not_taken_over(tmp_path, logs):
    (theirs := tmp_path / "project" / "staging").mkdir(parents=True)
    with pytest.raises(InputError, match="not a workspace"):
        Workspace(theirs.parent).import_paths([logs])
    assert list(theirs.parent.iterdir()) == [theirs]


def test_writers_at_the_same_time_lose_nothing(workspace, logs):
    def work(path):
        own = Workspace(workspace.path)
        own.import_paths([path, logs / "sacct.txt"])
        own.correct(kind="note", author="Ada", time=1.0, text=path.name)
        return own.damage()

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(work, sorted(logs.iterdir())))
    assert sum(len(batch.sources) for batch in workspace.imports()) == 4
    assert len(workspace.corrections()) == 4
