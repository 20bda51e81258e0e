"""Writes the demo cluster's exports: `sacct`, `sacctmgr show event` and a table of servers."""

from collections.abc import Iterator, Sequence
from itertools import count, groupby
from pathlib import Path

from trainledger.synthetic.demo.scheduler import DemoJob, DemoOutage
from trainledger.synthetic.demo.story import Story, server_name
from trainledger.synthetic.files import write_lines
from trainledger.synthetic.slurm import slurm_time

_FIRST_JOB_ID = 10_001
_EXIT_CODES = {"FAILED": "1:0", "NODE_FAIL": "1:0", "OUT_OF_MEMORY": "0:125"}


def write_exports(
    story: Story, jobs: Sequence[DemoJob], outages: Sequence[DemoOutage], now: int, folder: Path
) -> list[Path]:
    """Writes the exports as they stand at `now`; returns their paths."""
    return [
        write_lines(folder / "sacct.txt", _sacct(story, jobs, now)),
        write_lines(folder / "node-events.txt", _events(outages, now)),
        write_lines(folder / "servers.csv", _inventory(story)),
    ]


def _sacct(story: Story, jobs: Sequence[DemoJob], now: int) -> Iterator[str]:
    yield (
        "JobID|JobName|Account|Partition|QOS|User|State|ExitCode|Submit|Start|End|ElapsedRaw|"
        "NNodes|NodeList|AllocTRES"
    )
    job_ids = count(_FIRST_JOB_ID)
    for job in sorted(jobs, key=lambda job: job.submit):
        team, partition = story.team_of(job.user), story.partition_of(job.servers[0])
        state = "RUNNING" if job.end > now else job.state
        size = len(job.servers)
        yield (
            f"{job.job_id or next(job_ids)}|{job.name}|{team.account}|{partition.name}|{team.qos}|"
            f"{job.user}|{state}|{_EXIT_CODES.get(state, '0:0')}|{slurm_time(job.submit)}|"
            f"{slurm_time(job.start)}|{_end(job.end, now)}|{min(job.end, now) - job.start}|{size}|"
            f"{_node_list(job.servers)}|cpu={96 * size},gres/gpu={8 * size},"
            f"gres/gpu:{partition.accelerator_type}={8 * size},node={size}"
        )


def _events(outages: Sequence[DemoOutage], now: int) -> Iterator[str]:
    yield "NodeName|TimeStart|TimeEnd|State|Reason"
    for outage in sorted(outages, key=lambda outage: (outage.start, outage.server)):
        yield (
            f"{server_name(outage.server)}|{slurm_time(outage.start)}|{_end(outage.end, now)}|"
            f"{'DRAIN' if outage.planned else 'DOWN'}|{outage.reason}"
        )


def _inventory(story: Story) -> Iterator[str]:
    yield "node,rack,gpus,gpu_type"
    for partition in story.partitions:
        for server in partition.numbers:
            rack = (server - 1) // story.rack_servers + 1
            yield f"{server_name(server)},r{rack:02},8,{partition.accelerator_type}"


def _end(end: int, now: int) -> str:
    return "Unknown" if end > now else slurm_time(end)


def _node_list(servers: Sequence[int]) -> str:
    """Folds server numbers into ranges. Parsing thousands of lists of names would be slow."""
    if len(servers) == 1:
        return server_name(servers[0])
    ranges = []
    for _, pairs in groupby(enumerate(sorted(servers)), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (f"{server:03}" for _, server in pairs)
        ranges.append(f"{first}-{rest[-1]}" if rest else first)
    return f"gpu[{','.join(ranges)}]"
