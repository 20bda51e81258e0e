"""Makes a draft from a run, brings it up to date, and pins results to it."""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Any

import plotly.graph_objects as go

from trainledger.books import DEFAULT_PRICE, find_attempt
from trainledger.errors import InputError
from trainledger.reviews import drafts, publishing
from trainledger.reviews.drafts import Draft, Notes
from trainledger.reviews.drawings import drawing
from trainledger.reviews.findings import findings
from trainledger.reviews.masking import Names
from trainledger.units import when
from trainledger.workspace import Workspace

Table = tuple[Sequence[str], Iterable[Sequence[object]]] | list[dict[str, Any]]
"""A header and rows, or a mapping for each row."""
_COMPARED = ("period", "wall_s", "ett", "goodput", "paced_goodput", "failures", "seconds")


def compose(
    workspace: Workspace,
    run: str | None,
    author: str,
    *,
    since: float | None = None,
    until: float | None = None,
    price: float = DEFAULT_PRICE,
) -> Draft:
    """A draft of the run with this id or name, or of the latest. It is not stored."""
    found, now = findings(workspace, run, since, until, price), time.time()
    earlier, carried, names = None, tuple[drafts.Action, ...](), Names.of(workspace.analysis())
    if before := _before(workspace, found["run"]["id"]):
        earlier = {"title": before.notes.title} | {key: before.findings[key] for key in _COMPARED}
        earlier["trust"] = before.findings.get("trust")
        still_open = (one for one in before.notes.earlier_actions if one.status == "open")
        carried = (*before.notes.actions, *still_open)
        names |= before.names
    days = " to ".join(dict.fromkeys(found[end][:10] for end in ("start", "end") if found[end]))
    title = ", ".join(filter(None, [found["run"]["name"], days]))
    return Draft(
        id=drafts.new_id(),
        revision=1,
        created=now,
        author=author,
        edited=now,
        editor=author,
        since=since,
        until=until,
        notes=Notes(title=title, earlier_actions=carried),
        findings=found,
        earlier=earlier,
        names=names.within([found, earlier, [vars(one) for one in carried]]),
    )


def create(workspace: Workspace, run: str | None, author: str, **window_and_price: Any) -> Draft:
    draft = compose(workspace, run, author, **window_and_price)
    with drafts.tables(workspace, write=True) as database:
        drafts.write(database, draft)
    return draft


def _before(workspace: Workspace, run_id: str) -> Draft | None:
    """The run's latest review that was published or has actions. The run's id may be newer."""
    runs = workspace.analysis().runs
    for listed in drafts.listing(workspace):
        place = find_attempt(runs, listed.run_id.removeprefix("r-"))
        if place and place[0].id == run_id:
            draft = drafts.load(workspace, listed.id)
            if draft.notes.actions or publishing.versions(workspace, draft.id):
                return draft
    return None


def refresh(workspace: Workspace, review_id: str, editor: str) -> Draft:
    """The same run, window and price from today's logs. What people wrote or pinned stays."""
    old = drafts.load(workspace, review_id)
    try:
        run = workspace.analysis().run(old.findings["run"]["id"])
    except InputError:
        raise InputError(
            "This review's run is no longer in the workspace. Import it again."
        ) from None
    found = findings(workspace, run.id, old.since, old.until, old.findings["price_usd"])
    names = Names.of(workspace.analysis()).within(found)
    with drafts.tables(workspace, write=True) as database:
        current = drafts.read(database, review_id)
        return drafts.revise(database, current, editor, findings=found, names=current.names | names)


def pin(
    workspace: Workspace,
    review_id: str,
    editor: str,
    *,
    page: str,
    sentence: str,
    inputs: str,
    seed: int | None = None,
    figure: go.Figure | None = None,
    table: Table | None = None,
    caveats: Iterable[str] = (),
) -> Draft:
    """Adds a copy of a result, with what it takes to get it again."""
    header, rows = table if isinstance(table, tuple) else _columns(table or [])
    pinned = {
        "id": secrets.token_hex(6),
        "page": page,
        "sentence": sentence,
        "caveats": list(caveats),
        "chart": None if figure is None else drawing(figure),
        "header": list(header),
        "rows": [[str(cell) for cell in row] for row in rows],
        "inputs": inputs,
        "seed": seed,
        "author": editor,
        "made": when(time.time()),
    }
    names = Names.of(workspace.analysis()).within(pinned)
    with drafts.tables(workspace, write=True) as database:
        current = drafts.read(database, review_id)
        pins = (*current.pins, pinned)
        return drafts.revise(database, current, editor, pins=pins, names=current.names | names)


def _columns(rows: Any) -> tuple[list[str], list[list[object]]]:
    header = list(dict.fromkeys(name for row in rows for name in row))
    return header, [[row.get(name, "") for name in header] for row in rows]


def unpin(workspace: Workspace, review_id: str, editor: str, pin_id: str) -> Draft:
    with drafts.tables(workspace, write=True) as database:
        current = drafts.read(database, review_id)
        kept = tuple(one for one in current.pins if one["id"] != pin_id)
        return drafts.revise(database, current, editor, pins=kept)
