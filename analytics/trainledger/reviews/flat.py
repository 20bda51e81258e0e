"""A review for programs: as JSON, and as one table.

Drafts are stored with keys of their own, which are spelt here as the commands spell them.
"""

from typing import Any

import polars as pl

from trainledger.reviews.outline import SYNTHETIC
from trainledger.units import iso, parse_time
from trainledger.views.documents import Document
from trainledger.views.notices import trust_sentence

_TEXTS = ("section", "name", "time", "node", "owner", "detail")
_NUMBERS = ("seconds", "share", "accelerator_hours", "cost_usd", "count")
_RENAMED = {"server": "node", "file": "path"}
_FOR_PEOPLE = {"charts", "chart", "ended", "held", "time_zone"}
"""Drawings, whose form is no promise, and figures that are repeated in words."""


def as_json(part: Any) -> Any:
    """A review, or a part of one."""
    if isinstance(part, list | tuple):
        return [as_json(item) for item in part]
    if not isinstance(part, dict):
        return part
    return {
        _RENAMED.get(key, key): _instant(item) if key == "made" else as_json(item)
        for key, item in part.items()
        if key not in _FOR_PEOPLE
    }


def _instant(made: str) -> str | None:
    return iso(parse_time(made.removesuffix(" UTC")))


def spreadsheet(review: Document) -> pl.DataFrame:
    """One table for a spreadsheet, to be filtered by `section`."""
    rows: list[Document] = []

    def add(section: str, name: str, **cells: object) -> None:
        rows.append({"section": section, "name": name, **cells})

    add("review", review["title"], time=review["published"], owner=review["author"])
    marked = SYNTHETIC if review["run"]["synthetic"] else None
    add(
        "run", review["run"]["name"], time=review["period"], seconds=review["wall_s"], detail=marked
    )
    for ratio in ("ett", "goodput", "paced_goodput"):
        add("figure", ratio, share=review[ratio])
    if "trust" in review:
        add("figure", "trust", detail=trust_sentence(review))
    add(
        "figure",
        "lost",
        accelerator_hours=review["lost_accelerator_hours"],
        cost_usd=review["lost_usd"],
    )
    add("figure", "slip", seconds=review["slip_s"])
    add("figure", "failures", count=review["failures"])
    for row in review["ledger"]:
        add("account", row["account"], **{key: row.get(key) for key in _NUMBERS})
    for phase, seconds in review["restart_phases"].items():
        add("phase", phase, seconds=seconds)
    for one in review["incidents"]:
        cells = {key: one[key] for key in ("time", "accelerator_hours", "cost_usd")}
        cells |= {"node": one["server"], "seconds": one["lost_s"], "count": one["interruptions"]}
        add("incident", one["cause"], detail=one["category"], **cells)
        for line in one.get("evidence", ()):
            add("evidence", f"{line['file']}:{line['line']}", time=one["time"], detail=line["text"])
    for one in review["repeat_offenders"]:
        cells = {"node": one["server"], "count": one["failures"], "seconds": one["lost_s"]}
        add("repeat_offender", one["server"], detail="; ".join(one["causes"]), **cells)
    for one in review["actions"]:
        detail = "; ".join(filter(None, (one["status"], one["gain"])))
        add("action", one["text"], time=one["due"], owner=one["owner"], detail=detail)
    for pin in review["pins"]:
        add("pin", pin["page"], owner=pin["author"], detail=pin["sentence"])
    for one in review["corrections"]:
        add("correction", one["text"], owner=one["author"], detail=one["about"])
    for note in review["not_covered"]:
        add("not_covered", note)
    for one in review["inputs"]:
        add("input", one["file"], detail=one["sha256"])
    schema = dict.fromkeys(_TEXTS[:2], pl.String) | dict.fromkeys(_NUMBERS, pl.Float64)
    frame = pl.DataFrame(rows, schema=schema | dict.fromkeys(_TEXTS[2:], pl.String))
    return frame.with_columns(pl.col(_NUMBERS[:-1]).round(6), pl.col("count").cast(pl.Int64))
