"""A change books only what it touches, and gives what booking everything from nothing gives."""

import errno
import os
import random
from threading import Event

import pytest

from tests.workspace.changing import (
    Changes,
    assert_as_from_nothing,
    assert_no_shard_is_stale,
    write_cluster,
)
from tests.workspace.sample_logs import write_run
from trainledger import ledger
from trainledger.books import Totals
from trainledger.ledger.binding import anchoring
from trainledger.synthetic import AttemptScript, RunScript, play, write_kubernetes
from trainledger.views.run import run_list
from trainledger.workspace import Workspace
from trainledger.workspace.cache import (
    booking,
    files,
    fingerprints,
    keeper,
    linking,
    loading,
    rounds,
    sharding,
)
from trainledger.workspace.cache.blobs import Blobs
from trainledger.workspace.store.layout import WorkspaceFolders

SEEDS = range(60 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes_give_the_tables_of_a_full_booking(workspace, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(sharding, "SHARD_SIZE", 1 if seed % 3 < 2 else 12)
    if seed % 2:
        monkeypatch.setattr(rounds, "BATCH_ROWS", 1)  # Each bundle and each run alone.
        monkeypatch.setattr(linking, "_LINKED_AT_ONCE", 2)
        monkeypatch.setattr(loading, "JOBS_HELD", 0)
    chance = random.Random(seed)
    write_cluster(tmp_path / "cluster", chance)
    changes = Changes(workspace, tmp_path / "cluster", tmp_path / "inbox", chance)
    history = [changes.add(len(changes.files) * 2 // 3)]
    for turn in range(12):
        assert_as_from_nothing(workspace, history, afresh=turn % 3 == 2)
        assert_no_shard_is_stale(workspace, history)
        history.append(changes.make())


@pytest.fixture
def booked(monkeypatch):
    """The names of the runs that have been booked since it was last cleared."""
    names, book_run = [], ledger.book_run

    def noting(*given):
        names.append((run := book_run(*given)).name)
        return run

    monkeypatch.setattr(ledger, "book_run", noting)
    return names


@pytest.fixture
def weeks(workspace, tmp_path):
    """Runs in March and in May, whose jobs' output lies in one folder."""
    for number, name in enumerate(("march", "may")):
        start = 1772438400.0 + number * 70 * 86400
        write_run(tmp_path / name, name=name, start=start, first_job_id=4100 + 100 * number)
        (tmp_path / "logs").mkdir(exist_ok=True)
        for log in (tmp_path / name).glob("*.out"):
            log.rename(tmp_path / "logs" / log.name)
    workspace.import_paths([tmp_path / "logs", tmp_path / "march"])
    workspace.analysis()
    return tmp_path


def test_a_change_books_only_the_runs_that_it_touches(workspace, weeks, booked):
    def rebooked():
        workspace.analysis()
        names, booked[:] = sorted(booked), []
        return names

    export = workspace.import_paths([weeks / "may"])
    assert rebooked() == ["may"]
    write_run(weeks / "june", name="june", start=1781000000.0, first_job_id=4300)
    workspace.import_paths([weeks / "june"])
    assert rebooked() == ["june"]
    (weeks / "kern.log").write_text(
        "2026-03-02T08:13:00+00:00 gpu003 kernel: NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen "
        "off the bus.\n"
    )
    workspace.import_paths([weeks / "kern.log"])
    assert rebooked() == ["march"]
    may = workspace.analysis().run("may")
    workspace.correct(kind="note", author="Ada", text="PSU", **anchoring(may, 0))
    assert rebooked() == []
    workspace.correct(kind="pause", author="Ada", **anchoring(may, 0))
    assert rebooked() == []
    assert workspace.analysis().run("may").paused_s == 120
    workspace.correct(kind="split", author="Ada", **anchoring(may, 1))
    assert rebooked() == ["may", "may"]
    workspace.deletion(export.id)
    workspace.delete(export.id)
    assert rebooked() == ["may", "may"]
    assert_as_from_nothing(workspace, [])


def test_the_list_of_runs_loads_no_run_and_no_job(workspace, weeks):
    for path in workspace.layout.ledgers.iterdir():
        if path.suffix != ".shard":
            path.unlink()
    assert run_list.listing(Workspace(workspace.path))["name"].to_list() == ["may", "march"]
    assert {path.suffix for path in workspace.layout.ledgers.iterdir()} == {".shard"}


def test_the_last_books_are_served_while_an_upgrade_reads_again(workspace, weeks, monkeypatch):
    goodput, go_on, examine = (
        workspace.analysis().run().totals().goodput,
        Event(),
        files.summarise_files,
    )
    monkeypatch.setattr(fingerprints, "_code", lambda patterns: "a later release")
    monkeypatch.setattr(files, "summarise_files", lambda *given: go_on.wait(60) and examine(*given))
    keeper = Workspace(workspace.path).keeper
    running = keeper.start()
    earlier = keeper.last_good()
    assert Totals.of(earlier.analysis.run().entries).goodput == goodput
    assert keeper.start() is running and not running.result.done()
    go_on.set()
    assert running.result.result(120).version == workspace.version() != earlier.version
    assert running.progress == ("Booking runs", 2, 2)


def test_books_that_cannot_be_stored_are_held_in_memory(workspace, weeks, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    workspace.import_paths([weeks / "may"])
    with monkeypatch.context() as patch:
        patch.setattr(WorkspaceFolders, "place", full)
        assert_as_from_nothing(workspace, [])
    workspace.correct(kind="pause", author="Ada", **anchoring(workspace.analysis().run("march"), 0))
    workspace.analysis()
    monkeypatch.delattr(booking.Booker, "book")
    assert_as_from_nothing(workspace, [], afresh=True)


def test_a_log_without_a_date_books_no_run_beside_it(workspace, weeks, booked):
    lines = (f"step {step} | loss {9 - step / 1000:.3f}\n" for step in range(25, 900, 25))
    (weeks / "logs" / "probe.log").write_text("".join(lines))
    workspace.import_paths([weeks / "logs"])
    assert len(workspace.analysis().runs) == 3
    assert booked == ["probe"]


def test_copies_in_other_folders_are_found_by_their_losses(workspace, weeks, monkeypatch):
    monkeypatch.setattr(rounds, "BATCH_ROWS", 1)
    log = (weeks / "logs" / "slurm-4100.out").read_text()
    (weeks / "elsewhere").mkdir()
    steps = (line for line in log.splitlines(keepends=True) if "lm loss" in line)
    (weeks / "elsewhere" / "copy.log").write_text("".join(steps))
    workspace.import_paths([weeks / "elsewhere"])
    assert len(workspace.analysis().run("march").attempts[0].spans) == 2
    assert_as_from_nothing(workspace, [])


@pytest.mark.parametrize("pattern", [*fingerprints._READING, *fingerprints._BOOKING])
def test_each_pattern_of_the_fingerprints_finds_code(pattern):
    assert any(fingerprints._PACKAGE.glob(pattern))


def test_a_change_reads_and_writes_only_the_shards_that_it_touches(
    workspace, weeks, monkeypatch, cli
):
    def content(blobs, name):
        read.append(found := original(blobs, name))
        return found

    monkeypatch.setattr(sharding, "SHARD_SIZE", 1)  # Each run has a shard.
    monkeypatch.setattr(keeper, "_FEW_SHARDS", -(10**9))  # A sweep reads them all.
    workspace.layout.index.unlink()
    reader, read, original = Workspace(workspace.path), [], Blobs.content
    may, march = reader.analysis().run("may"), reader.analysis().run("march")
    workspace.correct(kind="pause", author="Ada", **anchoring(may, 0))
    write_run(weeks / "june", name="june", start=1781000000.0, first_job_id=4300)
    monkeypatch.setattr(Blobs, "content", content)
    status, printed, _ = cli(
        "import", *(weeks / "june").glob("*.out"), "--workspace", workspace.path
    )
    assert (status, "june" in printed) == (0, True)
    assert reader.analysis().run("may").paused_s > 0
    assert reader.analysis().run("march") is march
    assert may.outline.logs[0].encode() in b"".join(read)
    assert march.outline.logs[0].encode() not in b"".join(read)
    assert_as_from_nothing(workspace, [])


def test_a_longer_export_opens_only_the_shards_of_its_new_rows(workspace, tmp_path, monkeypatch):
    def cut(booker):
        closed.append({key for shard in booker.booking.scope.closed for key in shard.files})
        return original(booker)

    monkeypatch.setattr(sharding, "SHARD_SIZE", 1)
    write_run(tmp_path / "march", name="march", checkpoint_root="/march")
    write_run(tmp_path / "may", name="may", start=1778486400.0, first_job_id=4200)
    closed, original, export = [], sharding.cut, tmp_path / "may" / "sacct.txt"
    lines = export.read_text().splitlines(keepends=True)
    export.write_text("".join(lines[:2]))
    workspace.import_paths([tmp_path / "march", tmp_path / "may"])
    march, may = (set(run.outline.logs) for run in workspace.analysis().runs)
    export.write_text("".join(lines))
    workspace.import_paths([export])
    monkeypatch.setattr(sharding, "cut", cut)
    assert all(attempt.job_row for attempt in workspace.analysis().run("may").attempts)
    assert march <= closed[-1] and may.isdisjoint(closed[-1])
    assert_as_from_nothing(workspace, [])


def test_runs_that_come_one_by_one_share_a_shard(workspace, weeks):
    before = len(workspace.keeper.snapshot().shards)
    write_run(weeks / "june", name="june", start=1781000000.0, first_job_id=4300)
    workspace.import_paths((weeks / "june").glob("*.out"))
    assert len(workspace.keeper.snapshot().shards) == before


def test_a_resume_that_matches_no_run_is_linked_alone(workspace, weeks):
    write_run(weeks / "far" / "away", name="old", start=1750000000.0, first_job_id=900)
    workspace.import_paths([max((weeks / "far" / "away").glob("*.out"))])
    assert workspace.analysis().run("old").attempts[0].resumed_from
    assert len(workspace.keeper.survey(workspace.state())[1].linking.parts) == 3
    assert_as_from_nothing(workspace, [])


def test_a_new_pod_books_no_run_of_another_month(workspace, tmp_path, booked):
    def add(name, start, jobs=True):
        script = RunScript(
            name=f"synthetic-{name}", start=start, attempts=(AttemptScript(steps=30),)
        )
        write_kubernetes(play(script), tmp_path / name)
        workspace.import_paths([tmp_path / name if jobs else tmp_path / name / "pods"])
        booked.clear()
        workspace.analysis()

    add("march", 1772438400.0)
    add("may", 1772438400.0 + 70 * 86400, jobs=False)
    add("may", 1772438400.0 + 70 * 86400)
    assert booked == ["synthetic-may"]
    assert all(run.attempts[0].nodes for run in workspace.analysis().runs)
    assert_as_from_nothing(workspace, [], afresh=True)
