"""Runs Slurm's client commands, so that neither the user's settings nor a job's text mislead."""

import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from trainledger.errors import InputError
from trainledger.workspace.collect import commands

Row = dict[str, str]

_USERS_SETTINGS = re.compile(r"(?:SACCT|SACCTMGR|SQUEUE|SINFO)_|SLURM_(?:CLUSTERS|DEBUG_FLAGS)")
_FIXED_SETTINGS = {"TZ": "UTC0", "SLURM_TIME_FORMAT": "standard", "LC_ALL": "C"}
_TOO_MUCH = re.compile(r"Too wide of a date range|exceeds size limit")
_NO_DATABASE = re.compile(r"(?i)error: .*(?:slurmdbd|database|persist|accounting storage)")
_REMEDIES = {
    "storage is disabled|not running a supported accounting": "This cluster keeps no accounts, "
    "so collect its logs with a [[folder]] source.",
    "configuration source|slurm.conf": "Set `conf` to the path of the cluster's slurm.conf.",
    "(?i)invalid user": "Correct `users`.",
    "(?i)munge|authenticat": "Check that MUNGE runs on this machine.",
    "(?i)slurmdbd|database|persist": "Check that slurmdbd runs. Nothing is lost meanwhile.",
    "(?i)controller": "Check that slurmctld runs.",
}


class TooMuch(InputError):
    """Slurm refused a query for its size."""


@dataclass(frozen=True, kw_only=True)
class SlurmClient:
    """Asks one cluster. Every time that it gives or takes is in UTC."""

    conf: str | None
    timeout_s: float

    def run(self, *command: str) -> str:
        """Returns a command's output, or raises `InputError` with what it said."""
        settings = dict[str, str | None].fromkeys(filter(_USERS_SETTINGS.match, os.environ))
        settings |= _FIXED_SETTINGS | ({"SLURM_CONF": self.conf} if self.conf else {})
        try:
            done = commands.run(command, self.timeout_s, settings)
        except commands.CommandFailed as error:
            raise _failure(command[0], error.stderr or f"exit status {error.status}") from None
        said = done.stderr.decode(errors="replace")
        if _TOO_MUCH.search(said) or _NO_DATABASE.search(said):
            raise _failure(command[0], said)
        return done.stdout.decode(errors="replace")

    def sacct(self, fields: Sequence[str], *options: str) -> list[Row]:
        """Returns records from the accounting database, every requeue among them."""
        mark = _separator()
        layout = ("--noheader", "--parsable", f"--delimiter={mark}", f"--format={','.join(fields)}")
        text = self.run("sacct", "--local", "--duplicates", "--noconvert", *layout, *options)
        return _rows("sacct", text, mark, fields)

    def squeue(self, fields: Sequence[str], *options: str) -> list[Row]:
        """Returns the jobs that the controller knows, which keeps ended ones for `MinJobAge`."""
        mark = _separator()
        layout = ("--noheader", "--Format=" + ",".join(f"{field}:{mark}" for field in fields))
        text = self.run("squeue", "--local", "--all", "--states=all", *layout, *options)
        return _rows("squeue", text, mark, fields)


def _failure(command: str, said: str) -> InputError:
    last = re.sub(r"^(?:\w+: )?(?:error|fatal): ", "", said.strip().rpartition("\n")[2])
    last = last[:300].rstrip(". ")
    if _TOO_MUCH.search(said):
        return TooMuch(f"{command} failed: {last}. Narrow the source, as with `partitions`.")
    known = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, said))
    return InputError(f"{command} failed: {last}. {next(known, f'Try {command} by hand.')}")


def _separator() -> str:
    """Slurm escapes nothing, so with a known separator a job's name could forge whole records."""
    return f"|{secrets.token_hex(6)}|"


def _rows(command: str, text: str, mark: str, fields: Sequence[str]) -> list[Row]:
    *cells, rest = text.split(mark)
    if rest.strip() or len(cells) % len(fields):
        raise InputError(
            f"{command} printed something other than the fields that were asked for. If it is a "
            "site's wrapper, put Slurm's own commands first on PATH."
        )
    starts = range(0, len(cells), len(fields))
    # The first field is an id. Before it is the last row's line break, or a site's banner.
    return [
        dict(zip(fields, cells[at : at + len(fields)], strict=True))
        | {fields[0]: cells[at].rpartition("\n")[2]}
        for at in starts
    ]


def timestamp(seconds: float) -> str:
    """Formats a time as Slurm takes it."""
    return datetime.fromtimestamp(max(seconds, 1), UTC).strftime("%Y-%m-%dT%H:%M:%S")


def seconds_of(cell: str) -> float | None:
    """Parses a time that Slurm printed. It is None for `Unknown` and `None`."""
    return datetime.fromisoformat(f"{cell}Z").timestamp() if cell[:1].isdigit() else None


def with_zone(cell: str) -> str:
    """Marks a time as UTC, so that no setting of the stored file can move it."""
    return f"{cell}Z" if cell[:1].isdigit() else cell


def line(cells: Sequence[str]) -> str:
    """Returns one row of a stored table, whatever its cells hold."""
    plain = (re.sub(r"[\x00-\x1f]", " ", cell).replace("|", "¦") for cell in cells)
    return "|".join(plain) + "\n"
