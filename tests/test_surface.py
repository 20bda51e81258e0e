"""Pins what programs may rely on: the API, flags, JSON keys, input files, tables and links.

`surface.txt` holds the names that the manual shows, and only ever grows. To add to it, describe the
new name in the manual and run this file with `RECORD_SURFACE=1`. A JSON key is followed by its type
when it is not null. `*` stands for each of an object's entries, where those are alike, and
`A as in B` says that A has the keys of B.
"""

import dataclasses
import inspect
import json
import os
import re
import typing
from collections import defaultdict
from functools import partial
from pathlib import Path

import typer.main

import trainledger
from app import PAGES
from tests.cluster.clusters import write_cluster
from trainledger import Recorder, signatures
from trainledger.alerts import Alert
from trainledger.alerts.words import message
from trainledger.cli import build
from trainledger.locations import APP_DIR
from trainledger.models.cluster import ClusterSettings
from trainledger.reviews import drafting, drafts, exports
from trainledger.reviews.document import document
from trainledger.reviews.masking import Masks, SensitiveNames
from trainledger.server import links, uploads
from trainledger.server.access import TeamSignIn
from trainledger.server.routes import ROUTES
from trainledger.synthetic import AttemptScript, RunScript, Spike, play, write_slurm
from trainledger.views.metrics.catalogue import METRICS, PREFIX
from trainledger.views.sql import tables
from trainledger.whatif import strategies
from trainledger.whatif.fabric import scenario as fabric
from trainledger.whatif.layout.job import LayoutJob
from trainledger.whatif.strategies import sweeps
from trainledger.workspace import Workspace
from trainledger.workspace.collect import settings

SNAPSHOT = Path(__file__).with_name("surface.txt")
ALERT = Alert(id="", kind="nan", what="", time="", run="", run_id="")
NAMED_BY_DATA = ("by_node", "by_state", "by_category", "islands", "rows", "unknowns")
ALIKE = ("strategies", "tuned", "transports", "designs", "models", "phases", "waterfall")
SAME_KEYS = {
    "json import.runs[]": "json analyze.runs[]",
    "json runs.runs[]": "json analyze.runs[]",
    "json prune.figures.after": "json prune.figures.before",
    "json triage.incident": "json analyze.runs[].incidents[]",
    "json simulate.tuned.*": "json simulate.strategies.*",
    "json network.remedies[].on_top": "json network.remedies[].alone",
    "json plan.exports.megatron.layout": "json plan.layouts[]",
    "json plan.exports.torchtitan.layout": "json plan.layouts[]",
    "json plan.hardware[].layout": "json plan.layouts[]",
    "json plan.waterfall.*": "json plan.layouts[]",
    "toml network.training": "toml simulate",
    "toml plan.history": "toml simulate",
}
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", dict: "object"}
SMALL = ["--seq", 2048, "--batch", 16, "--count", 16]


def parameters(name, function):
    yield name
    given = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    for place, option in enumerate(given):
        kind = "keyword" if option.kind == option.KEYWORD_ONLY else f"argument {place}"
        required = option.default is option.empty and option.kind != option.VAR_POSITIONAL
        if not option.name.startswith("_"):
            yield f"{name} {kind} {option.name}{' required' * required}"


def api():
    for name in trainledger.__all__:
        value = getattr(trainledger, name)
        if name == "Recorder" or inspect.isfunction(value):
            yield from parameters(name, value)
        yield name
        for member, found in vars(value).items() if inspect.isclass(value) else ():
            if inspect.isfunction(found) and not member.startswith("_"):
                yield from parameters(f"{name}.{member}", found)
            elif isinstance(found, property):
                yield f"{name}.{member}"
    yield from (f"figure {name}" for name in trainledger.api.FIGURES)


def flags():
    for name, command in typer.main.get_command(build()).commands.items():
        yield name
        for param in command.params:
            spellings, many = [*param.opts, *param.secondary_opts], "..." * (param.nargs == -1)
            for word in spellings if spellings[0].startswith("-") else [param.metavar]:
                yield f"{name} {word}{many}{' required' * param.required}"


def json_types(value):
    """Returns the names of a value's types: none for null, and one for each kind in a list."""
    if isinstance(value, list):
        return {"array", *(f"[{name}]" for item in value for name in json_types(item))}
    return set() if value is None else {JSON_TYPES[type(value)]}


def keys(value, path):
    """Yields the path and the types of each key in a document."""
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict):
        last = path.rpartition(".")[2]
        for key, item in value.items():
            entry = f"{path}.{'*' if last in (*ALIKE, *NAMED_BY_DATA) else key}"
            yield (entry if last in NAMED_BY_DATA else f"{path}.{key}"), json_types(item)
            yield from keys(item, entry)


def write_logs(folder):
    """Ten failures of one server and a spike; earlier, a run on two islands and a likely join."""
    failed = [
        AttemptScript(steps=60 + 13 * n * n, cause="xid_79", wait_s=60 + 9 * n) for n in range(10)
    ]
    last = AttemptScript(steps=200, spike=Spike(3800, 3.0))
    write_slurm(play(RunScript(attempts=(*failed, last))), folder)
    for lane in (1, 2):
        clock = iter(range(1_700_000_000, 1_800_000_000, 10)).__next__
        with Recorder(folder / f"{lane}.jsonl", run="a", lane=lane, _clock=clock) as record:
            for step in range(1, 9):
                record.step(step)
    for day, name in enumerate(("gpt-small", "gpt-large")):
        clock = iter(range(1_710_000_000 + 86_400 * day, 1_800_000_000, 10)).__next__
        with Recorder(folder / f"{name}.jsonl", run=name, _clock=clock) as record:
            record.begin(8 * day)
            for step in range(8 * day + 1, 8 * day + 9):
                record.step(step)
    return folder


def documents(cli, folder):
    """From inputs that leave no list empty and no object null, so that every key shows."""
    logs = write_logs(folder / "logs")
    days = [*range(0, 200, 20), *range(200, 250)]
    kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "ts": 0, "dur": 5}
    for name, text in {
        "faults.csv": "node,time (days)\n" + "".join(f"n{day % 7},{day}\n" for day in days),
        "gpu001.csv": "index, name, ecc.errors.uncorrected.volatile.total, "
        "ecc.errors.uncorrected.aggregate.total\n0, H100, 1, 1\n",
        "fabric.toml": "fabric.accelerators = 256\ntraining.job.accelerators = 256",
        "budget.toml": "horizon_s = '1h'\njob.parameters = 1e9\njob.tokens = 1e12",
        "sources.toml": "[[folder]]\npaths = ['faults.csv', 'gone', 'none*']\ncluster = 'a'\n"
        "[[folder]]\nname = 'b'\npaths = ['logs']",
        "trace.json": json.dumps([kernel]),
    }.items():
        (folder / name).write_text(text)
    more = ["--compare", "--waterfall", "--step-time", "1s", "--trace", folder / "trace.json"]
    for arguments in (
        ["analyze", logs],
        ["import", logs],
        ["runs"],
        ["collect", folder / "sources.toml", "--workspace", folder / "collected"],
        ["export", "--output", folder / "tables.duckdb"],
        ["fit", "--run", "synthetic-run"],
        ["fit", folder / "faults.csv"],
        ["fleet", folder / "faults.csv", "--fleet-size", 50],
        ["cluster", write_cluster(folder / "cluster"), "--cluster", "synthetic-demo"],
        ["preflight", folder / "gpu001.csv"],
        ["triage", logs, "--job", 4100],
        ["simulate", folder / "budget.toml", "--sweep"],
        ["network", folder / "fabric.toml"],
        ["plan", "--model", "llama3-8b", "--accelerator", "h100", *SMALL, *more],
        ["plan", "--model", "llama3-405b", "--accelerator", "dojo", *SMALL],
    ):
        status, out, err = cli(*arguments, "--json")
        assert status in (0, 1), err
        found = json.loads(out)
        assert isinstance(found["warnings"], list)
        yield from keys(found, arguments[0])


def review(workspace):
    """With everything that people can add."""
    run = workspace.analysis().run()
    workspace.correct(kind="note", author="a", time=run.start + 100, text="b")
    for _ in range(2):
        draft = drafting.create(workspace, None, "a")
        noted = dataclasses.replace(draft.notes, actions=(drafts.Action(text="b"),))
        drafts.save(workspace, draft.id, draft.notes, noted, "a")
    draft = drafting.pin(workspace, draft.id, "a", page="b", sentence="c", inputs="d")
    whole = document(draft, Masks(), SensitiveNames())
    found = json.loads(exports.render(whole, "json"))
    assert re.fullmatch(r"[\d-]+T[\d:]+Z", found["pins"][0]["made"])
    yield from keys(found, "report")
    header = exports.render(whole, "csv").decode("utf-8-sig").splitlines()[0]
    yield from ((f"report, as CSV: {column}", set()) for column in header.split(","))


def pruning(cli, folder):
    """Of the run that has a correction and reviews by now, beside a log that stays."""
    (folder / "dmesg.txt").write_text("[    1.000000] eth0: up\n")
    cli("import", folder / "dmesg.txt")
    _, out, _ = cli("prune", "--before", "2026-04-01", "--dry-run", "--json")
    yield from keys(json.loads(out), "prune")


def fields(hint, path):
    """Of the TOML that a dataclass is the schema of."""
    if dataclasses.is_dataclass(hint):
        for name, inner in typing.get_type_hints(hint).items():
            if typing.get_origin(inner) is typing.ClassVar:
                continue
            yield f"{path}.{name}"
            yield from fields(inner, f"{path}.{name}")
    for inner in typing.get_args(hint):
        yield from fields(inner, path)


def files():
    schemas = {"simulate": strategies.Scenario, "network": fabric.FabricScenario, "plan": LayoutJob}
    for name, schema in (
        schemas
        | {
            "cluster": ClusterSettings,
            "sign-in": TeamSignIn,
            "signatures": signatures.SignatureEntry,
        }
    ).items():
        yield from fields(schema, name)
    yield "sources.interval_s"
    for name, kind in settings.kinds().items():
        yield from fields(kind, f"sources.{name}")


def variables():
    for path in (APP_DIR / "analytics").rglob("*.py"):
        yield from re.findall(r'"(TRAINLEDGER_[A-Z_]+)"', path.read_text())


def without_repeats(offered):
    """Replaces the keys under each name of `SAME_KEYS` by one line, while they are the same."""

    def under(parent):
        return {name.removeprefix(parent) for name in offered if name.startswith(f"{parent}.")}

    for repeat, original in SAME_KEYS.items():
        if (endings := under(repeat)) == under(original):
            for ending in endings:
                offered[original + ending] |= offered.pop(repeat + ending)
            offered[f"{repeat} as in {original.partition(' ')[2]}"] = set()
    return offered


def words_of_the_manual():
    """Returns the words in its code spans and code blocks."""
    pages = [APP_DIR / "README.md", *APP_DIR.glob("docs/**/*.md")]
    code = re.findall(r"(?s)```.*?```|`[^`]*`", "\n".join(page.read_text() for page in pages))
    return set(re.findall(r"--[\w-]+|\w+", " ".join(code)))


def is_shown(name, words):
    """Returns whether the manual shows each word of a name.

    It promises some things whole: the pages' paths, the routes, the tables, a review's CSV, and the
    TOML fields that `--template` prints.
    """
    kind, _, rest = name.partition(" ")
    if kind in ("page", "route", "table", "toml") or " as in " in rest or "as CSV" in rest:
        return True
    if kind == "flag":
        return set(re.findall(r"--[\w-]+", rest)) <= words
    rest = re.sub(r" (argument \d|keyword|required)", "", rest)
    if kind == "json":
        rest = rest.partition(".")[2]
    return all(word in words or "_ci" in word for word in re.findall(r"\w+", rest))


def line_of(name, types):
    plain = types - {"array"} if any(kind.startswith("[") for kind in types) else types
    return f"{name} = {' | '.join(sorted(plain))}" if plain else name


def test_the_surface_is_what_was_promised(cli, tmp_path, monkeypatch, rough_simulations):
    # A short sweep has the keys of a whole one.
    monkeypatch.setattr(sweeps, "sweep_sizes", partial(sweeps.sweep_sizes, sizes=[256]))
    monkeypatch.setattr(sweeps, "_INPUTS", sweeps._INPUTS[:1])
    documented = [
        *documents(cli, tmp_path),
        *review(Workspace(tmp_path / "workspace")),
        *pruning(cli, tmp_path),
        *keys(message([ALERT]), "webhook"),
    ]
    parts = {
        "api": api(),
        "flag": flags(),
        "toml": files(),
        "variable": variables(),
        "table": (
            f"{name}.{column} {kind.base_type()}"
            for name in tables.catalogue()
            for column, kind in trainledger.open_workspace().polars(name).schema.items()
        ),
        "metric": (PREFIX + name for name in METRICS),
        "page": (name for group in PAGES.values() for name, *_ in group),
        "route": (
            *(links.PREFIX, uploads.PREFIX, *(f"/upload/ {name}" for name in uploads.OPTIONS)),
            *(f"/api/{r.path} {name}".strip() for r in ROUTES for name in ("", *r.parameters)),
        ),
    }
    offered = defaultdict(set, {f"{kind} {name}": set() for kind in parts for name in parts[kind]})
    for name, types in documented:
        offered[f"json {name}"] |= types
    offered, words = without_repeats(offered), words_of_the_manual()
    lines = {name: line_of(name, types) for name, types in offered.items()}
    promised = set(SNAPSHOT.read_text().splitlines())
    # A key that was only seen null has no type, and any type keeps that promise.
    broken = promised - {*lines, *lines.values()}
    assert sorted(broken) == [], "These were promised, and must keep working."

    shown = {line for name, line in lines.items() if name in promised or is_shown(name, words)}
    if os.environ.get("RECORD_SURFACE"):
        kept = shown | (promised - set(lines))
        SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(kept)))
    else:
        assert sorted(shown - promised) == [], "These are new promises. Record them if meant."
    unnamed = {line for line in {*lines.values()} - shown if line.startswith(("flag", "json"))}
    assert sorted(unnamed - promised) == [], "The manual must name these."


def test_stored_links_open_their_run_and_incident(cli, opened, tmp_path):
    """Neither is the one that a page would show by itself: the latest run, the costliest."""
    endings = [AttemptScript(steps=60, cause=cause) for cause in ("xid_79", "disk_full")]
    write_slurm(play(RunScript(attempts=(*endings, AttemptScript(steps=9)))), tmp_path / "logs")
    later = RunScript(attempts=(AttemptScript(steps=9),), name="synthetic-b", start=1.78e9)
    write_slurm(play(dataclasses.replace(later, first_job_id=9)), tmp_path / "logs" / "b")
    run, _ = json.loads(cli("import", tmp_path / "logs", "--json")[1])["runs"]
    cheapest = run["incidents"][1]

    shown = [metric.value for metric in opened("run", run=run["id"]).metric]
    assert f"{run['goodput']:.1%}" in shown
    page = opened("incidents", run=run["id"], incident=cheapest["id"])
    assert cheapest["cause"] in [title.value.replace("\\", "") for title in page.subheader]
