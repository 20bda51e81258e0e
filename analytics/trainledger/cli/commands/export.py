"""`trainledger export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from trainledger.cli import options
from trainledger.cli.output import print_json, print_table, say, warn
from trainledger.errors import InputError


def command(
    output: Annotated[
        Path, Option(metavar="FILE", help="The DuckDB file to write.", show_default=False)
    ],
    workspace: options.WorkspaceDir = None,
    as_json: options.Json = False,
) -> None:
    """Write the workspace's tables as one DuckDB file."""
    from trainledger.cli import inputs
    from trainledger.views.sql import database
    from trainledger.workspace import Workspace

    opened = Workspace(workspace)
    if not opened.imports():
        raise InputError(f"{opened.path} holds nothing. Add logs with `trainledger import PATH`.")
    inputs.booked(opened)
    rows = database.export(opened, output)
    if as_json:
        print_json({"output": str(output), "rows": rows, "warnings": opened.damage()})
        return
    say(f"Wrote {output}.")
    print_table(["Table", "Rows"], ([name, f"{count:,}"] for name, count in rows.items()))
    warn(opened.damage())
