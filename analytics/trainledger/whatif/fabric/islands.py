"""A job's traffic when it trains as islands.

Islands keep the job's fabric and placement, and all send at once. But each waits only for its own
slowest flow, where a synchronous job waits for the slowest of all.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trainledger.errors import InputError
from trainledger.whatif.fabric import hashing, traffic
from trainledger.whatif.fabric.completion import Model, State
from trainledger.whatif.fabric.outlook import Outlook, outlook
from trainledger.whatif.fabric.scenario import Scenario, Transport
from trainledger.whatif.fabric.topology import Floats
from trainledger.whatif.fabric.wiring import Fault

_MOST_DRAWS = 64


def island_counts(scenario: Scenario) -> list[int]:
    """The numbers of islands, up to 64, that leave each with a collective on several hosts."""
    hosts = scenario.replicas // scenario.local_ranks
    unit = scenario.group_hosts if scenario.job.group else 1
    return [n for n in range(2, 65) if hosts % (n * unit) == 0 and hosts // n >= 2]


def on_islands(
    scenario: Scenario, islands: int, goodput: float, synchronous: Mapping[Transport, Outlook]
) -> dict[Transport, Outlook]:
    """The compared transports for islands whose `goodput` holds on the current transport."""
    if islands not in island_counts(scenario):
        raise InputError(f"islands: this job does not divide into {islands}. Give another number.")
    job = replace(
        scenario.job,
        group=scenario.job.group or scenario.replicas // islands,
        goodput=goodput,
        interruption_s=scenario.job.interruption_s / islands,
    )
    today = synchronous[scenario.routing.current].healthy_slowdown
    build = partial(_Islands, count=islands)
    return outlook(replace(scenario, job=job), scenario.routing.compared, today, build)


class _Islands(Model):
    def __init__(self, scenario: Scenario, effort: int, count: int) -> None:
        super().__init__(scenario, effort)
        grid, self.count = traffic.placed(scenario), count
        self.island_of = np.empty(grid.size, int)
        self.island_of[grid] = (np.arange(grid.shape[1]) * count // grid.shape[1])[:, None]

    def under(self, faults: Iterable[Fault] = ()) -> State:
        return _IslandState(self, super().under(faults).phases)


@dataclass(frozen=True, eq=False)
class _IslandState(State):
    model: _Islands

    def slowdowns(self, transport: Transport) -> Floats:
        """The mean over islands, in each hashing."""
        model, draws = self.model, 1
        if transport in ("roce_ecmp", "roce_eecmp"):
            work = sum(hashing.cells(flows, self.queue_pairs(transport)) for flows in self.phases)
            draws = min(max(model.effort // 4 // work, 1), _MOST_DRAWS)
        total = np.full(draws, model.latency_s)
        for phase, (flows, seconds) in enumerate(zip(self.phases, model.flow_s, strict=True)):
            at_hosts = np.max([np.bincount(p)[p] / flows.wiring.host[p] for p in flows.ports], 0)
            island = model.island_of[flows.ports[0] // flows.fabric.sides]
            for draw, crossing in enumerate(self._flow_times(transport, phase, draws)):
                slowest = np.zeros(model.count)
                np.maximum.at(slowest, island, at_hosts)
                np.maximum.at(slowest, island[: flows.count], crossing)
                total[draw] += slowest.mean() * seconds
        return np.asarray(total / model.line_rate_s)

    def _flow_times(self, transport: Transport, phase: int, draws: int) -> Iterable[Floats]:
        """For each flow that leaves its leaf, the time of the busiest link that it uses."""
        flows, pairs = self.phases[phase], self.queue_pairs(transport)
        if transport.startswith("spray"):
            links, ends = self.link_times(transport, phase), (flows.source, flows.target)
            times = np.maximum(links.up.max(axis=1)[ends[0]], links.down.max(axis=1)[ends[1]])
            for core, leaf in zip((links.core_up, links.core_down), ends, strict=True):
                busiest = core.max(axis=(1, 2), initial=0)[leaf // flows.fabric.pod_leaves]
                times[flows.far :] = np.maximum(times, busiest)[flows.far :]
            yield times
            return
        hasher = self.hasher(phase)
        for _ in range(draws):
            pinned = transport == "roce_pinned"
            paths = self.paths(transport, phase) if pinned else hasher.paths(pairs)
            links, times = flows.carried(*paths).times(flows.cost), np.zeros(flows.count)
            for index, time in zip(flows.links(*paths), links.arrays, strict=True):
                users = times[flows.count - index.shape[-1] :]
                np.maximum(users, time.ravel()[index].max(axis=0) / pairs, out=users)
            yield times
