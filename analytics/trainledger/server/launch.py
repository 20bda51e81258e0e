"""Checks the server's settings, and replaces this process with Streamlit."""

import errno
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from trainledger import processes
from trainledger.errors import InputError
from trainledger.locations import APP_DIR, workspace_dir
from trainledger.server import access, keys
from trainledger.workspace.store.layout import WorkspaceFolders

_USUAL_PORTS = range(8501, 8601)


def serve(
    host: str, port: int | None, public_url: str | None, sign_in: str | None, workspace: Path | None
) -> NoReturn:
    """Starts the dashboard. Bad settings raise `InputError` before Streamlit is loaded."""
    folder = workspace_dir(workspace).absolute()
    given = {
        access.PUBLIC_URL: public_url,
        access.SIGN_IN: sign_in,
        "TRAINLEDGER_WORKSPACE": str(folder),
    }
    os.environ.update({name: value for name, value in given.items() if value})
    allowed = access.from_environment(host, folder)
    port = _free_port(host, port)
    if allowed.keys:  # A script may read them as soon as the port is open.
        with suppress(OSError, InputError):  # The server tries again, and reports a failure.
            keys.save(WorkspaceFolders(folder), allowed.keys)
    # Flags outrank any Streamlit configuration that the user has for other apps.
    settings = {
        "server.address": host,
        "server.port": port,
        "server.baseUrlPath": allowed.base.lstrip("/"),
        "server.headless": "true",
        "server.enableStaticServing": "false",
        "browser.gatherUsageStats": "false",
        "logger.hideWelcomeMessage": "true",
    }
    if not allowed.is_local:
        settings["client.showErrorDetails"] = "none"
    flags = [f"--{name}={value}" for name, value in settings.items()]
    # -P: a pages/ or an app.py in the current folder must not be taken for ours.
    run = ["-P", "-m", "streamlit", "run", str(APP_DIR / "app.py")]
    processes.tune_libraries()
    # Each page is drawn in a new thread, and glibc would keep what it freed in that one's arena.
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")
    os.environ.setdefault("POLARS_THP", "1")  # Large pages make up for what Polars gives back.
    os.execv(sys.executable, [sys.executable, *run, *flags])


def _free_port(host: str, wanted: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in [wanted] if wanted else _USUAL_PORTS:
        try:
            with socket.create_server((host, port), family=family):
                return port
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise InputError(
                    f"--host: cannot listen on {host!r}. Give an address of this machine."
                ) from None
    raise InputError(f"--port: {port} is taken or not allowed. Choose another.")
