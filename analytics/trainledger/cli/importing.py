"""What `trainledger import` does and prints."""

import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from trainledger.cli import output, summary
from trainledger.errors import InputError
from trainledger.records import ReadOptions
from trainledger.views import documents, imports, notices
from trainledger.workspace import Imported, Workspace

_LISTED = 20


def once(
    workspace: Workspace, paths: Sequence[Path], options: ReadOptions, pool: Executor
) -> Imported:
    with output.progress("Importing") as progress:
        return workspace.import_paths(paths, options, executor=pool, progress=progress)


def report(workspace: Workspace, imported: Imported, price: float | None, *, as_json: bool) -> None:
    """Prints the files, and the runs that they are part of."""
    if not imported.understood:
        said = ["No file was understood, so nothing was stored.", *imports.refusals(imported)]
        raise InputError("\n".join(said))
    analysis = workspace.analysis()
    runs = imports.runs_of(analysis, {file.source.id for file in imported.files})
    sources = {source.id: source for source in analysis.sources}
    of_runs = [*workspace.damage(), *notices.of_runs(runs, sources, brief=not as_json)]
    if as_json:
        output.print_json(
            {
                "import_id": imported.id,
                "sources": [imports.file_document(file) for file in imported.files],
                "runs": [documents.run_document(run, sources) for run in runs],
                "warnings": list(dict.fromkeys([*imports.warnings(imported), *of_runs])),
            }
        )
        return
    output.say(imports.sentence(imported))
    _print_files(imported)
    if runs:
        output.say()
        summary.print_runs(runs, sources, price)
    warn_briefly(imported, of_runs)
    output.say(f"\nWorkspace: {workspace.path}")


def _print_files(imported: Imported) -> None:
    """A row for each file, or for each format where they are many."""
    many = len(imported.files) > _LISTED
    rows: dict[tuple[str, ...], Counter[str]] = {}
    for file in imported.files:
        source = file.source
        key = ("" if many else source.path, imports.format_of(source), file.status)
        rows.setdefault(key, Counter()).update(
            files=1, lines=source.lines, recognised=source.recognised, rejected=source.rejected
        )
    output.print_table(
        ["Files" if many else "File", "Format", "Status", "Lines", "Recognised", "Rejected"],
        (
            [path or f"{sums['files']:,}", *rest]
            + [f"{sums[name]:,}" for name in ("lines", "recognised", "rejected")]
            for (path, *rest), sums in rows.items()
        ),
    )


def warn_briefly(imported: Imported, others: Sequence[str] = ()) -> None:
    of_files = notices.of_files([f.source for f in imported.files if f.source.format], brief=True)
    warnings = list(dict.fromkeys([*others, *of_files]))
    sys.stdout.flush()
    output.warn(imports.refusals(imported))
    output.warn(warnings[:_LISTED])
    if len(warnings) > _LISTED:
        output.warn([f"and {len(warnings) - _LISTED:,} more; `import --json` lists them all."])
