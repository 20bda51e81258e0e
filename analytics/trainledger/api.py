"""The Python API: the figures of the command line and the tables of the SQL page, in a notebook."""

import json
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from trainledger import pipeline
from trainledger.books import Analysis
from trainledger.errors import InputError
from trainledger.readers.options import read_options
from trainledger.views import notices
from trainledger.views.common.encoding import to_json
from trainledger.views.files import unread
from trainledger.views.run.documents import analysis_document
from trainledger.views.sql import tables
from trainledger.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

FIGURES = ("accounts", "phases", "progress", "timeline", "health")


class Books:
    """The analysis of a set of files. Get one from `analyze` or `open_workspace`.

    Wherever a method takes `run`, give a run's id or name; the default is the latest run for a
    figure, and everything for a table or a model.
    """

    def __init__(
        self, analysis: Analysis, workspace: Workspace | None = None, timezone: str | None = None
    ) -> None:
        self._analysis, self._workspace, self._timezone = analysis, workspace, timezone

    def __repr__(self) -> str:
        found = self._analysis
        return (
            f"<Books: {len(found.sources)} files, {len(found.runs)} runs, "
            f"{found.jobs.height} jobs, {len(self.warnings)} warnings>"
        )

    @property
    def warnings(self) -> list[str]:
        """The warnings to read before quoting the figures."""
        return notices.of_analysis(self._analysis)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `trainledger analyze --json` prints."""
        return _plain(analysis_document(self._analysis))

    def polars(self, table: str, *, run: str | None = None) -> pl.DataFrame:
        """Returns a table of the SQL page, such as `runs`, `entries`, `incidents` or `steps`."""
        _check("table", table, tables.catalogue())
        return tables.build(table, pipeline.select(self._analysis, run=run)).collect()

    def pandas(self, table: str, *, run: str | None = None) -> "pd.DataFrame":
        """Returns the same table as `polars`, as a pandas frame."""
        return self.polars(table, run=run).to_pandas()

    def figure(self, name: str, *, run: str | None = None) -> "go.Figure":
        """Returns a Plotly figure: `accounts`, `phases`, `progress`, `timeline` or `health`."""
        from trainledger.views.run import accounts, health, progress, timeline

        _check("figure", name, FIGURES)
        chosen = self._analysis.run(run)
        if name == "health":
            return health.curves(chosen)
        if not chosen.entries.height:
            raise InputError(f"The logs of {chosen.name} have no clock, so there is no {name}.")
        if name in ("accounts", "phases"):
            bars = accounts.account_bars if name == "accounts" else accounts.phase_bars
            return bars(chosen.entries)
        return (progress.progress if name == "progress" else timeline.timeline)(chosen)

    def fit(self, *, run: str | None = None, fleet_size: int | None = None) -> dict[str, Any]:
        """Returns what `trainledger fit --json` prints."""
        from trainledger.views.cluster import answers

        return _plain(answers.fit(pipeline.narrow(self._analysis, run=run), fleet_size))

    def fleet(self, *, run: str | None = None, fleet_size: int | None = None) -> dict[str, Any]:
        """Returns what `trainledger fleet --json` prints."""
        from trainledger.views.cluster import answers

        return _plain(answers.fleet(self._analysis, fleet_size, run=run))

    def cluster(
        self,
        *,
        by: str = "team",
        since: str | None = None,
        until: str | None = None,
        timezone: str | None = None,
        settings: str | PathLike[str] | None = None,
        **only: str,
    ) -> dict[str, Any]:
        """Returns what `trainledger cluster --json` prints.

        `only` keeps the jobs of one `cluster`, `team`, `user`, `partition` or `size`. `settings`
        is a TOML file of teams and prices; the default is the workspace's.
        """
        from trainledger.views.cluster import overview_answers as answers

        given = None if settings is None else Path(settings).expanduser()
        chosen = answers.settings_for(given, self._workspace, timezone or self._timezone)
        overview = answers.overview(self._analysis, chosen, since, until, only)
        return _plain(answers.document(overview, by))


def analyze(
    *paths: str | PathLike[str],
    timezone: str | None = None,
    date_order: str | None = None,
    cluster: str | None = None,
    host: str | None = None,
    profile: str | None = None,
) -> Books:
    """Reads and books files, archives or folders, and stores nothing.

    The options are those of `trainledger analyze`. Raises `InputError` if no file is understood.
    """
    if not paths:
        raise InputError("Give at least one file, archive or folder.")
    options = read_options(timezone, date_order, cluster, host, profile)
    with unread.explain_unread_files():
        found = pipeline.analyze_paths([Path(path).expanduser() for path in paths], options)
    return Books(found, timezone=timezone)


def open_workspace(path: str | PathLike[str] | None = None) -> Books:
    """Loads a workspace as it is now, with its corrections. The default is the dashboard's."""
    workspace = Workspace(None if path is None else Path(path))
    if not workspace.layout.exists():
        raise InputError(
            f"{workspace.path} is no workspace. Make one with `trainledger import PATH`, or read "
            "logs with `analyze`."
        )
    found = workspace.analysis()
    # A notebook keeps these for longer than the cache keeps what it has replaced.
    loaded = tuple(map(replace, found.runs))  # `replace` loads every field.
    return Books(replace(found, runs=loaded), workspace)


def _check(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise InputError(f"There is no {kind} {name!r}. Give one of: {', '.join(known)}.")


def _plain(document: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(to_json(document)))
