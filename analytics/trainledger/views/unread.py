"""What helps a user whose files were all passed over."""

from collections.abc import Sequence

from trainledger import readers
from trainledger.records import Source

_MOST_SHOWN = 3


def details(sources: Sequence[Source]) -> list[str]:
    """How a few of the files that no format fits begin, and then the formats, once."""
    unread = [source for source in sources if source.beginning]
    if not unread:
        return []
    shown = [
        f"{source.path} begins:\n" + "\n".join(f"    {x}" for x in source.beginning.split("\n"))
        for source in unread[:_MOST_SHOWN]
    ]
    titles = "; ".join(one.title for one in readers.formats())
    return [*shown, f"Formats that are read: {titles}."]
