"""Fetches the servers from `sinfo`, for the cluster's capacity."""

import os
import pwd
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from trainledger import hosts
from trainledger.errors import InputError
from trainledger.workspace.collect.sources.slurm import tables
from trainledger.workspace.collect.sources.slurm.commands import (
    SlurmClient,
    line,
    timestamp,
    with_zone,
)

FILE = "nodes.txt"
_HEADER = ("NODELIST", "GRES", "Installed", "UnlistedSince")
_ROW = re.compile(r"(?m)^([^|\s]+)\|([^|\n]*)\|([^|\s]*)\s*$")


@dataclass(kw_only=True)
class InventoryCursor:
    """The servers that were ever in the chosen partitions."""

    checked: float | None = None
    servers: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    """The cells that follow a server's name in the file, by the host list of those that share
    them. One is installed at the look before its first, and removed at the look after its last."""
    is_stored: bool = False

    def by_node(self) -> dict[str, tuple[str, str, str]]:
        return {node: row for nodes, row in self.servers.items() for node in hosts.expand(nodes)}


def fetch(
    client: SlurmClient,
    cursor: InventoryCursor,
    files: tables.TableChanges,
    *,
    now: float,
    partitions: Collection[str],
    has_all_jobs: bool,
) -> None:
    """Adds the inventory to `files`, and moves `cursor`.

    None is stored if the servers also run jobs that are not collected, whose hours would be
    counted as idle.
    """
    text = client.run("sinfo", "--local", "--all", "--Node", "--noheader", "--format=%N|%G|%R")
    rows = _ROW.findall(text)
    resources = {node: gres for node, gres, part in rows if not partitions or part in partitions}
    if unknown := sorted(set(partitions) - {part for _, _, part in rows}):
        raise InputError(
            f"sinfo lists no server in the partition {unknown[0]}. Check `partitions`."
        )
    is_shared = partitions and any(n in resources and part not in partitions for n, _, part in rows)
    servers = {
        node: (gres, installed, removed or with_zone(timestamp(now)))
        for node, (gres, installed, removed) in cursor.by_node().items()
    }
    last_look = with_zone(timestamp(cursor.checked)) if cursor.checked else ""
    for node, gres in resources.items():
        servers[node] = gres, servers[node][1] if node in servers else last_look, ""
    lines = [line([node, *servers[node]]) for node in sorted(servers)]
    is_wanted = has_all_jobs and not is_shared
    if is_wanted or cursor.is_stored:
        files.replace(FILE, _HEADER, lines if is_wanted else ())
    cursor.checked, cursor.is_stored = now, is_wanted
    alike = defaultdict(list)
    for node, row in servers.items():
        alike[row].append(node)
    cursor.servers = {hosts.compress(nodes): row for row, nodes in alike.items()}


def hidden_records(client: SlurmClient) -> Sequence[str]:
    """Returns which of `jobs` and `events` the database's `PrivateData` keeps from this user."""
    if os.geteuid() == 0:
        return []
    # The database's settings are printed after the controller's, and so replace them.
    text = client.run("sacctmgr", "show", "configuration")
    settings = dict(re.findall(r"(?m)^(\w+) *= *(.*)$", text))
    hidden = [kind for kind in ("jobs", "events") if kind in settings.get("PrivateData", "")]
    if not hidden or settings.get("SlurmUser", "").endswith(f"({os.geteuid()})"):
        return []
    user = pwd.getpwuid(os.geteuid()).pw_name
    level = client.run("sacctmgr", "-nP", "show", "user", f"Names={user}", "format=AdminLevel")
    return [] if re.search("Operator|Admin", level) else hidden
