"""Reads JSON lines that differ in their digits alone as a matrix of bytes.

A step log is millions of such lines. One of them is parsed as JSON and becomes the template; the
others are compared with it byte by byte, which is several times quicker than parsing each.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Fields = Mapping[str, type[pl.String] | type[pl.Float64]]
Offsets = NDArray[np.intp]
Bytes = NDArray[np.uint8]

_WORTHWHILE_LINES = 500
_LONGEST_LINE = 300
_TEMPLATES_PER_LENGTH = 3


@dataclass(frozen=True)
class _Template:
    lowest: Bytes
    leeway: Bytes
    """How far above `lowest` each byte may be: 9 in a number, else 0."""
    numbers: Mapping[str, tuple[slice, slice]]
    """Where the digits before and after each number's point are."""
    texts: Mapping[str, str]


def read_alike(
    text: bytes, edges: Offsets, lines: Offsets, fields: Fields
) -> tuple[list[pl.DataFrame], Offsets]:
    """Frames of `line` and `fields` for lines that fit a template, and the places of the others."""
    lengths, frames = np.diff(edges), []
    left = np.ones(lengths.size, dtype=bool)
    counts = np.bincount(np.minimum(lengths, _LONGEST_LINE))[:_LONGEST_LINE]
    for length in np.flatnonzero(counts >= _WORTHWHILE_LINES).tolist():
        windows = sliding_window_view(np.frombuffer(text, np.uint8), length)
        at = np.flatnonzero(lengths == length)
        for _ in range(_TEMPLATES_PER_LENGTH):
            if at.size < _WORTHWHILE_LINES:
                break
            rows = windows[edges[at]]
            if (template := _template(rows[at.size // 2].tobytes(), fields)) is None:
                break
            rows -= template.lowest  # a byte below it wraps round to a large one
            fits = np.ones(at.size, dtype=bool)
            fits[np.flatnonzero(rows > template.leeway) // length] = False
            columns = {
                name: (_value(rows[:, whole]) + _fraction(rows[:, fraction]))[fits]
                for name, (whole, fraction) in template.numbers.items()
            }
            frame = pl.DataFrame({"line": lines[at[fits]].astype(np.uint32), **columns})
            frames.append(frame.with_columns(**{k: pl.lit(v) for k, v in template.texts.items()}))
            left[at[fits]] = False
            at = at[~fits]
    return frames, np.flatnonzero(left)


def _template(line: bytes, fields: Fields) -> _Template | None:
    """None unless the line is an object of `fields` alone, with plain decimal numbers."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    if not isinstance(entry, dict) or entry.keys() != fields.keys():
        return None
    lowest, leeway = np.frombuffer(line, np.uint8).copy(), np.zeros(len(line), np.uint8)
    numbers, texts = {}, {}
    for name, kind in fields.items():
        key = json.dumps(name).encode()
        if line.count(key) != 1:
            return None
        if kind == pl.String and isinstance(entry[name], str) and entry[name].isprintable():
            texts[name] = entry[name]
            continue
        found = re.search(re.escape(key) + rb"\s*:\s*(\d{1,15})\.?(\d{0,15})\s*[,}]", line)
        if not found or kind == pl.String:
            return None
        numbers[name] = slice(*found.span(1)), slice(*found.span(2))
        for digits in numbers[name]:
            lowest[digits], leeway[digits] = ord("0"), 9
    return _Template(lowest, leeway, numbers, texts)


def _value(digits: Bytes) -> NDArray[np.float64]:
    """Exact, since fifteen digits fit a float."""
    return np.einsum("ij,j->i", digits, 10.0 ** np.arange(digits.shape[1])[::-1])  # type: ignore[no-any-return]


def _fraction(digits: Bytes) -> NDArray[np.float64]:
    return _value(digits) / float(10 ** digits.shape[1])
