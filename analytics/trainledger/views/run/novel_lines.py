"""A failure's new lines, and a signature's preview, in sentences and rows."""

import polars as pl

from trainledger.diagnosis.causes.novel_lines import NovelLine, Novelty
from trainledger.text_encoding import TERMINAL_CODE
from trainledger.units import counted
from trainledger.views.common.encoding import printable
from trainledger.workspace.own_signatures import SignaturePreview

_WIDEST = 150
_MOST_ROWS = 200


def summary(found: Novelty) -> str:
    """Says what was compared, and that a new line is a lead and no proof."""
    healthy = counted(found.healthy_lines, "healthy line")
    partly = "" if found.is_complete else " The run has more output than is compared."
    if not found.lines:
        return f"None: what it printed last looks like its {healthy}, or like a symptom.{partly}"
    if not found.healthy_lines:
        return "The run has no healthy output to compare with, so these are simply its last lines."
    return f"Earliest first, compared with {healthy}. A new line is a lead, not proof.{partly}"


def label(line: NovelLine, found: Novelty) -> str:
    """Returns a line, shortened, with how many of the attempt's files print it."""
    notes = [f"in {line.files:,} of {found.files:,} files"] * (found.files > 2)
    notes += ["may be older than the last step"] * (not line.is_placed)
    return _shortened(line.evidence.text) + f" ({'; '.join(notes)})" * bool(notes)


def preview_sentence(found: SignaturePreview) -> str:
    """Says how much a signature would match, and whether training survived any of it."""
    lines = counted(sum(match.lines for match in found.matches), "line")
    said = f"It matches {lines} in {len(found.matches):,} of {counted(found.files, 'log')}."
    if survived := sum(match.survived for match in found.matches):
        said += f" Training went on after {survived:,} of them, so it may not show a failure."
    return said + f" {found.unsearched:,} more were not searched." * bool(found.unsearched)


def preview_frame(found: SignaturePreview) -> pl.DataFrame:
    """Returns one row for each file that a signature would match."""
    rows = [
        (match.path, match.lines, match.survived, _shortened(match.first.text))
        for match in found.matches[:_MOST_ROWS]
    ]
    return pl.DataFrame(rows, ["File", "Lines", "Survived", "First match"], orient="row")


def _shortened(text: str | None) -> str:
    line = printable(" ".join(TERMINAL_CODE.sub("", text or "").split()))
    return line if len(line) <= _WIDEST else f"{line[: _WIDEST - 1]}…"
