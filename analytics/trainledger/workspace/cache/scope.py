"""The shards that one booking works on. All others stay as they are, and are mostly not read.

A booking starts from the shared shards and those whose files have changed. Wherever a stage has a
new result, it names the keys and days on which that result could meet or change another run. If a
closed shard has any of them, the booking starts again with that shard open.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence, Set
from functools import cached_property

import numpy as np

from trainledger.workspace.cache.results import Overall, RunGroup, Shard, Stages
from trainledger.workspace.cache.shards import Keys, Shards, hashed, signature
from trainledger.workspace.store import manifests
from trainledger.workspace.store.manifests import Import, StoredSource

_FEW_KEYS = 8
"""Up to this many are found sooner one by one than NumPy is called."""
_FEW_SHARDS = 50
"""Once a booking's starts have passed over this many shards more than there are, all are opened."""


class TooNarrow(Exception):
    """The booking needs closed shards, which `wider` has open."""

    def __init__(self, wider: "Scope") -> None:
        super().__init__()
        self.wider = wider


class Scope:
    """`opened` of the shards of an earlier booking, and the `fresh` files, which none has."""

    def __init__(
        self,
        store: Shards,
        overall: Overall,
        shards: Sequence[Shard],
        opened: Set[Shard],
        fresh: Set[str],
        spent: int = 0,
    ) -> None:
        self.store, self.overall = store, overall
        self._shards, self._fresh, self._spent = shards, fresh, spent
        self.opened = [shard for shard in shards if shard in opened]
        self.closed = [shard for shard in shards if shard not in opened]

    @classmethod
    def of_change(
        cls,
        store: Shards,
        overall: Overall,
        shards: Sequence[Shard],
        stored: dict[str, StoredSource] | None,
    ) -> "Scope":
        """Returns the least that a booking needs. `stored` is None if no file has changed."""
        opened, fresh = {shard for shard in shards if shard.is_shared}, set[str]()
        if stored is not None:
            opened.update(s for s in shards if s.signature != signature(s.files, stored))
            opened.update(s for s in shards if not s.is_full)  # New runs fill these first.
            fresh = set(stored).difference(*(shard.files for shard in shards))
        return cls(store, overall, shards, opened, fresh)

    def whole(self) -> "Scope":
        return Scope(self.store, self.overall, self._shards, set(self._shards), self._fresh)

    def files(self, imports: Sequence[Import]) -> dict[str, StoredSource]:
        """Returns the stored files that are in no closed shard."""
        wanted = set(self._fresh).union(*(shard.files for shard in self.opened))
        return manifests.in_force(imports, wanted)

    @cached_property
    def stages(self) -> Stages:
        """Those of the open shards together."""
        found = Stages()
        for shard in self.opened:
            found.update(self.store.stages(shard))
        return found

    @cached_property
    def groups(self) -> dict[str, RunGroup]:
        every = (self.store.books(shard).groups for shard in self.opened)
        return {key: group for groups in every for key, group in groups.items()}

    @cached_property
    def closed_servers(self) -> Counter[str]:
        """For each server of a closed shard's runs, how many of those shards have it."""
        opened = (server for shard in self.opened for server in self.store.stages(shard).servers)
        return Counter(self.overall.servers) - Counter(opened)

    def link_keys(self) -> Keys:
        """Returns the linker's keys of the open shards."""
        keys = np.hstack([np.empty((2, 0), np.int64), *map(self.store.keys, self.opened)])
        return keys[:, keys[1] != 0]

    def need(self, keys: Iterable[Hashable] = (), days: int = 0, open_days: int = 0) -> None:
        """Raises `TooNarrow` if a closed shard has any of these keys, `days` or `open_days`."""
        self._open(self._find(map(hashed, keys), days, open_days))

    def need_hashes(self, hashes: Iterable[int]) -> None:
        self._open(self._find(hashes, 0, 0))

    def need_all(self) -> None:
        self._open(self.closed)

    def read(self, keys: Iterable[Hashable] = (), days: int = 0) -> list[Stages]:
        """Returns the stages of the closed shards with any of these, which stay closed."""
        return list(map(self.store.stages, self._find(map(hashed, keys), days, 0)))

    def read_all(self) -> list[Stages]:
        return list(map(self.store.stages, self.closed))

    def _find(self, hashes: Iterable[int], days: int, open_days: int) -> list[Shard]:
        wanted = np.unique(np.fromiter(hashes if self.closed else (), np.int64))

        if not (wanted.size or days or open_days):
            return []
        singles = wanted.tolist() if wanted.size <= _FEW_KEYS else ()

        def has_key(shard: Shard) -> bool:
            held = self.store.keys(shard)[0]
            if singles and (last := len(view := held.data) - 1) >= 0:
                return any(view[bisect_left(view, key, 0, last)] == key for key in singles)
            few, many = (wanted, held) if wanted.size < held.size else (held, wanted)
            return bool((many.take(many.searchsorted(few), mode="clip") == few).any())

        return [
            shard
            for shard in self.closed
            if shard.days & days or shard.open_days & open_days or (wanted.size and has_key(shard))
        ]

    def _open(self, shards: Collection[Shard]) -> None:
        if not shards:
            return
        opened = {*self.opened, *shards}
        if (spent := self._spent + len(opened)) > len(self._shards) + _FEW_SHARDS:
            raise TooNarrow(self.whole())
        raise TooNarrow(Scope(self.store, self.overall, self._shards, opened, self._fresh, spent))
