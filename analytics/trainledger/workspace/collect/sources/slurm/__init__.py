"""Collects a Slurm cluster's jobs, node events and servers, and its training jobs' output."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec

from trainledger.config import FieldError
from trainledger.errors import InputError
from trainledger.units import HOUR
from trainledger.workspace.collect.base import Batch, CollectorSource, Cursor
from trainledger.workspace.collect.sources.slurm import events, inventory, jobs, outputs, tables
from trainledger.workspace.collect.sources.slurm.commands import SlurmClient

_LOOK_AGAIN_S = HOUR
"""How often the servers, Slurm's release and this user's rights are looked up."""
_NO_JOBS = "Slurm has listed no job yet. Check `users`, `accounts`, `partitions` and `history_s`."
_HIDDEN = {
    "jobs": "Slurm shows this user only their own jobs (PrivateData), so the cluster's capacity "
    "is left out. Collect as an operator, or set `users`.",
    "events": "Slurm hides node events from this user (PrivateData). Collect as an operator.",
}


@dataclass(kw_only=True)
class _State:
    """The whole cursor."""

    jobs: jobs.JobsCursor
    events: events.EventsCursor
    inventory: inventory.InventoryCursor
    outputs: outputs.OutputsCursor
    fields: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)

    @staticmethod
    def of(cursor: Cursor, since: float) -> "_State":
        """Returns a copy of a stored cursor, or the first one, which starts at `since`."""
        first = {"jobs": {"since": since}, "events": {"since": since}}
        return msgspec.convert(cursor or first | {"inventory": {}, "outputs": {}}, _State)


@dataclass(frozen=True, kw_only=True)
class Slurm(CollectorSource):
    """A `[[slurm]]` table."""

    kind: ClassVar[str] = "slurm"

    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    """Each of these three limits the jobs, unless it is empty."""
    logs: bool = True
    """Whether to copy the output of training jobs."""
    conf: str | None = None
    """The cluster's `slurm.conf`, if it is not the one that Slurm's commands find."""

    def __post_init__(self) -> None:
        for name in ("users", "accounts", "partitions"):
            for value in getattr(self, name):
                if not value.strip() or "," in value or not value.isprintable():
                    raise FieldError(name, f'{value!r} is not one name. Write ["a", "b"].')

    def fetch(self, cursor: Cursor, now: float) -> Iterator[Batch]:
        conf = self.conf and os.path.expanduser(self.conf)  # noqa: PTH111 (Path's may raise)
        if conf and not os.access(conf, os.R_OK):  # Slurm would retry for a minute.
            raise InputError(f"conf: {self.conf} cannot be read. Give the path of slurm.conf.")
        client = SlurmClient(conf=conf, timeout_s=self.timeout_s)
        state = _State.of(cursor, now - self.history_s)
        is_due = abs(now - (state.inventory.checked or 0)) >= _LOOK_AGAIN_S
        if is_due:
            known = client.run("sacct", "--helpformat").split()
            wanted = dict.fromkeys((*jobs.FIELDS, "NTasks"))
            state.fields = [name for name in wanted if name in known]
            state.hidden = list(inventory.hidden_records(client))
        follower = outputs.OutputFollower(
            client=client,
            cursor=state.outputs,
            now=now,
            fields=state.fields,
            queue_filters=self._filters(),
        )
        accounting = jobs.Accounting(
            client=client,
            fields=[name for name in jobs.FIELDS if name in state.fields],
            filters=self._filters() if self.users else ["--allusers", *self._filters()],
        )
        for page in accounting.pages(state.jobs, now):
            files, warnings = page.files, []
            if self.logs:
                follower.note(page.changed)
            if page.is_last:
                follower.end_all_but(state.jobs.running)
                warnings = self._add_servers(client, state, files, now, is_due=is_due)
            copies = follower.copy(is_current=page.is_last) if self.logs else [outputs.Copied()]
            for copied in copies:
                yield Batch(
                    cursor=msgspec.to_builtins(state),
                    appended=files.appended | copied.appended,
                    headers=files.headers,
                    copies=copied.copies,
                    replaced=files.replaced,
                )
                files = tables.TableChanges()
        if state.jobs.listed is None:
            warnings.append(_NO_JOBS)
        if warnings := [*warnings, *follower.warnings()]:
            yield Batch(cursor=msgspec.to_builtins(state), warnings=warnings)

    def _filters(self) -> list[str]:
        """Returns the options that limit the jobs. `sacct` and `squeue` both take them."""
        lists = {"user": self.users, "account": self.accounts, "partition": self.partitions}
        return [f"--{option}={','.join(names)}" for option, names in lists.items() if names]

    def _add_servers(
        self,
        client: SlurmClient,
        state: _State,
        files: tables.TableChanges,
        now: float,
        *,
        is_due: bool,
    ) -> list[str]:
        """Adds the inventory and the node events, and returns warnings. Neither holds up jobs."""
        warnings = [_HIDDEN[kind] for kind in state.hidden if not (kind == "jobs" and self.users)]
        has_all_jobs = not (self.users or self.accounts or "jobs" in state.hidden)
        try:
            if is_due:
                inventory.fetch(
                    client,
                    state.inventory,
                    files,
                    now=now,
                    partitions=self.partitions,
                    has_all_jobs=has_all_jobs,
                )
        except InputError as error:
            warnings.append(f"The list of servers is not up to date, because {error}")
        nodes = set(state.inventory.by_node()) if self.partitions else None
        try:
            if "events" not in state.hidden and nodes != set():
                arrived = state.jobs.since
                events.fetch(client, state.events, files, now=now, arrived=arrived, nodes=nodes)
        except InputError as error:
            warnings.append(f"Node events are not up to date, because {error}")
        return warnings

    @classmethod
    def template(cls) -> tuple[str, bool]:
        text = """\
# Every user's jobs, node events, servers, and the output of the jobs that train.
[[slurm]]
# users = ["ada"]
# accounts = ["pretraining"]
# partitions = ["gpu"]
# logs = false
"""
        return text, shutil.which("sacct") is not None


SOURCE = Slurm
