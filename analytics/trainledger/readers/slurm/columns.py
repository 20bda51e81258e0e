"""Reads the tables that `sacct` and `sacctmgr` print: fixed width, or delimited and never quoted.

Slurm does not escape a separator or a line break inside a job's name. A row with the wrong number
of fields is therefore repaired from what each column can hold.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from trainledger.readers.base import Input
from trainledger.readers.tables.jobs import parse_job_state
from trainledger.readers.tables.table import column_names

_TITLE_LINES = 30
_MOST_EXTRA_FIELDS = 100
_MOST_FAILED_SEARCHES = 200
_ONE_BYTE_SEPARATOR = b"\x1f"
_UNDERLINE = re.compile(r" *-+(?: +-+)+ *")
_NAME = r"[A-Za-z][A-Za-z0-9]+"
_FIRST_NAME = re.compile(rf" *{_NAME}([^A-Za-z0-9]+)")


def _has_distinct_resources(cell: str) -> bool:
    pairs = [part.partition("=") for part in cell.split(",")]
    return not cell or len({key for key, equals, _ in pairs if equals}) == len(pairs)


_Check = Callable[[str], object]
_TIME = re.compile(r"|None|Unknown|.*[0-9]:[0-9]{2}.*|[0-9]{9,10}").fullmatch
_COUNT = re.compile(r"[0-9.]*[KM]?").fullmatch
_HOST = r"(?:[\w.-]|\[[0-9,-]+\])+"
_CHECKS: dict[str, _Check] = {
    **dict.fromkeys(("jobid", "jobidraw"), re.compile(r"[0-9]+(?:[_+.][^\s=]*)?").fullmatch),
    **dict.fromkeys(("start", "end", "submit", "eligible", "timestart", "timeend"), _TIME),
    **dict.fromkeys(("nnodes", "allocnodes", "ncpus", "alloccpus", "uid", "elapsedraw"), _COUNT),
    **dict.fromkeys(("alloctres", "reqtres"), _has_distinct_resources),
    "state": lambda cell: parse_job_state(cell) or re.fullmatch(r"[A-Z_+*]{4,}", cell),
    **dict.fromkeys(("elapsed", "suspended"), re.compile(r"[0-9:-]*|INVALID").fullmatch),
    "exitcode": re.compile(r"(?:[0-9]+:[0-9]+)?").fullmatch,
    "nodelist": re.compile(rf"|None assigned|{_HOST}(?:,{_HOST})*").fullmatch,
}
_FREE_TEXT = re.compile(r"jobname|.*comment|constraints|submitline|workdir|reason|extra|std.*")
_LISTS = re.compile(r".*tres.*|.*gres|nodelist|flags|partition|licenses")


@dataclass(frozen=True, kw_only=True)
class ColumnLayout:
    """Describes a table's columns and where its rows begin."""

    names: list[str]
    skipped: int = 0
    """Lines above the first row."""
    separator: str = "|"
    spans: list[tuple[int, int]] | None = None
    """Where each column starts and how wide it is, in the fixed-width layout."""


def find_layout(sample: str, is_header: Callable[[set[str]], bool]) -> ColumnLayout | None:
    """Returns the layout of the first header whose lower-case names satisfy `is_header`."""
    lines = sample.split("\n", _TITLE_LINES + 1)[: _TITLE_LINES + 1]
    for at, line in enumerate(lines):
        if len(line) > 10_000:
            continue
        if at + 1 < len(lines) and _UNDERLINE.fullmatch(lines[at + 1]):
            spans = [(rule.start(), len(rule[0])) for rule in re.finditer("-+", lines[at + 1])]
            names = column_names(line[start : start + width].strip() for start, width in spans)
            layout = ColumnLayout(names=names, skipped=at + 2, spans=spans)
        elif (first := _FIRST_NAME.match(line)) and '"' not in line:
            separator = first[1].strip(" ") or first[1]
            cells = line.split(separator)
            if not all(re.fullmatch(f"(?:{_NAME})?", cell.strip()) for cell in cells):
                continue
            layout = ColumnLayout(names=column_names(cells), skipped=at + 1, separator=separator)
        else:
            continue
        if is_header({name.lower() for name in layout.names}):
            return layout
    return None


@dataclass
class Rows:
    """Iterates over a file's rows, as frames with `line` and the `wanted` columns as text."""

    file: Input
    layout: ColumnLayout
    wanted: Collection[str]
    lines: int = 0
    rejected: list[int] = field(default_factory=list)
    """The line numbers of the rows that could not be repaired."""
    cut: bool = False
    """The last line lacks the line break that Slurm prints, so the file may be cut short."""
    _pending: tuple[int, bytes] | None = None
    _failures: int = 0
    _shapes: dict[int, list[int]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        names = [name for name in self.layout.names if name in self.wanted]
        repeated_header = pl.all_horizontal(pl.col(name).eq_missing(name) for name in names)
        for chunk in self.file.chunks():
            while chunk and self.lines < self.layout.skipped:
                chunk, self.lines = chunk.partition(b"\n")[2], self.lines + 1
            if chunk:
                whole = chunk.endswith(b"\n")
                read = self._read_fixed_width if self.layout.spans else self._read_delimited
                frame = read(chunk if whole else chunk + b"\n")
                yield frame.filter(~repeated_header)
                self.cut = not whole
        self._drop_pending()

    def _read_fixed_width(self, chunk: bytes) -> pl.DataFrame:
        text = pl.Series("text", chunk.decode(errors="replace").split("\n")[:-1], pl.String)
        frame = text.to_frame().with_row_index("line", self.lines + 1)
        self.lines += len(text)
        return frame.filter(pl.col("text").str.contains(r"[^\s-]")).select(
            "line",
            *(
                pl.col("text").str.slice(*span).str.strip_chars().alias(name)
                for name, span in zip(self.layout.names, self.layout.spans or (), strict=True)
                if name in self.wanted
            ),
        )

    def _read_delimited(self, chunk: bytes) -> pl.DataFrame:
        separator = self.layout.separator.encode()
        if len(separator) > 1:
            chunk, separator = chunk.replace(separator, _ONE_BYTE_SEPARATOR), _ONE_BYTE_SEPARATOR
        data = np.frombuffer(chunk, np.uint8)
        ends = np.flatnonzero(data == ord("\n")) + 1
        separators = np.diff(np.searchsorted(np.flatnonzero(data == separator[0]), ends), prepend=0)
        regular = separators == len(self.layout.names) - 1
        first, self.lines = self.lines + 1, self.lines + len(ends)
        numbers = np.flatnonzero(regular) + first
        if regular.all():
            self._drop_pending()
            return self._parse(chunk, separator, numbers)
        kept, repaired, done = [], [], 0
        starts = [0, *ends.tolist()]
        for at in np.flatnonzero(~regular).tolist():
            if starts[at] > done:
                self._drop_pending()
                kept.append(chunk[done : starts[at]])
            done = starts[at + 1]
            repaired += self._repair(first + at, chunk[starts[at] : done - 1], separator)
        if done < len(chunk):
            self._drop_pending()
        frame = self._parse(b"".join([*kept, chunk[done:]]), separator, numbers)
        return pl.concat([frame, pl.DataFrame(repaired, frame.schema, orient="row")]).sort("line")

    def _parse(
        self, body: bytes, separator: bytes, numbers: Sequence[int] | np.ndarray
    ) -> pl.DataFrame:
        names = self.layout.names
        frame = pl.read_csv(
            separator.join(b"c%d" % at for at in range(len(names))) + b"\n" + body,
            separator=separator.decode(),
            quote_char=None,
            columns=[at for at, name in enumerate(names) if name in self.wanted],
            infer_schema=False,
            encoding="utf8" if body.isascii() else "utf8-lossy",
        )
        frame.columns = [name for name in names if name in self.wanted]
        return frame.insert_column(0, pl.Series("line", numbers, pl.UInt32))

    def _drop_pending(self) -> None:
        if self._pending:
            self.rejected.append(self._pending[0])
        self._pending = None

    def _repair(self, line: int, text: bytes, separator: bytes) -> list[tuple[object, ...]]:
        """Returns the row that an irregular line holds or completes, if there is one."""
        names = self.layout.names
        if text.count(separator) >= len(names):
            self._drop_pending()
        elif self._pending:
            line, text = self._pending[0], self._pending[1][:100_000] + b" " + text
        elif separator not in text:
            return []  # An empty line, or the rest of the last column.
        parts = text.decode(errors="replace").split(separator.decode())
        self._pending = (line, text) if len(parts) < len(names) else None
        if self._pending:
            return []
        if (cells := self._regroup(parts)) is None:
            self.rejected.append(line)
            return []
        return [(line, *(c for name, c in zip(names, cells, strict=True) if name in self.wanted))]

    def _regroup(self, parts: list[str]) -> list[str] | None:
        """Joins `parts` into one cell for each column, or returns None if they do not fit.

        The grouping that last fitted this many parts is tried first, because a search is slow.
        """
        names = [name.lower() for name in self.layout.names]
        join = self.layout.separator.join
        for fresh in (False, True):
            if fresh and self._failures < _MOST_FAILED_SEARCHES:
                shape = self._shapes[len(parts)] = _find_column_ends(
                    names, parts, self.layout.separator
                )
                self._failures += not shape
            if ends := self._shapes.get(len(parts)):
                cells = [join(parts[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
                checked = zip(map(_CHECKS.get, names), cells, strict=True)
                if all(check(cell.strip()) for check, cell in checked if check):
                    return cells
        return None


def _find_column_ends(names: list[str], parts: list[str], separator: str) -> list[int]:
    """Returns where each column ends among `parts`, such that every cell is valid for its column.

    The list is empty if there is no such grouping.
    """
    extra = len(parts) - len(names)
    if extra > _MOST_EXTRA_FIELDS:
        return []
    ways: dict[int, list[int]] = {0: []}
    for at, name in enumerate(names):
        may_hold_separator = (
            _FREE_TEXT.fullmatch(name)
            or (separator == "," and _LISTS.fullmatch(name))
            or (separator == " " and name in ("state", "nodelist"))
        )
        check = _CHECKS.get(name)
        reached: dict[int, list[int]] = {}
        for start, ends in sorted(ways.items(), reverse=name != "nodelist"):
            for end in range(start + 1, at + extra + 2 if may_hold_separator else start + 2):
                if end in reached:
                    continue
                if not check or check(separator.join(parts[start:end]).strip()):
                    reached[end] = [*ends, end]
        ways = reached
    return ways.get(len(parts), [])
