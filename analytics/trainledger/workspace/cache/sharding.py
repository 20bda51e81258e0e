"""Cuts the results of a booking into shards, and keeps each earlier shard that still holds.

A **unit** is never cut: it is the bundles that are linked together, or files that are no job's
output. It is **shared** if it may bear on any run, as an export or a system log does, or if a
correction applies to it. Shared units have shards of their own, which every booking opens.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import TypeVar

import numpy as np

from trainledger import hosts
from trainledger.workspace.cache.booking import Booker
from trainledger.workspace.cache.bundles import row_keys
from trainledger.workspace.cache.fingerprints import digest
from trainledger.workspace.cache.fleet_clocks import exports_of, possible_start_days
from trainledger.workspace.cache.linking import part_number
from trainledger.workspace.cache.results import Shard, ShardBooks, ShownRun, Stages
from trainledger.workspace.cache.shards import hashed, signature

T = TypeVar("T")

SHARD_SIZE = 200
"""A shard is full with this many files and launches."""


@dataclass(eq=False, slots=True)
class _Unit:
    """The keys of its results."""

    part: str | None = None
    is_shared: bool = False
    files: list[str] = field(default_factory=list)
    bundles: list[str] = field(default_factory=list)
    plans: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    shown: list[ShownRun] = field(default_factory=list)


def cut(booker: Booker) -> tuple[tuple[Shard, ...], dict[str, int]]:
    """Returns all shards after a booking, and `Overall.servers`."""
    scope = booker.booking.scope
    store, units = scope.store, {_digest(booker, unit): unit for unit in _units(booker)}
    kept = [s for s in scope.opened if all(map(units.__contains__, store.stages(s).units))]
    for is_shared in (True, False):
        left = {key for key, unit in units.items() if unit.is_shared == is_shared}
        if not left.difference(*(store.stages(shard).units for shard in kept)):
            continue
        kept = [shard for shard in kept if shard.is_full or shard.is_shared != is_shared]
        left.difference_update(*(store.stages(shard).units for shard in kept))
        kept += _write(booker, {key: units[key] for key in left})
    servers = Counter(server for shard in kept for server in store.stages(shard).servers)
    return (*scope.closed, *kept), dict(sorted((scope.closed_servers + servers).items()))


def _units(booker: Booker) -> list[_Unit]:
    files, bundles, linking, groups = booker.files, booker.bundles, booker.linking, booker.groups
    of_part = {
        key: _Unit(key, key in linking.corrected or not groups.corrected.isdisjoint(own))
        for key, own in linking.parts.items()
    }
    of_bundle: dict[str | None, _Unit] = {None: _Unit(is_shared=True)}  # Chains without logs.
    for key, unit in of_part.items():
        unit.bundles += linking.parts[key]
        unit.files += [file for bundle in unit.bundles for file in bundles.members[bundle]]
        unit.is_shared |= any(map(groups.context.is_shared, unit.files))
        of_bundle |= dict.fromkeys(unit.bundles, unit)
    for key, part in linking.first_parts.items():
        of_part[part].plans.append(key)
    for key, bundle in groups.first_bundles.items():
        of_bundle[bundle].groups.append(key)
    for shown in booker.shown:
        of_bundle[groups.first_bundles[shown.group]].shown.append(shown)
    others = [key for key in files.summaries if key not in bundles.of_file]
    return [
        *of_part.values(),
        *(unit for unit in [of_bundle[None]] if unit.groups),
        *(_Unit(is_shared=True, files=[key]) for key in others),
    ]


def _digest(booker: Booker, unit: _Unit) -> str:
    """Returns a hash that changes with any result of the unit."""
    after, bundles = booker.booking.after, booker.bundles
    return digest(
        unit.is_shared,
        [booker.files.keys[key] for key in unit.files],
        [after.bundles.get(bundles.keys.get(key, "")) for key in unit.files],
        [(key, after.needed_rows[bundles.needs[key]].exports) for key in unit.bundles],
        sorted((key, key in booker.plans) for key in unit.plans),
        sorted(unit.groups),
        sorted((shown.group, shown.at, shown.chain) for shown in unit.shown),
    )


def _write(booker: Booker, units: Mapping[str, _Unit]) -> Iterator[Shard]:
    """Neighbours in time go together, so that a day is in few shards."""
    links = booker.linking.keys.sort("part").select("key", "part").to_numpy().T
    parts = np.ascontiguousarray(links[1])

    def place(key: str) -> tuple[object, ...]:
        unit = units[key]
        starts = [shown.sort_key for shown in unit.shown if shown.sort_key]
        return bool(starts), min(starts, default=None), unit.files[:1]

    held, size = dict[str, _Unit](), 0
    for count, key in enumerate(sorted(units, key=place), 1):
        held[key] = unit = units[key]
        runs = (run for group in unit.groups for run in booker.booked[group].runs)
        size += len(unit.files) + sum(run.outline.attempts for run in runs)
        if size >= SHARD_SIZE or count == len(units):
            numbers = [part_number(unit.part) for unit in held.values() if unit.part]
            spans = zip(
                parts.searchsorted(numbers), parts.searchsorted(numbers, "right"), strict=True
            )
            own = [links[:, first:last] for first, last in spans]
            yield _shard(booker, held, own, is_full=size >= SHARD_SIZE)
            held, size = {}, 0


def _shard(
    booker: Booker, units: Mapping[str, _Unit], links: Sequence[np.ndarray], *, is_full: bool
) -> Shard:
    after, bundles, store = booker.booking.after, booker.bundles, booker.booking.scope.store
    every = list(units.values())
    ids = [key for unit in every for key in unit.files]
    own = [key for unit in every for key in unit.bundles]
    plans = _some(after.plans, [key for unit in every for key in unit.plans])
    final = _some(booker.plans, list(plans)).values()
    runs = [run for plan in plans.values() for run in plan.runs]
    lists = {nodes for plan in final for run in plan.runs for nodes in run.node_lists}
    stages = Stages(
        files=_some(after.files, [booker.files.keys[key] for key in ids]),
        bundles=_some(after.bundles, list(_some(bundles.keys, ids).values())),
        needed_rows=_some(after.needed_rows, [bundles.needs[key] for key in own]),
        launches=_some(after.launches, own),
        parts={unit.part: tuple(unit.bundles) for unit in every if unit.part},
        plans=plans,
        units=tuple(units),
        servers=tuple(sorted(set().union(*map(hosts.canonical_names, lists)))),
    )
    files, summaries = stages.files.values(), stages.launches.values()
    books = ShardBooks(
        sources=tuple(file.source for file in files),
        groups=_some(booker.booked, [key for unit in every for key in unit.groups]),
        shown=tuple(shown for unit in every for shown in unit.shown),
        offers={key: offer for plan in final for key, offer in plan.offers.items()},
        clock_notices=tuple(found for bundle in summaries for found in bundle.notices),
        with_events=tuple(file.source.id for file in files if "events" in file.rows),
        only_loading=tuple(key for bundle in summaries for key in bundle.only_loading),
    )
    jobs = [job for bundle in summaries for job in bundle.job_clocks]
    keys: set[Hashable] = {("mark", job) for run in runs for job in run.job_ids}
    keys.update(("mark", mark) for key in ids if key in bundles.keys for mark in bundles.marks(key))
    keys.update(row_keys(row for bundle in summaries for row in bundle.used_rows))
    keys.update(("export", key) for job in jobs for key in exports_of(job))
    hashes = np.array([list(map(hashed, keys)), [0] * len(keys)], np.int64)
    sketches = [file.sketch for file in files if file.sketch]
    open_days = [sketch.days for sketch in sketches if not sketch.numbered]
    open_days += [rows.days for rows in stages.needed_rows.values()]
    days = [*open_days, *(sketch.days for sketch in sketches), *(run.days for run in runs)]
    days += map(possible_start_days, jobs)
    days += (begun for sketch in sketches for _, begun in sketch.starts)
    return Shard(
        books=store.put(books),
        stages=store.put(stages),
        keys=store.put_keys(np.hstack([hashes, *links])),
        listed=" ".join(ids),
        signature=signature(ids, booker.files.stored),
        days=reduce(or_, days, 0),
        open_days=reduce(or_, open_days, 0),
        is_shared=every[0].is_shared,
        is_full=is_full,
    )


def _some(entries: Mapping[str, T], keys: Sequence[str]) -> dict[str, T]:
    return {key: entries[key] for key in keys if key in entries}
