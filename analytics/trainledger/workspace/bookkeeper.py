"""Keeps the analysis of a workspace current, doing as little as each change allows."""

import math
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from trainledger import pipeline
from trainledger.books import Analysis, Correction
from trainledger.notices import notice
from trainledger.pipeline import Booked
from trainledger.records import Reading
from trainledger.workspace import fingerprints, ledgers, manifests
from trainledger.workspace.layout import Layout
from trainledger.workspace.manifests import Import, StoredSource
from trainledger.workspace.originals import DamagedOriginal
from trainledger.workspace.readings import Records, crashed, unreadable

_SMALL_ROWS = 2000
"""Records of files this small stay in memory: thousands of them are slow to load again."""
_BOOK = """import sys
from trainledger.processes import tune
tune()
from trainledger.workspace import Workspace
Workspace(sys.argv[1]).analysis()
"""


@dataclass(frozen=True)
class State:
    """What a workspace held at one moment."""

    imports: list[Import]
    corrections: tuple[Correction, ...]
    damage: tuple[str, ...]

    @cached_property
    def ledger_version(self) -> str:
        return fingerprints.digest(
            fingerprints.of_booking(),
            [(batch.id, batch.digest) for batch in self.imports],
            [correction.id for correction in self.corrections if correction.moves_time],
            self.damage,
        )

    @cached_property
    def version(self) -> str:
        return fingerprints.digest(self.ledger_version, [one.id for one in self.corrections])


class Bookkeeper:
    """Files of more bytes than `apart_above` are booked by a process of their own."""

    def __init__(
        self, layout: Layout, state: Callable[[], State], apart_above: float = math.inf
    ) -> None:
        self._layout, self._state, self._apart_above = layout, state, apart_above
        self._lock = threading.Lock()
        self._ledger: tuple[str, Booked] | None = None
        self._mapped: set[int] | None = None
        """When the ledger's files were written, if it was loaded from them."""
        self._small: dict[tuple[str, StoredSource], Reading] = {}
        self.latest: tuple[str, Analysis] | None = None
        self.lost: list[str] = []
        """Why files are missing from the latest analysis."""

    def snapshot(self) -> tuple[str, Analysis]:
        with self._lock:
            while True:
                state = self._state()
                if self._is_overwritten():
                    self.latest = self._ledger = None
                if self.latest and self.latest[0] == state.version:
                    return self.latest
                self.latest = None
                if self.lost or not self._ledger or self._ledger[0] != state.ledger_version:
                    self._ledger, self._mapped, self.lost = None, None, []
                    if (booked := self._booked(state)) is None:
                        continue
                    self._ledger = (state.ledger_version, booked)
                self.latest = (state.version, pipeline.conclude(self._ledger[1], state.corrections))
                return self.latest

    def _is_overwritten(self) -> bool:
        if self._ledger is None or self._mapped is None:
            return False
        return self._mapped != ledgers.modified(self._layout, self._ledger[0])

    def bound(self, corrections: Sequence[Correction]) -> list[Correction]:
        """These corrections with their attempts, as the files are read now."""
        while True:
            self.snapshot()
            if ledger := self._ledger:
                return pipeline.bind(ledger[1], corrections)

    def try_out(self, correction: Correction) -> Analysis | None:
        """The analysis with one more correction. None if that takes a process of its own.

        Its ledgers are cached, so storing the correction books nothing again.
        """
        with self._lock:
            state = self._state()
            if _size(state) > self._apart_above:
                return None
            corrections = (*state.corrections, correction)
            booked = self._book(replace(state, corrections=corrections))
            return pipeline.conclude(booked, corrections) if booked else None

    def preview(self, imports: list[Import]) -> Analysis | None:
        """The analysis of other imports, kept nowhere. None if that takes a process of its own."""
        with self._lock:
            state = replace(self._state(), imports=imports)
            if _size(state) > self._apart_above:
                return None
            return pipeline.analyze(self.read(imports)[0], state.corrections)

    def read(self, imports: Sequence[Import]) -> tuple[list[Reading], list[str]]:
        """The records of every file in force, and what is damaged."""
        records, readings, damage = Records(self._layout), [], list[str]()
        before, self._small = self._small, {}
        for stored in manifests.in_force(imports).values():
            try:
                readings.append(
                    one := before.get((records.code, stored)) or records.reading(stored)
                )
                if 0 < sum(frame.height for frame in one.tables.values()) < _SMALL_ROWS:
                    self._small[records.code, stored] = one
            except DamagedOriginal as error:
                holder = next(
                    batch.id
                    for batch in imports
                    if any(held.segments == stored.segments for held in batch.brought)
                )
                readings.append(unreadable(stored, holder, error))
                (lost,) = readings[-1].source.notices
                damage.append(f"{stored.path}: {dict(lost.facts)['text']}")
        return readings, damage

    def _booked(self, state: State) -> Booked | None:
        """None if another process changed the workspace meanwhile."""
        found = ledgers.load(self._layout, state.ledger_version)
        if found is None and self._book_apart(state):
            if state.version != self._state().version:
                return None
            found = ledgers.load(self._layout, state.ledger_version)
        if found:
            self._mapped = ledgers.modified(self._layout, state.ledger_version)
        return found or self._book(state)

    def _book_apart(self, state: State) -> bool:
        """Spares a server the memory, and its other work the wait. A watch needs the speed."""
        if _size(state) <= self._apart_above or self._layout.is_watched():
            return False
        command = [sys.executable, "-P", "-c", _BOOK, str(self._layout.root)]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    def _book(self, state: State) -> Booked | None:
        readings, damage = self.read(state.imports)
        if damage and state.version != self._state().version:
            return None
        self.lost = damage
        found = pipeline.book(readings, state.corrections)
        notices = (*(notice("damaged", text=text) for text in state.damage), *found.rest.notices)
        found = replace(found, rest=replace(found.rest, notices=notices))
        if state.imports and not damage and not any(map(crashed, readings)):
            ledgers.save(self._layout, state.ledger_version, found)
        return found


def _size(state: State) -> int:
    return sum(source.size for source in manifests.in_force(state.imports).values())
