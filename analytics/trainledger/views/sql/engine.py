"""Runs users' SQL over a workspace's tables, in a process that can harm nothing."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from trainledger.books import Analysis
from trainledger.errors import InputError
from trainledger.views.sql import database, sandbox, tables
from trainledger.workspace.cache.keeper import Snapshot
from trainledger.workspace.workspace import Workspace

SECONDS = 30
MEMORY_BYTES = 1 << 30
ROWS = 100_000
RESULT_BYTES = 64 << 20

_POLL_S = 0.1
_AT_ONCE = threading.BoundedSemaphore(2)
_ABOUT_TABLES = ("show", "information_schema", "duckdb_", "pragma", "sqlite_")
_PASSED_ON = ("PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "HOME")

EXAMPLES = {
    "Where each run's time went": """\
SELECT runs.name, account, round(sum(seconds) / 3600, 2) AS hours,
       round(sum(entries.accelerator_hours)) AS accelerator_hours
FROM entries JOIN runs USING (run_id)
GROUP BY run_id, runs.name, account
ORDER BY runs.name, hours DESC""",
    "The ten costliest incidents, with a line of evidence": """\
SELECT time, cause, node, round(lost_s / 3600, 2) AS lost_h,
       (SELECT arg_min(text, line) FROM evidence
        WHERE evidence.incident_id = incidents.incident_id) AS evidence
FROM incidents
ORDER BY lost_s DESC NULLS LAST
LIMIT 10""",
    "Restart phases": """\
SELECT synthetic, phase, round(sum(seconds) / 60, 1) AS minutes
FROM entries JOIN runs USING (run_id)
WHERE account = 'restart_overhead'
GROUP BY ALL
ORDER BY synthetic, minutes DESC""",
    "Servers by faults": """\
SELECT cluster, node, count(*) AS faults, max(time) AS latest,
       string_agg(DISTINCT cause, '; ') AS causes
FROM faults
GROUP BY ALL
ORDER BY faults DESC, node""",
    "Step time by day": """\
SELECT runs.name, time::DATE AS day, count(*) AS records,
       round(median(step_s), 3) AS median_s, round(quantile_cont(step_s, 0.99), 3) AS p99_s
FROM steps JOIN runs USING (run_id)
WHERE NOT warmup
GROUP BY run_id, runs.name, day
ORDER BY runs.name, day""",
    "Jobs by how they ended": """\
SELECT cluster, state, count(*) AS jobs, round(sum(nodes * elapsed_s) / 3600) AS node_hours
FROM jobs
GROUP BY ALL
ORDER BY node_hours DESC NULLS LAST""",
}


@dataclass(frozen=True)
class QueryResult:
    frame: pl.DataFrame
    truncated: bool
    """There were more than `ROWS` rows."""
    seconds: float


def first_example(analysis: Analysis) -> str:
    """Returns an example that has rows to show."""
    if analysis.runs:
        return EXAMPLES["Where each run's time went"]
    return EXAMPLES["Jobs by how they ended" if analysis.has_jobs else "Servers by faults"]


def query(
    workspace: Workspace,
    text: str,
    *,
    books: Snapshot | None = None,
    seconds: float = SECONDS,
    waiting: Callable[[], object] = lambda: None,
) -> QueryResult:
    """Runs DuckDB SQL. Raises `InputError` for a mistake in it, or when it passes a limit.

    `waiting` is called many times a second meanwhile, and ends the query by raising.
    """
    if not text.strip():
        raise InputError("The query is empty. Try: SELECT * FROM runs")
    lowered = text.lower()
    every = any(word in lowered for word in _ABOUT_TABLES)
    names = [name for name in tables.catalogue() if every or name in lowered]
    deadline = time.monotonic() + seconds
    while not _AT_ONCE.acquire(timeout=_POLL_S):
        waiting()
        if time.monotonic() > deadline:
            raise InputError("The server is busy with other queries. Try again in a minute.")
    try:
        began = time.monotonic()
        with database.parquet_files(workspace, names, books) as files:
            frame = _run(text, files, seconds, waiting)
    finally:
        _AT_ONCE.release()
    return QueryResult(frame.head(ROWS), frame.height > ROWS, time.monotonic() - began)


def _run(
    text: str, files: dict[str, Path], seconds: float, waiting: Callable[[], object]
) -> pl.DataFrame:
    request = {
        "sql": text,
        "tables": {name: str(path) for name, path in files.items()},
        "seconds": seconds,
        "memory_bytes": MEMORY_BYTES,
        "rows": ROWS,
        "result_bytes": RESULT_BYTES,
    }
    try:
        done = _in_sandbox(json.dumps(request).encode(), seconds, waiting)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"The query was stopped after {seconds:g} s. Narrow it, or run it on the file that "
            "`trainledger export` writes."
        ) from None
    if done.returncode == sandbox.REFUSED:
        raise InputError(_with_remedy(done.stderr.decode(errors="replace").strip()))
    if done.returncode:
        why = "needed" if done.returncode == sandbox.OUT_OF_MEMORY else "died, perhaps needing"
        raise InputError(
            f"The query {why} more than its {MEMORY_BYTES >> 30} GB of memory. Narrow it, or run "
            "it on the file that `trainledger export` writes."
        )
    return pl.read_ipc_stream(done.stdout)


def _in_sandbox(
    request: bytes, seconds: float, waiting: Callable[[], object]
) -> subprocess.CompletedProcess[bytes]:
    """Runs the request in a process that does not outlive this call, however it ends."""
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    with (
        subprocess.Popen(
            [sys.executable, "-P", "-B", sandbox.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment | {"TZ": "UTC", "OPENBLAS_NUM_THREADS": "1"},
        ) as child,
        ThreadPoolExecutor(1) as thread,
    ):
        try:
            answer = thread.submit(child.communicate, request, seconds)
            while wait([answer], _POLL_S).not_done:
                waiting()
            output, errors = answer.result()
        finally:
            child.kill()
    return subprocess.CompletedProcess(child.args, child.returncode, output, errors)


def _with_remedy(message: str) -> str:
    if message.startswith("Permission Error") or "configuration has been locked" in message:
        return f"Queries here cannot use files, extensions, settings or the network.\n{message}"
    if message.startswith("Catalog Error: Table with name"):
        return f"{message.splitlines()[0]}\nThe tables are {', '.join(tables.catalogue())}."
    return message
