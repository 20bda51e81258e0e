"""Random changes to a workspace, and the comparison with booking everything from nothing."""

import random
import re
from contextlib import suppress
from datetime import UTC, datetime

from trainledger import pipeline
from trainledger.errors import InputError
from trainledger.ledger.binding import anchoring
from trainledger.records import ReadOptions
from trainledger.synthetic import (
    AttemptScript,
    RunScript,
    play,
    write_kubernetes,
    write_slurm,
    write_trainer_logs,
)
from trainledger.views.run import run_list
from trainledger.views.run.documents import analysis_document
from trainledger.views.run.outcomes import kinds
from trainledger.views.run.sources import distinct_names
from trainledger.views.sql import tables
from trainledger.workspace import Workspace
from trainledger.workspace.cache import sharding

START = 1_772_438_400.0
CAUSES = ("xid_79", "timeout", "out_of_memory", "killed", "time_limit")
ZONES = (None, None, None, "UTC", "Europe/Berlin")


def write_cluster(folder, chance: random.Random, runs=5):
    """Runs that overlap in time and share servers, job names, folders, exports and a system log."""
    rows, kernel = [], []
    for number in range(runs):
        attempts = [
            AttemptScript(steps=chance.choice((0, 25, 45, 70)), cause=chance.choice(CAUSES))
            for _ in range(chance.randint(1, 3))
        ]
        script = RunScript(
            attempts=(*attempts, AttemptScript(steps=30)),
            name=f"synthetic-{number}",
            start=START + chance.choice((0, 600, 7200, 5 * 86400, 40 * 86400, 90 * 86400)),
            save_every=20,
            jitter=0.01,
            first_job_id=4100 + 100 * number,
            seed=chance.randrange(8),
        )
        home = folder / chance.choice(
            ("logs", "logs", f"run-{number}", f"team/{'abcdefgh'[number]}")
        )
        kind = chance.choice(("slurm", "slurm", "slurm", "nameless", "recorder", "kubernetes"))
        if kind == "recorder":
            write_trainer_logs(play(script), home, kind)
        elif kind == "kubernetes":
            write_kubernetes(play(script), home / f"pods-{number}")
        else:
            trainer = chance.choice(("megatron", "deepspeed", "torchtitan"))
            unmarked = chance.choice(("Synthetic data", "Synthetic data|START TIME"))
            for at, path in enumerate(write_slurm(play(script), home, trainer)):
                text = re.sub(rf"(?m)^.*({unmarked}).*\n", "", path.read_text())
                path.unlink()
                if path.name == "sacct.txt":
                    heading, *own = text.replace(script.name, chance.choice("xy") * 4).splitlines()
                    rows += own
                    (home / f"sacct-{number}.txt").write_text("\n".join([heading, *own, ""]))
                    (folder / "sacct.txt").write_text("\n".join([heading, *rows, ""]))
                elif path.name == "kern.log":
                    kernel += text.splitlines()
                else:
                    name = f"{'abcdefgh'[number]}-{at}.log" if kind == "nameless" else path.name
                    (home / name).write_text(text)
    if chance.random() < 0.5:
        kernel = [_as_syslog(line) for line in kernel]
    (folder / "kern.log").write_text("\n".join([*sorted(kernel), ""]))
    (folder / "servers.csv").write_text("node,rack\n" + "".join(f"gpu00{n},r1\n" for n in "1234"))


def _as_syslog(line):
    """Without its year and its zone."""
    stamp, rest = line.split(" ", 1)
    return f"{datetime.fromisoformat(stamp).astimezone(UTC):%b %e %H:%M:%S} {rest}"


class Changes:
    """Files come from `source` by way of `inbox`, whole or as far as they are written so far."""

    def __init__(self, workspace, source, inbox, chance: random.Random):
        self.workspace, self.source, self.inbox, self.chance = workspace, source, inbox, chance
        self.files = sorted(path for path in source.rglob("*") if path.is_file())
        self.cut = []

    def make(self):
        """Returns what it did."""
        kinds = (
            self.add,
            self.extend,
            self.correct,
            self.chain,
            self.undo,
            self.delete,
            self.reread,
        )
        change = self.chance.choices(kinds, (5, 2, 5, 1, 1, 1, 1))[0]
        with suppress(InputError, IndexError):  # Refused, or there is nothing to choose from.
            return f"{change.__name__} {change()}"
        return self.make()

    def _import(self, contents, options):
        for path, content in contents.items():
            (copy := self.inbox / path.relative_to(self.source)).parent.mkdir(0o700, True, True)
            copy.write_bytes(content)
        copies = [self.inbox / path.relative_to(self.source) for path in contents]
        self.workspace.import_paths(copies, options)
        return [path.name for path in contents], options.timezone, options.cluster

    def add(self, count=None):
        chosen = self.chance.sample(self.files, count or self.chance.choice((1, 1, 2, 5)))
        contents = {path: path.read_bytes() for path in chosen}
        for path in chosen[::4]:
            lines = contents[path].splitlines(keepends=True)
            contents[path] = b"".join(lines[: 1 + len(lines) * 2 // 3])
            self.cut.append(path)
        cluster = "east" if self.chance.random() < 0.1 else None
        return self._import(
            contents, ReadOptions(timezone=self.chance.choice(ZONES), cluster=cluster)
        )

    def extend(self):
        path = self.cut.pop(self.chance.randrange(len(self.cut) + 1))
        return self._import({path: path.read_bytes()}, ReadOptions())

    def correct(self):
        runs = self.workspace.analysis().runs
        run, other = self.chance.choice(runs), self.chance.choice(runs)
        at = self.chance.randrange(len(run.attempts))
        fields = self.chance.choice(
            (
                {"kind": "pause"},
                {"kind": "split"},
                {"kind": "merge"},
                {"kind": "note", "text": "PSU"},
                {"kind": "cause", "planned": True},
                {"kind": "cause", "category": "hardware", "node": "gpu002"},
            )
        )
        about = anchoring(run, at, (other, 0) if fields["kind"] == "merge" else None)
        self.workspace.correct(author="Ada", **fields, **about)
        return fields, run.id, at

    def chain(self):
        jobs = (
            self.workspace.analysis().jobs.drop_nulls(["job_id", "start"]).sort("job_id", "start")
        )
        first = self.chance.choice(range(jobs.height))
        ids = tuple(jobs["job_id"][first : first + 3].unique(maintain_order=True))
        self.workspace.correct(
            kind="chain", author="Ada", time=START, job_ids=ids, checkpoint_interval_s=200.0
        )
        return ids

    def undo(self):
        self.workspace.undo(self.chance.choice(self.workspace.corrections()).id, "Ada")

    def delete(self):
        self.workspace.delete(self.chance.choice(self.workspace.imports()).id)

    def reread(self):
        source = self.chance.choice(list(self.workspace.sources().values()))
        zone = self.chance.choice(("Asia/Tokyo", "Europe/Berlin", None))
        self.workspace.reread({source.id: {"timezone": zone}}, remember=False)
        return source.path, zone


def everything(analysis):
    """Every table's rows as text, and what `--json` prints."""
    found = {name: tables.build(name, analysis).collect().rows() for name in tables.catalogue()}
    found = {name: list(map(repr, rows)) for name, rows in found.items()}
    found["jobs"].sort()
    document = analysis_document(analysis)
    return found | {
        "documents": list(map(repr, document["runs"])),
        "warnings": document["warnings"],
        "refused": sorted(map(repr, analysis.refused.items())),
        "zones": [run.zone_assumed for run in analysis.runs],
    }


def assert_no_shard_is_stale(workspace, history):
    """A booking with every shard open has the same keys, also where no figure would show it."""
    snapshot, booker = workspace.keeper.survey(workspace.state())
    booker.book(snapshot.books.faults)
    shards, booker.booking.overall.servers = sharding.cut(booker)
    assert set(shards) == set(snapshot.books.shards), history
    assert booker.booking.overall == booker.booking.scope.overall, history


def assert_as_from_nothing(workspace, history, *, afresh=False):
    """With `afresh`, as another process would load it."""
    found = everything((Workspace(workspace.path) if afresh else workspace).analysis())
    expected = everything(pipeline.analyze(workspace.readings(), workspace.corrections()))
    analysis = workspace.analysis()
    listed = run_list.listing(workspace)  # Only the changed rows are built.
    rows = listed.select(list(tables.catalogue()["runs"].columns)).rows()
    assert sorted(map(repr, rows)) == sorted(expected["runs"]), history
    labels = distinct_names(analysis.runs, analysis.sources_by_id)
    described = zip(labels, labels.values(), kinds(analysis.runs), strict=True)
    assert set(listed.select("run_id", "label", "kind").rows()) == set(described), history
    for name, rows in expected.items():
        assert found[name] == rows, (name, history)
