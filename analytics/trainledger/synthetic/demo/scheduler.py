"""A small first-fit scheduler, which gives the demo's jobs their servers, waits and failures."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

_DISPATCH_S = 45
_BACKFILL_S = 3600
"""Once a job has waited this long, only jobs shorter than this may pass it."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """A job in the queue. It ends in `state` after `seconds`, unless one of its servers fails."""

    name: str
    user: str
    size: int
    submit: int
    seconds: int
    state: str


@dataclass(frozen=True, kw_only=True)
class DemoJob:
    name: str
    user: str
    servers: tuple[int, ...]
    submit: int
    start: int
    end: int
    state: str
    job_id: int | None = None
    """None until the export numbers it."""


@dataclass(frozen=True, kw_only=True)
class DemoOutage:
    """A time in which a server takes no job. One without a `reason` is a reservation."""

    server: int
    start: int
    end: int
    reason: str | None = None
    planned: bool = True
    """The scheduler knows of it, and starts no job that would run into it."""


def schedule(
    requests: Sequence[Request], servers: range, outages: Sequence[DemoOutage], until: int
) -> Iterator[DemoJob]:
    """Yields the jobs that start before `until`. A job that a fault kills is submitted again."""
    outages = [outage for outage in outages if outage.server in servers]
    where = np.array([outage.server - servers.start for outage in outages], dtype=int)
    starts = np.array([outage.start for outage in outages], dtype=float)
    ends = np.array([outage.end for outage in outages], dtype=float)
    planned = np.array([outage.planned for outage in outages], dtype=bool)
    arriving = sorted(requests, key=lambda request: -request.submit)
    times = sorted({r.submit + _DISPATCH_S for r in requests} | {o.end for o in outages})
    busy_until = np.zeros(len(servers))
    queue: list[Request] = []
    while times and (now := heapq.heappop(times)) < until:
        while arriving and arriving[-1].submit + _DISPATCH_S <= now:
            queue.append(arriving.pop())
        if not queue:
            continue
        free_until = np.where(busy_until <= now, np.inf, 0.0)
        known = (ends > now) & (planned | (starts <= now))
        np.minimum.at(free_until, where[known], starts[known])
        idle, waiting = np.count_nonzero(free_until > now), list[Request]()
        for request in queue:
            end = now + request.seconds
            must_yield = waiting and min(now - waiting[0].submit, request.seconds) > _BACKFILL_S
            if (
                must_yield
                or request.size > idle
                or (free := np.flatnonzero(free_until >= end)).size < request.size
            ):
                waiting.append(request)
                continue
            # Small jobs fill the partition from its far end, leaving whole racks for large ones.
            taken = free[-request.size :] if request.size < 8 else free[: request.size]
            ahead = np.flatnonzero(~planned & (starts > now) & (starts < end))
            faults = [int(starts[index]) for index in ahead if where[index] in taken]
            if faults:
                end = min(faults)
                rest = now + request.seconds - end
                arriving.append(replace(request, submit=end + 600, seconds=rest))
                arriving.sort(key=lambda request: -request.submit)
                heapq.heappush(times, end + 600 + _DISPATCH_S)
            busy_until[taken], free_until[taken], idle = end + 1, 0, idle - request.size
            heapq.heappush(times, end + _DISPATCH_S)
            yield DemoJob(
                name=request.name,
                user=request.user,
                servers=tuple((taken + servers.start).tolist()),
                submit=request.submit,
                start=now,
                end=end,
                state="NODE_FAIL" if faults else request.state,
            )
        queue = waiting
