"""Runs the collector for `trainledger collect`, and says what it does."""

import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import chdir, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from trainledger import config
from trainledger.cli import inputs, output
from trainledger.cli.alerting import alerting, webhook_url
from trainledger.cli.stopping import until_stopped
from trainledger.server.collecting import SOURCES_FILE
from trainledger.units import counted, duration
from trainledger.views.common.encoding import printable
from trainledger.views.files import sources
from trainledger.workspace import Workspace
from trainledger.workspace.collect import engine, settings, status
from trainledger.workspace.collect.masking import FAILURES
from trainledger.workspace.collect.polling import PollOutcome
from trainledger.workspace.collect.settings import SourcesFile
from trainledger.workspace.collect.status import SourceStatus


@contextmanager
def opened(path: Path) -> Iterator[SourcesFile]:
    """Loads a sources file, and works in its folder, where its relative paths start."""
    if not os.access(path.parent, os.X_OK) or not path.parent.is_dir():
        config.read(path)  # Raises, naming the cause.
    with chdir((path := path.absolute()).parent), warnings.catch_warnings(action="ignore"):
        logging.disable()  # The services' clients log addresses and replies, unmasked.
        try:
            yield settings.load(path)
        finally:
            logging.disable(logging.NOTSET)


def check(path: Path) -> None:
    """Raises `InputError` if a collector could not start with this file."""
    with opened(path):
        webhook_url(None)


def once(
    workspace: Workspace, file: SourcesFile, silent_after_s: float | None, *, as_json: bool
) -> bool:
    """Polls each source once. Returns whether all of them succeeded."""
    raised: list[str] = []
    with alerting(workspace, raised.append, None, silent_after_s) as alerts:
        outcomes = engine.collect_once(workspace, file)
        alerts.check_polls(inputs.booked(workspace), file, outcomes)
    statuses, now = [outcome.status for outcome in outcomes], time.time()
    if as_json:
        document = sources.document(statuses, now)
        for listed, outcome in zip(document["sources"], outcomes, strict=True):
            listed["files_changed"] = len(outcome.new_files)
        output.print_json(document)
        for text in raised:
            print(printable(text), file=sys.stderr)
    else:
        for outcome in outcomes:
            output.say(f"{outcome.status.name}: {_result(outcome)}")
        for text in raised:
            output.say(text)
        output.say(f"Workspace: {workspace.path}")
        sys.stdout.flush()
        output.warn(sources.warnings(statuses, now))
    return not any(found.error for found in statuses)


def watch(
    workspace: Workspace, file: SourcesFile, interval_s: float | None, silent_after_s: float | None
) -> None:
    """Polls until Ctrl-C or SIGTERM."""
    file = replace(file, interval_s=interval_s or file.interval_s or settings.DEFAULT_INTERVAL_S)
    listed = (f"{each.name} every {duration(file.interval_of(each))}" for each in file.sources)
    last: dict[str, SourceStatus] = {}
    last_error, masker = None, file.masker()
    with (
        until_stopped() as raise_if_stopped,
        alerting(workspace, output.log, None, silent_after_s) as alerts,
        closing(engine.rounds(workspace, file)) as rounds,
    ):
        if SOURCES_FILE in os.environ:
            _end_with_server()
        output.log(f"Collecting {', '.join(listed)}, into {workspace.path}.")
        raise_if_stopped()
        for outcomes in rounds:
            _log_news(outcomes, last)
            try:
                alerts.check_polls(inputs.booked(workspace), file, outcomes)
                last_error = None
            except FAILURES as error:  # Whatever stops the booking, records must not expire unread.
                raise_if_stopped()
                if last_error != (last_error := masker.describe(error, "Booking the runs")):
                    output.warn([f"{last_error} Still collecting."])
            raise_if_stopped()


def print_status(workspace: Workspace, *, as_json: bool) -> bool:
    """Prints how each source is doing. Returns whether none is failing or stale."""
    statuses, now = status.read(workspace.layout), time.time()
    if as_json:
        output.print_json(sources.document(statuses, now))
    else:
        output.say(sources.sentence(statuses, now))
        if statuses:
            output.print_rows([sources.row(found, now) for found in statuses])
        else:
            output.say(f"Start with `{settings.TO_START}`.")
        sys.stdout.flush()
        output.warn(sources.warnings(statuses, now))
    return all(found.state(now) in ("ok", "starting") for found in statuses)


def _end_with_server() -> None:
    """Stops as on Ctrl-C once the server, which holds the other end of our input, is gone."""

    def wait() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, daemon=True).start()


def _result(outcome: PollOutcome) -> str:
    stored = f"{counted(len(outcome.new_files), 'file')} added or changed"
    if outcome.status.error:
        return f"failed, with {stored}." if outcome.new_files else "failed."
    return f"{stored}." if outcome.new_files else "nothing new."


def _log_news(outcomes: Sequence[PollOutcome], last: dict[str, SourceStatus]) -> None:
    """Logs a source's first poll and every change of its state, but not each poll."""
    for outcome in outcomes:
        now, before = outcome.status, last.get(outcome.status.name)
        if now.error and not (before and before.error == now.error):
            output.log(f"{now.name}: failed. {now.error}")
        elif not now.error and (before is None or before.error):
            output.log(f"{now.name}: {'working again, ' if before else ''}{_result(outcome)}")
        for text in now.warnings:
            if before is None or text not in before.warnings:
                output.log(f"{now.name}: warning: {text}")
        last[now.name] = now
