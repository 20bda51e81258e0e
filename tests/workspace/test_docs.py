import re
import shlex
from pathlib import Path

from tests.workspace import querying
from trainledger.views.sql import tables

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_examples_run(cli, workspace, logs, monkeypatch):
    monkeypatch.chdir(logs.parent)
    for line in block("guides/import-logs.md", "bash").splitlines():
        assert cli(*shlex.split(line)[1:])[0] == 0
    found = querying.select(workspace, ["incidents"], block("reference/sql.md", "sql"))
    assert found.row(0)[:2] == ("hardware", 1)


def test_every_table_is_documented():
    listed = re.findall(r"^\| `(\w+)` \|", (DOCS / "reference/sql.md").read_text(), re.MULTILINE)
    assert listed == list(tables.catalogue())
