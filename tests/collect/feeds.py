"""Synthetic sources for testing the collector itself, and ways to look at what it stored."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from trainledger.records import ReadOptions
from trainledger.workspace.collect import engine, settings
from trainledger.workspace.collect.base import Batch, CollectorSource
from trainledger.workspace.store.originals import open_original

HEADER = b"JobID|JobName|State|Start|End|NodeList\n"


def job_rows(first, last):
    row = "{}|synthetic|COMPLETED|2026-03-02T08:00:00|2026-03-02T09:00:00|gpu001\n"
    return "".join(map(row.format, range(first, last))).encode()


def summary(count):
    """What a `Feed` replaces its second file with. It is often shorter than the last."""
    return f"{count} rows{'.' * (-count % 7)}\n".encode()


@dataclass(frozen=True, kw_only=True)
class Feed(CollectorSource):
    """Pages through the whole lines of a file, as through a service's records."""

    kind: ClassVar[str] = "feed"
    path: str
    page: int = 3

    def fetch(self, cursor, now):
        lines = [line + b"\n" for line in Path(self.path).read_bytes().split(b"\n")[:-1]]
        for first in range(cursor.get("rows", 0), len(lines), self.page):
            count = min(first + self.page, len(lines))
            yield Batch(
                cursor={"rows": count},
                appended={"jobs.txt": b"".join(lines[first:count])},
                headers={"jobs.txt": HEADER},
                replaced={"summary.txt": summary(count)},
            )

    @classmethod
    def template(cls):
        return '[[feed]]\npath = "feed"', False


def scripted(fetch, name="scripted", secrets=(), **fields):
    """A source whose `fetch(cursor, now)` is given."""

    class Scripted(CollectorSource):
        kind = "scripted"
        template = None

        def fetch(self, cursor, now):
            return fetch(cursor, now)

        def secrets(self):
            return secrets

    source = Scripted(name=name, **fields)
    options = ReadOptions(timezone=source.timezone, cluster=source.cluster)
    return settings.Configured(name=name, source=source, options=options, target=name)


def file_of(*configured, interval_s=60):
    return settings.SourcesFile(
        path=Path("/sources.toml"), sources=configured, interval_s=interval_s
    )


def written(folder, text, name="sources.toml"):
    (folder / name).write_text(text)
    return settings.load(folder / name)


def collect(workspace, file, now=None):
    """Polls once, at that time. Returns the only outcome, or all of them."""
    outcomes = engine.collect_once(workspace, file, time.time if now is None else lambda: now)
    return outcomes if outcomes[1:] else outcomes[0]


def contents(workspace):
    """Each stored file's path and bytes, sorted."""
    return sorted(
        (source.path, open_original(workspace.layout, source.segments).read())
        for source in workspace.sources().values()
    )


def fed(count, key="feed"):
    """What a workspace holds once a `Feed` of that many `job_rows` is collected."""
    return [
        (f"{key}/jobs.txt", HEADER + job_rows(0, count)),
        (f"{key}/summary.txt", summary(count)),
    ]
