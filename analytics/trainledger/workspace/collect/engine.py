"""Polls the sources of a file, each in a thread of its own so that none waits for another."""

import queue
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress

from trainledger.workspace.collect import commands, status
from trainledger.workspace.collect.polling import Poller, PollOutcome
from trainledger.workspace.collect.settings import SourcesFile
from trainledger.workspace.workspace import Workspace

LINGER_S = 10.0
"""How long a round waits for the other polls that began with it. A job's log and its row come from
two sources, and an alert should have both."""
_LONGEST_ROUND_S = 60.0
_SHORTEST_REST_S = 0.2
_STOPPING_S = 3.0
_LIVE_S = 15.0
"""With an interval under this, open pages look for changes every second."""


def collect_once(
    workspace: Workspace, file: SourcesFile, clock: Callable[[], float] = time.time
) -> list[PollOutcome]:
    """Polls each source once, and returns the outcomes in the file's order."""
    _forget_removed(workspace, file, clock())
    stop, outcomes = threading.Event(), dict[str, PollOutcome | None]()

    def poll(poller: Poller) -> None:
        outcomes[poller.name] = poller.poll(stop)

    pollers = [Poller(workspace, file, each, is_single=True, clock=clock) for each in file.sources]
    threads = _start(poll, pollers)
    try:
        for thread in threads:
            thread.join()
    finally:
        _stop(stop, threads)
    return [outcome for poller in pollers if (outcome := outcomes.get(poller.name))]


def rounds(workspace: Workspace, file: SourcesFile) -> Generator[list[PollOutcome], None, None]:
    """Polls each source at its interval until this is closed, and yields the polls that end.

    A round comes at least once a minute, even if it is empty because every source hangs.
    """
    _forget_removed(workspace, file, time.time())
    pollers = [Poller(workspace, file, configured) for configured in file.sources]
    shortest_s = min(_LONGEST_ROUND_S, *(poller.interval_s for poller in pollers))
    stop, ended = threading.Event(), queue.SimpleQueue[PollOutcome]()
    began: dict[str, float] = {poller.name: time.monotonic() for poller in pollers}

    def keep_polling(poller: Poller) -> None:
        due = start = time.monotonic()
        while not stop.wait(min(max(0.0, due - time.monotonic()), threading.TIMEOUT_MAX)):
            began[poller.name] = time.monotonic()
            outcome = poller.poll(stop)
            del began[poller.name]
            if outcome:
                ended.put(outcome)
            # Polls keep to one beat, so that sources with the same interval share a round.
            rested = time.monotonic() + _SHORTEST_REST_S
            due = rested + (start - rested) % poller.interval_s

    threads = _start(keep_polling, pollers)
    try:
        while True:
            if shortest_s < _LIVE_S:
                workspace.layout.beat()
            yield _next_round(ended, began, shortest_s)
    finally:
        _stop(stop, threads)


def _next_round(
    ended: queue.SimpleQueue[PollOutcome], began: dict[str, float], interval_s: float
) -> list[PollOutcome]:
    found, linger_s = [], min(LINGER_S, interval_s / 2)
    with suppress(queue.Empty):
        found.append(ended.get(timeout=interval_s))
        latest = time.monotonic() + linger_s
        while True:
            until = min(latest, max(began.copy().values(), default=0) + linger_s)
            found.append(ended.get(timeout=max(0.0, until - time.monotonic())))
    return found


def _start(work: Callable[[Poller], None], pollers: list[Poller]) -> list[threading.Thread]:
    def run(poller: Poller) -> None:
        with suppress(KeyboardInterrupt):  # Polars raises Ctrl-C in whichever thread is using it.
            work(poller)

    threads = [threading.Thread(target=run, args=[poller], daemon=True) for poller in pollers]
    for thread in threads:
        thread.start()
    return threads


def _stop(stop: threading.Event, threads: list[threading.Thread]) -> None:
    """Gives the polls a moment to store what they have. One that is cut off loses nothing."""
    stop.set()
    commands.end_all()
    deadline = time.monotonic() + _STOPPING_S
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))


def _forget_removed(workspace: Workspace, file: SourcesFile, now: float) -> None:
    """Stops listing the sources that this file no longer has, or they would be stale for ever."""
    with workspace.layout.writing():
        names = {configured.name for configured in file.sources}
        for known in status.read(workspace.layout):
            is_ours = known.file == file.label and (known.is_local or known.is_unattended(now))
            if is_ours and known.name not in names:
                status.forget(workspace.layout, known.name)
