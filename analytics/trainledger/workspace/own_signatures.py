"""Makes a user's signature from a log line, and shows what else it would match."""

import re
from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from trainledger import readers
from trainledger.books import Analysis, Evidence, Run
from trainledger.readers.io.finder import find_lines
from trainledger.text_encoding import TERMINAL_CODE
from trainledger.workspace.workspace import Workspace

_MAX_LINES = 2_000_000
_MAX_FILES = 2_000
_VARIABLE = re.compile(rf"{TERMINAL_CODE.pattern}|\S*[0-9/]\S*|'[^']*'|\"[^\"]*\"")


@dataclass(frozen=True, kw_only=True)
class FileMatch:
    """The lines of one file that hold a text."""

    first: Evidence
    path: str
    lines: int
    survived: int
    """How many of them were followed by more work in their attempt, and so stopped nothing."""


@dataclass(frozen=True, kw_only=True)
class SignaturePreview:
    """What a signature would match in a workspace."""

    matches: tuple[FileMatch, ...]
    files: int
    unsearched: int


def suggest_literal(line: str) -> str:
    """Returns the longest stretch of a line that holds no number, path or quoted value."""
    return max((part.strip(" :,;|[](){}") for part in _VARIABLE.split(line)), key=len)[:120]


def preview(workspace: Workspace, analysis: Analysis, run: Run, literal: str) -> SignaturePreview:
    """Searches the stored logs for a text, up to a limit. The run's own files come first."""
    own = {span.source_id for attempt in run.attempts for span in attempt.spans}
    logs = list(filter(readers.is_log, analysis.sources))
    logs.sort(key=lambda source: source.id not in own)
    found, files, size = [], 0, 0
    for source in logs[:_MAX_FILES]:
        if size > _MAX_LINES and source.id not in own:
            break
        member = workspace.member(source.id)
        blocks = find_lines(readers.open_input(member).chunks(), [literal])
        parts = [part for part, _ in blocks if part.height]
        files, size = files + 1, size + source.lines
        if parts:
            found.append((source, pl.concat(parts)))
    healthy = _healthy_lines(analysis, {source.id for source, _ in found})
    matches = (
        FileMatch(
            first=Evidence(source.id, *lines.select("line", "text").row(0)),
            path=source.path,
            lines=lines.height,
            survived=sum(int(lines["line"].is_between(*span).sum()) for span in healthy[source.id]),
        )
        for source, lines in found
    )
    return SignaturePreview(matches=tuple(matches), files=files, unsearched=len(logs) - files)


def _healthy_lines(analysis: Analysis, files: set[str]) -> dict[str, set[tuple[int, int]]]:
    """Returns, by file, each attempt's first line and the line of its last logged work."""
    ranges = defaultdict[str, set[tuple[int, int]]](set)
    for run in analysis.runs:
        if files.isdisjoint(run.outline.logs):
            continue
        for attempt in run.attempts:
            if (work := attempt.last_work_line) and attempt.last_step is not None:
                opens = [s.first_line for s in attempt.spans if s.source_id == work.source_id]
                ranges[work.source_id].add((min(opens, default=work.line), work.line))
    return ranges
