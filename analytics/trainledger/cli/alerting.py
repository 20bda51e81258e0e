"""Alerts as `import --watch` and `collect` raise them: printed, and posted to a webhook."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import httpx

from trainledger.alerts import StaleSource, words
from trainledger.alerts.journal import KEPT_S, Journal
from trainledger.alerts.monitor import Monitor
from trainledger.alerts.webhook import Sender, checked_url, inherit
from trainledger.books import Analysis
from trainledger.cli import output
from trainledger.errors import InputError
from trainledger.units import parse_duration
from trainledger.workspace import Workspace
from trainledger.workspace.collect import checkpoints, status
from trainledger.workspace.collect.polling import PollOutcome
from trainledger.workspace.collect.settings import SourcesFile
from trainledger.workspace.store import address

_WEBHOOK = "TRAINLEDGER_WEBHOOK"


@dataclass(frozen=True)
class Alerts:
    """Raises the alerts of one process."""

    workspace: Workspace
    monitor: Monitor
    sender: Sender | None
    say: Callable[[str], object]

    def check(
        self,
        analysis: Analysis,
        modified: Mapping[str, float] | None = None,
        stale: Sequence[StaleSource] = (),
        read_until: float | None = None,
    ) -> None:
        """Prints and queues what is news. See `Monitor.check`."""
        raised = self.monitor.check(analysis, modified or {}, stale, time.time(), read_until)
        if raised and self.sender:
            self.sender.wake()
        for alert in raised:
            self.say(words.for_terminal(alert))

    def check_polls(
        self, analysis: Analysis, file: SourcesFile, polls: Sequence[PollOutcome]
    ) -> None:
        """Does `check` after a round of the collector."""
        now, names = time.time(), {configured.name for configured in file.sources}
        statuses = {found.name: found for found in status.read(self.workspace.layout)}
        statuses |= {poll.status.name: poll.status for poll in polls}
        ours = [found for name, found in statuses.items() if name in names]
        stale = [
            StaleSource(found.name, found.last_success, found.error)
            for found in ours
            # Without an error, it is this process that was away or busy, not the source.
            if found.is_stale(now) and found.error
        ]
        read_until = min((found.last_success or 0 for found in ours), default=0)
        self.check(analysis, _just_read(self.workspace, polls, now), stale, read_until)


def _just_read(workspace: Workspace, polls: Sequence[PollOutcome], now: float) -> dict[str, float]:
    """Returns the recent files of the sources that answered, so no outage looks like silence."""
    answered = {poll.status.name: poll for poll in polls if not poll.status.error}
    keys = {key for key, known in checkpoints.latest(workspace).items() if known.name in answered}
    found = {
        source.id: now
        for batch in workspace.imports()
        if batch.collector in keys and batch.created > now - KEPT_S
        for source in batch.sources
        if source.collected
    }
    for poll in answered.values():
        found |= poll.modified
    return found


def silence_limit(typed: str | None) -> float | None:
    """Reads `--silent-after`."""
    seconds = parse_duration(typed, "--silent-after") if typed else None
    if seconds == 0:
        raise InputError("--silent-after: it must be longer than 0, such as 10m.")
    return seconds


def webhook_url(typed: str | None) -> tuple[str, httpx.URL | None]:
    """Returns `--webhook` or else the variable, as it was given and checked."""
    given = (typed or os.environ.get(_WEBHOOK, "")).strip()
    return given, checked_url(given, "--webhook" if typed else _WEBHOOK) if given else None


@contextmanager
def alerting(
    workspace: Workspace,
    say: Callable[[str], object],
    webhook: str | None = None,
    silent_after_s: float | None = None,
    watched: Sequence[Path] | None = None,
) -> Iterator[Alerts]:
    """Starts to alert. On a first start, whatever happened before now is history."""
    given, url = webhook_url(webhook)
    address.known(workspace.layout)  # A mistyped variable is refused now, not at the first failure.
    journal, sender = Journal(workspace.layout, given), None
    if url:
        inherit(journal)
        sender = Sender(url, journal, lambda text: output.warn([text]))
    monitor = Monitor(workspace, journal, time.time(), silent_after_s, watched)
    with sender.running() if sender else nullcontext():
        yield Alerts(workspace, monitor, sender, say)
