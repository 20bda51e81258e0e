"""Writes Slurm's records as the exports that the readers know."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

from trainledger.workspace.collect.sources.slurm.commands import line, timestamp


def digest(text: str | bytes) -> str:
    """Returns a short hash, by which a cursor remembers what is stored."""
    data = text.encode() if isinstance(text, str) else text
    return blake2b(data, digest_size=8).hexdigest()


@dataclass(kw_only=True)
class TableChanges:
    """What a batch does to the collected tables. The fields are those of `Batch`."""

    appended: dict[str, bytes] = field(default_factory=dict)
    headers: dict[str, bytes] = field(default_factory=dict)
    replaced: dict[str, bytes] = field(default_factory=dict)

    def replace(self, name: str, header: Sequence[str], lines: Iterable[str]) -> None:
        self.replaced[name] = "".join([line(header), *lines]).encode()

    def append_by_day(
        self, folder: str, header: Sequence[str], lines: Iterable[tuple[float, str]]
    ) -> None:
        """Adds each line to the file of its time's day."""
        days = defaultdict(list)
        for time, text in lines:
            days[f"{folder}/{timestamp(time)[:10]}.txt"].append(text)
        for name, texts in days.items():
            self.headers[name], self.appended[name] = line(header).encode(), "".join(texts).encode()
