"""What a user should know about a file or a run, as a value. `views.notices` words it."""

from dataclasses import dataclass

from trainledger.errors import InputError

Fact = str | int | float | None


@dataclass(frozen=True, kw_only=True)
class Notice:
    code: str
    """Says what happened, such as `zone_assumed`."""
    source_id: str | None = None
    line: int | None = None
    run_id: str | None = None
    facts: tuple[tuple[str, Fact], ...] = ()
    """The names and figures that its sentence needs."""


def notice(
    code: str, *, source_id: str | None = None, line: int | None = None, **facts: Fact
) -> Notice:
    """A reader leaves out `source_id`, and the ledger `run_id`: both are filled in later."""
    return Notice(code=code, source_id=source_id, line=line, facts=tuple(sorted(facts.items())))


def refusal(error: InputError) -> Notice:
    """Why a file could not be read, from the error that its reader raised."""
    return notice("refused", text=error.message, remedy=error.remedy, on_page=error.on_page)
