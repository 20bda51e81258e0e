"""What the collector asks of a source, and what it promises in return.

A source keeps no state. It is given the cursor of its last stored batch, and yields batches of what
is new since. A batch is stored together with its cursor or not at all, so a source that fails or a
collector that is killed loses nothing and stores nothing twice.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from trainledger.config import Positive
from trainledger.records import ReadOptions
from trainledger.units import DAY

Cursor = Mapping[str, Any]
"""How far a source has been read, as JSON. It is empty before the first batch."""


@dataclass(frozen=True, kw_only=True)
class Copy:
    """Says that a collected file is a copy of jobs' output on disk."""

    path: str
    """The original's absolute path. The copy is shown under it, and analysed as if it lay there."""
    jobs: str
    """See `ReadOptions.jobs`."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One part of what is new. A collected file is named by a relative path of the source's own."""

    cursor: Cursor
    appended: Mapping[str, bytes] = field(default_factory=dict)
    """Whole lines to add to each collected file."""
    headers: Mapping[str, bytes] = field(default_factory=dict)
    """Lines that go first if an `appended` file is new, or has been deleted or pruned since."""
    copies: Mapping[str, Copy] = field(default_factory=dict)
    """What some of the `appended` files are copies of. This may change without new lines."""
    replaced: Mapping[str, bytes] = field(default_factory=dict)
    """The new content of each collected file. Its id stays, and the old content is dropped."""
    on_disk: Sequence[Path] = ()
    """Files and folders to import where they lie. Only what has changed is read."""
    warnings: Sequence[str] = ()
    """What could not be fetched although the source answered, each with its remedy."""


@dataclass(frozen=True, kw_only=True)
class CollectorSource(ABC):
    """One table of the sources file. A subclass adds the fields of its kind."""

    kind: ClassVar[str]
    """The name of its tables, such as `slurm` for `[[slurm]]`."""

    name: str | None = None
    """What pages and metrics call it. Needed only to tell apart two sources of one kind."""
    cluster: str | None = None
    timezone: str | None = None
    """The zone of times that state none."""
    history_s: Positive = 7 * DAY
    """How far back the first fetch goes."""
    timeout_s: Positive = 120
    """The longest wait for one request or command. A batch may take five times as long."""
    interval_s: Positive | None = None
    """How often to fetch, if not as often as the other sources."""

    def read_options(self) -> ReadOptions:
        """Returns how its files are read."""
        return ReadOptions(timezone=self.timezone, cluster=self.cluster)

    @abstractmethod
    def fetch(self, cursor: Cursor, now: float) -> Iterator[Batch]:
        """Yields what is new, in batches that fit in memory. Raises `InputError` if it cannot.

        It runs ahead of the storing, in a thread of its own. Whatever it has yielded is stored,
        even if it raises later.
        """

    def secrets(self) -> Sequence[str]:
        """Returns the secrets that it takes from the environment, to be masked in its errors."""
        return ()

    @classmethod
    @abstractmethod
    def template(cls) -> tuple[str, bool]:
        """Returns a commented table to start from, and whether this machine seems to have one."""
