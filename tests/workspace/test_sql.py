import json

import duckdb
import pytest

from tests.workspace import querying
from trainledger.errors import InputError
from trainledger.synthetic import write_slurm
from trainledger.views.common.tables import to_csv
from trainledger.views.sql import engine, tables
from trainledger.workspace import Workspace


@pytest.fixture(scope="module")
def filled(played, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    write_slurm(played, folder / "logs")
    workspace = Workspace(folder / "it's a [work*space]" / "a=b")
    workspace.import_paths([folder / "logs"])
    workspace.correct(kind="note", author="Ada", time=played.attempts[0].end - 5, text="PSU")
    return workspace


def test_the_ledger_adds_up_to_the_scripted_accounts(filled, played):
    result = engine.query(filled, "SELECT account, sum(seconds) FROM entries GROUP BY ALL")
    scripted = {account: part for account, part in played.truth.seconds.items() if part}
    assert dict(result.frame.rows()) == pytest.approx(scripted, abs=1)


@pytest.mark.parametrize("title", engine.EXAMPLES)
def test_each_example_has_rows(filled, title):
    assert querying.select(filled, tables.catalogue(), engine.EXAMPLES[title]).height


def test_an_empty_workspace_has_every_table(workspace):
    for name, table in tables.catalogue().items():
        assert tables.build(name, workspace.analysis()).collect().columns == list(table.columns)


@pytest.mark.parametrize(
    "statement",
    [
        "FROM read_text('{folder}/private.txt')",
        "WITH x AS (COPY (SELECT 1) TO '{folder}/out.csv') SELECT 1",
        "ATTACH '{folder}/out.duckdb'",
        "LOAD '{folder}/private.txt'",
        "SET enable_external_access = true",
    ],
)
def test_a_query_reaches_no_file_extension_or_setting(workspace, tmp_path, statement):
    (tmp_path / "private.txt").write_text("private")
    with pytest.raises(InputError, match="cannot use files"):
        engine.query(workspace, statement.format(folder=tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["private.txt"]


def test_a_runaway_query_is_stopped(workspace):
    with pytest.raises(InputError, match="stopped after"):
        engine.query(workspace, "SELECT sum(hash(range)) FROM range(1e15::BIGINT)", seconds=1)


def test_a_greedy_query_is_stopped(workspace, monkeypatch):
    monkeypatch.setattr(engine, "MEMORY_BYTES", 300 << 20)
    with pytest.raises(InputError, match="memory"):
        engine.query(workspace, "SELECT length(repeat('x', 2000000000))")


def test_a_long_result_is_cut_and_any_type_is_shown(workspace):
    text = (
        "SELECT range AS a, 2 AS a, INTERVAL 1 DAY AS i, {'k': [1]} AS s, now() FROM range(200000)"
    )
    result = engine.query(workspace, text)
    assert (result.truncated, result.frame.height) == (True, engine.ROWS)
    assert result.frame.row(0)[:4] == (0, 2, "1 day", "{'k': [1]}")


def test_the_csv_holds_each_value_exactly(workspace):
    cells = {
        "sum(range)": "10",
        "sum(9007199254740993)": "45035996273704965",
        "sum(9223372036854775807)": "46116860184273879035",
        "-sum(range)": "-10",
        "12345678901234567.89": "12345678901234567.89",
        "DATE '2026-03-02'": "2026-03-02",
        "TIMESTAMP '2026-03-02 08:00:00.25'": "2026-03-02T08:00:00.250000",
        "'infinity'::TIMESTAMP": "infinity",
        "'infinity'::DATE": "infinity",
        "TIMESTAMP '290000-01-01'": "290000-01-01 00:00:00",
        "DATE '0044-03-15 (BC)'": "0044-03-15 (BC)",
        '1 AS "=x"': "1",
        '2 AS "\'=x"': "2",
    }
    frame = engine.query(workspace, f"SELECT {', '.join(cells)} FROM range(5)").frame
    assert to_csv(frame).decode().splitlines()[1].split(",") == list(cells.values())


def test_a_wrong_table_is_answered_with_the_right_ones(filled):
    with pytest.raises(InputError, match="The tables are runs, attempts"):
        engine.query(filled, "FROM runz")


def test_the_export_stands_alone_and_explains_its_columns(cli, filled, tmp_path):
    target = tmp_path / "week's.duckdb"
    for _ in range(2):
        status, out, _ = cli("export", "--workspace", filled.path, "--output", target, "--json")
    assert (status, json.loads(out)["rows"]["steps"]) == (0, 120)
    assert list(tmp_path.iterdir()) == [target]
    with duckdb.connect(target, read_only=True, config={"enable_external_access": False}) as copy:
        joined = "SELECT incidents.node, text FROM incidents JOIN corrections USING (run_id)"
        assert copy.sql(joined).fetchall() == [("gpu003", "PSU")]
        comments = copy.sql("SELECT comment FROM duckdb_columns() WHERE NOT internal").fetchall()
        assert comments
        assert (None,) not in comments


def test_the_export_replaces_no_other_file(cli, filled, tmp_path):
    (log := tmp_path / "train.log").write_text("precious")
    for target in (log, tmp_path, tmp_path / "missing" / "x.duckdb"):
        status, _, error = cli("export", "--workspace", filled.path, "--output", target)
        assert (status, str(target) in error) == (2, True)
    assert log.read_text() == "precious"
