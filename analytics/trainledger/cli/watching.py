"""The loop of `trainledger import --watch`, which follows files and reports alerts."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path

from trainledger.cli import inputs, output, summary
from trainledger.cli.alerting import alerting, silence_limit
from trainledger.cli.stopping import until_stopped
from trainledger.errors import InputError
from trainledger.records import ReadOptions
from trainledger.units import counted
from trainledger.views.files import imports
from trainledger.workspace import Workspace
from trainledger.workspace.collect.watching import POLL_S, Watcher


def watch(
    workspace: Workspace,
    paths: Sequence[Path],
    options: ReadOptions,
    pool: Executor,
    url: str | None,
    silent_after: str | None,
) -> None:
    """Follows `paths` until Ctrl-C or SIGTERM."""
    silent_after_s = silence_limit(silent_after)
    watcher = Watcher(workspace, paths, options, pool)
    with (
        until_stopped() as raise_if_stopped,
        alerting(workspace, output.log, url, silent_after_s, paths) as alerts,
    ):

        def check() -> None:
            alerts.check(workspace.analysis(pool), watcher.modified)

        with output.progress("Importing") as progress:
            first = watcher.poll(progress)
        if first:
            output.say(imports.sentence(first))
            summary.print_import_warnings(first)
        inputs.booked(workspace, pool)
        check()
        output.log(f"Watching {counted(len(watcher.modified), 'file')}. Press Ctrl-C to stop.")
        named = {file.source.path for file in first.files} if first else set()
        _follow(watcher, check, named, raise_if_stopped)


def _follow(
    watcher: Watcher,
    check: Callable[[], None],
    named: set[str],
    raise_if_stopped: Callable[[], None],
) -> None:
    """Polls for ever. `named` holds the paths that have been reported already."""
    last_error, rest_s = None, POLL_S
    while True:
        raise_if_stopped()
        time.sleep(rest_s)
        began = time.monotonic()
        try:
            imported = watcher.poll()
            for file in imported.files if imported else ():
                if file.status == "added":
                    output.log(f"Following {file.source.path} ({imports.format_of(file.source)}).")
                elif file.status == "refused" and file.source.path not in named:
                    output.log(f"{file.source.path} is not understood yet.")
                named.add(file.source.path)
            check()
            last_error = None
        except InputError as error:  # A full disk may be emptied; the files will still be there.
            raise_if_stopped()
            if last_error != (last_error := str(error)):
                output.warn([f"{last_error} Still watching."])
        # Rest as long as the work took, within reason: a login node is shared.
        rest_s = 5.0 if last_error else min(max(POLL_S, time.monotonic() - began), 3 * POLL_S)
