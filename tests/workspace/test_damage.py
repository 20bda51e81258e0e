"""Damage to any file of a workspace gives the true figures or a message, never other figures."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.reviews.sample import imported
from tests.workspace import querying
from trainledger.errors import InputError
from trainledger.ledger.binding import anchoring
from trainledger.records import ReadOptions
from trainledger.reviews import drafting, drafts
from trainledger.synthetic import write_slurm
from trainledger.workspace import Workspace
from trainledger.workspace.cache.readings import RecordCache

SECTOR = 512


def zero(path, start):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(min(SECTOR, path.stat().st_size - start)))


def harmed(path, most=12):
    """Harms the file in each way in turn, at up to `most` places, and mends it at the end."""
    whole = path.read_bytes()
    for start in range(0, len(whole), SECTOR * (1 + len(whole) // SECTOR // most)):
        zero(path, start)
        yield f"zeroed at {start}"
        path.write_bytes(whole)
    for size in (len(whole) - 2, len(whole) // 2, 1, 0):
        path.write_bytes(whole[:size])
        yield f"cut to {size}"
    path.unlink()
    yield "missing"
    path.write_bytes(whole)


@pytest.fixture(scope="module")
def original(played, tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    write_slurm(played, folder / "logs")
    workspace = Workspace(folder / "workspace")
    workspace.import_paths([folder / "logs" / "sacct.txt"], ReadOptions(timezone="UTC"))
    workspace.import_paths([folder / "logs"])
    about = anchoring(workspace.analysis().run(), 0)
    workspace.correct(kind="pause", author="Ada", **about)
    for length in (10, 700, 4000):
        workspace.correct(kind="note", author="Ada", text="x" * length, **about)
    drafting.create(workspace, None, "Ada")
    shutil.rmtree(workspace.path / "cache")
    Workspace(workspace.path).analysis()
    return workspace.path


@pytest.fixture
def stored(original, tmp_path):
    return Workspace(shutil.copytree(original, tmp_path / "workspace"))


def figures(analysis):
    run = analysis.run()
    return run.entries.rows(), run.steps.rows(), run.incidents, analysis.jobs.rows()


def test_a_damaged_ledger_is_booked_again(stored):
    expected = repr(figures(stored.analysis()))
    books, shards = (snapshot := stored.keeper.snapshot()).books, snapshot.shards
    shard, run = next(
        (shard, own.groups[shown.group].runs[0])
        for shard, own in zip(books.shards, shards, strict=True)
        for shown in own.shown
    )
    names = [run.details, *run.frames.values(), shard.books]
    names += books.fleet.tables["jobs"].values()
    for path in (stored.layout.index, *(stored.layout.ledgers / name for name in names)):
        whole = path.read_bytes()
        for harm in (lambda at: zero(at, len(whole) // 2), Path.unlink):  # noqa: B023
            harm(path)
            assert repr(figures(Workspace(stored.path).analysis())) == expected, path.name
            assert path.read_bytes() == whole or path == stored.layout.index


def test_a_cache_that_is_deleted_under_a_reader_is_made_again(stored):
    expected, unread = repr(figures(stored.analysis())), Workspace(stored.path).analysis()
    shutil.rmtree(stored.path / "cache")
    assert repr(figures(unread)) == expected


def test_damaged_tables_are_written_again(stored):
    def steps():
        return repr(querying.select(stored, ["steps"], "FROM steps").rows())

    expected = steps()
    (path,) = stored.layout.tables.glob("*/*")
    for harm in harmed(path):
        assert steps() == expected, harm


def test_damaged_records_are_read_again(stored):
    source = next(
        source for source in stored.sources().values() if source.path.endswith("4100.out")
    )
    shutil.rmtree(stored.layout.records)
    expected = RecordCache(stored.layout).reading(source)
    (path,) = stored.layout.records.iterdir()
    for harm in harmed(path):
        found = RecordCache(stored.layout).reading(source)
        assert found.source == expected.source, harm
        assert all(found[name].equals(frame) for name, frame in expected.tables.items()), harm


def test_a_damaged_copy_is_never_quoted(stored):
    source = next(
        source for source in stored.sources().values() if source.path.endswith("4100.out")
    )
    for _ in harmed(stored.layout.original(source.segments[0].sha256)):
        with pytest.raises(InputError, match="Import the file again"):
            stored.lines(source.id, 1, 9)


def test_a_damaged_or_missing_manifest_is_named_and_nothing_is_erased(stored, logs):
    batch, expected = stored.imports()[-1], stored.sources()
    copies = set(stored.layout.originals.iterdir())
    for harm in harmed(path := stored.layout.imports / f"{batch.id}.json"):
        (said,) = stored.known_damage()
        assert str(path) in said and "Restore" in said, harm
        stored.reread({})
        assert set(stored.layout.originals.iterdir()) == copies
    assert (stored.damage(), stored.sources()) == ((), expected)
    path.unlink()
    stored.delete(batch.id)
    assert (stored.damage(), len(stored.sources())) == ((), 1)


def test_a_damaged_or_missing_marker_stops_every_command(cli, stored, logs):
    for harm in harmed(stored.layout.marker):
        for command in (["runs"], ["import", logs]):
            status, _, error = cli(*command)
            assert (status, "workspace.json" in error, "Restore" in error) == (2, True, True), harm
    assert cli("runs")[0] == 0


def test_opening_the_annotations_with_sqlite_before_any_correction_is_no_damage(tmp_path):
    workspace = imported(tmp_path)
    with closing(sqlite3.connect(workspace.layout.annotations)) as database:
        database.execute("PRAGMA page_count")
    assert (workspace.damage(), workspace.history()) == ((), [])


def test_an_import_does_not_hide_that_the_annotations_are_lost(tmp_path):
    imported(tmp_path).layout.annotations.unlink()
    assert "it is missing" in imported(tmp_path, attempts=4).damage()[0]


def test_damaged_annotations_are_never_taken_for_fewer(stored):
    def written():
        reviews = [
            drafts.load(stored, draft.id) for draft in drafts.listing(stored, stored.sources())
        ]
        return stored.history(), stored.places(), reviews

    expected, refused = written(), 0
    for harm in harmed(stored.layout.annotations, most=1000):
        try:
            assert written() == expected, harm
        except InputError as error:
            refused += 1
            assert "Restore it from a backup" in str(error)
    assert refused > 20 and written() == expected


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_lost_annotations_are_reported_until_restored_or_given_up(cli, stored, harm, tmp_path):
    harm(stored.layout.annotations)
    with pytest.raises(InputError, match="Restore it") as refusal:
        stored.correct(kind="note", author="Ada", time=1.0, text="This would hide the loss.")
    stored.reread({})
    for command in (["runs"], ["fit"], ["fleet"], ["export", "--output", tmp_path / "x.duckdb"]):
        assert "annotations.sqlite" in cli(*command)[2], command
        assert "annotations.sqlite" in str(json.loads(cli(*command, "--json")[1])["warnings"])
    for path in (stored.layout.annotations, stored.layout.expected / "annotations.sqlite"):
        assert str(path) in str(refusal.value)
        path.unlink(missing_ok=True)
    stored.correct(kind="note", author="Ada", time=1.0, text="Anew")
    assert (stored.damage(), len(stored.history())) == ((), 1)


def test_emptied_annotations_of_format_1_are_noticed(tmp_path):
    released = Path(__file__).with_name("format_1_team") / "workspace"
    workspace = Workspace(shutil.copytree(released, tmp_path / "copy"))
    workspace.layout.annotations.write_bytes(b"")
    assert "annotations.sqlite" in workspace.known_damage()[0]
