"""What a pruning erases, and what must stay as it was. The logs are scripted."""

import gzip
import io
import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest
import zstandard

from tests.workspace import querying
from tests.workspace.crashing import copies_before
from tests.workspace.sample_logs import write_run
from trainledger.diagnosis.triage.quarantine import quarantined
from trainledger.errors import InputError, NotFound
from trainledger.models.cluster import Overview, facts_of
from trainledger.models.exposure import failure_record
from trainledger.models.problems.interruptions import interruptions
from trainledger.records import ReadOptions
from trainledger.reviews import drafting, drafts, exports, publishing
from trainledger.reviews.document import document
from trainledger.synthetic import AttemptScript, RunScript, play, write_slurm
from trainledger.units import iso, parse_time
from trainledger.workspace import Workspace, pruning
from trainledger.workspace.cache import readings
from trainledger.workspace.collect import engine, settings
from trainledger.workspace.collect.watching import Watcher

JANUARY, CUTOFF, MARCH = map(parse_time, ("2025-01-10", "2025-02-01", "2025-03-10"))
UTC = ReadOptions(timezone="UTC")
SECRET = "OSError: [Errno 5] Input/output error"


def write_old(folder, **script):
    """Its scheduler calls both failures FAILED. One is a server's and one the storage's."""
    attempts = (
        AttemptScript(steps=70, cause="xid_79", culprit="gpu003"),
        AttemptScript(steps=60, cause="io_error"),
        AttemptScript(steps=20),
    )
    write_run(folder, *attempts, name="old", start=JANUARY, **script)


def write_new(folder, start=MARCH):
    servers = ("gpu011", "gpu012")
    write_run(folder, name="new", start=start, first_job_id=5100, servers=servers)


def import_both(folder):
    write_old(folder / "logs" / "old")
    write_new(folder / "logs" / "new")
    (workspace := Workspace(folder / "workspace")).import_paths([folder / "logs"], UTC)
    workspace.analysis()


@pytest.fixture
def both(copy_of, tmp_path):
    return Workspace(copy_of(import_both, tmp_path) / "workspace")


def prune(workspace, cutoff=CUTOFF, cluster=None):
    pruning.erase(workspace, plan := pruning.plan(workspace, cutoff, cluster))
    return plan


def names(files):
    return sorted(Path(file.path).name for file in files)


def reasons(plan):
    return {
        Path(plan.stored[key].path).name: unit.reason.code
        for unit in plan.staying
        for key in unit.files
    }


def failures(analysis):
    """Every figure about failures that rests on the jobs' hours."""
    overview = Overview(facts_of(analysis))
    counts = {key: n for key, n in overview.total.items() if "failure" in key or key == "hours"}
    record = failure_record(analysis, "jobs")
    return (
        {key: value and round(value, 6) for key, value in counts.items()},
        sorted(overview.interruptions.select("time", "blame", "category", "cause", "node").rows()),
        analysis.faults.drop("source_id", "line").rows(),
        (record.events, record.running_s),
        [server.node for server in quarantined(analysis)],
    )


def unpacked(path):
    content = path.read_bytes()
    if path.suffix == ".zst":
        return zstandard.ZstdDecompressor().stream_reader(content).read()
    if path.parent.name == "records":
        with path.open("rb") as file:
            names = json.loads(readings._read_part(file))["tables"]
            tables = [readings._read_part(file) for _ in names]
        return "".join(str(pl.read_ipc_stream(table).rows()) for table in tables).encode()
    return str(pl.read_parquet(content).rows()).encode() if path.suffix == ".parquet" else content


def holders(folder, text=SECRET):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).parts[:2] for path in files if text.encode() in unpacked(path)}


def test_the_old_run_goes_and_no_figure_of_failures_moves(both):
    before = both.analysis()
    was, new = failures(before), before.run("new").totals()
    plan = prune(both)
    assert names(plan.files) == ["kern.log", "slurm-4100.out", "slurm-4107.out", "slurm-4114.out"]
    after = Workspace(both.path).analysis()
    assert [(run.name, run.totals()) for run in after.runs] == [("new", new)]
    assert was[0]["infrastructure_failures"] == 2
    assert failures(after) == was == failures(plan.after)
    assert after.jobs.equals(before.jobs)


def test_no_copy_of_an_erased_line_is_left(tmp_path, workspace):
    write_old(tmp_path / "old")
    log = tmp_path / "old" / "slurm-4107.out"
    whole = log.read_text()
    log.write_text(whole[: whole.index(SECRET) + len(SECRET)])
    workspace.import_paths([tmp_path / "old"], UTC)
    log.write_text(whole + "Bye\n")
    for options in (UTC, ReadOptions(timezone="Etc/GMT")):
        workspace.import_paths([tmp_path / "old"], options)
        querying.select(workspace, ["evidence"], "FROM evidence")
    places = {part for parts in holders(workspace.path) for part in parts}
    assert {"originals", "records", "ledgers", "tables"} <= places
    prune(workspace)
    assert holders(workspace.path) == set()
    assert names(workspace.sources().values()) == ["sacct.txt"]
    assert workspace.places()[0].options.timezone == "Etc/GMT"


def test_a_run_that_goes_on_past_the_date_stays_whole_with_its_system_log(both):
    end = both.analysis().run("old").end
    plan = prune(both, end - 60)
    assert plan.files == []
    assert reasons(plan)["slurm-4100.out"] == "goes_on"
    assert reasons(plan)["kern.log"] == "evidence"


def test_a_file_with_an_old_and_a_new_run_stays(tmp_path, workspace):
    write_old(tmp_path / "old")
    write_new(tmp_path / "new")
    texts = [path.read_text() for path in sorted(tmp_path.glob("*/slurm-?100.out"), reverse=True)]
    (tmp_path / "train.log").write_text("".join(texts))
    workspace.import_paths([tmp_path / "train.log"], UTC)
    assert len(workspace.analysis().runs) == 2
    assert reasons(prune(workspace)) == {"train.log": "goes_on"}


def test_a_run_whose_job_has_not_ended_stays(tmp_path, workspace):
    write_run(tmp_path / "logs", AttemptScript(steps=30, cause="running"), start=JANUARY)
    workspace.import_paths([tmp_path / "logs"], UTC)
    assert reasons(prune(workspace)) == {"slurm-4100.out": "running"}


def test_standard_error_goes_with_its_job(tmp_path, workspace):
    write_old(tmp_path / "old")
    (tmp_path / "old" / "slurm-4114.err").write_text("a remark\n")
    workspace.import_paths([tmp_path / "old"], UTC, keep_unknown=True)
    assert "slurm-4114.err" in names(prune(workspace).files)


XID = "kernel: NVRM: Xid (PCI:0000:1b:00): 79, pid=1, GPU has fallen off the bus."
QUIET = "systemd[1]: Started Session 4."


def journal(time, text):
    entry = {"__REALTIME_TIMESTAMP": f"{parse_time(time):.0f}000000", "MESSAGE": text}
    return json.dumps(entry | {"_HOSTNAME": "gpu900"})


@pytest.mark.parametrize(
    ("lines", "stays"),
    [
        ([f"2025-01-02T03:04:05+00:00 gpu900 {XID}"], None),
        ([f"2025-01-02T03:04:05+00:00 gpu900 {QUIET}"], None),
        (
            [f"2025-01-02T03:04:05Z gpu900 {XID}", f"2025-02-02T03:04:05Z gpu900 {QUIET}"],
            "goes_on",
        ),
        ([journal("2025-01-02", XID[8:])], None),
        ([journal("2025-01-02", XID[8:]), journal("2025-02-02", "Started.")], "goes_on"),
        (
            ["[    0.000000] Linux #1 SMP Tue Mar  3 12:00:00 UTC 2020", "[    1.000000] eth0: up"],
            "undated",
        ),
    ],
)
def test_a_system_log_is_as_old_as_its_last_line(tmp_path, workspace, lines, stays):
    (tmp_path / "syslog").write_text("\n".join(lines) + "\n")
    workspace.import_paths([tmp_path / "syslog"], UTC)
    plan = pruning.plan(workspace, CUTOFF)
    assert (len(plan.files), reasons(plan).get("syslog")) == (stays is None, stays)


def backdate(workspace, time):
    for path in workspace.layout.originals.iterdir():
        os.utime(path, (time, time))
    for path in workspace.layout.imports.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"created": time}))


def test_logs_without_a_date_or_a_year_are_no_older_than_is_certain(tmp_path, workspace):
    steps = "".join(f"step {step} loss {5 / step:.4f}\n" for step in range(1, 30))
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "train.log").write_text(steps)
    (tmp_path / "in" / "syslog").write_text(f"Dec 20 03:04:05 gpu900 {QUIET}\n")
    workspace.import_paths([tmp_path / "in"], UTC)
    assert reasons(pruning.plan(workspace, CUTOFF)) == {"train.log": "undated"}
    backdate(workspace, MARCH)
    assert names(pruning.plan(workspace, CUTOFF).files) == ["syslog"]
    backdate(workspace, JANUARY)
    assert names(pruning.plan(workspace, CUTOFF).files) == ["syslog", "train.log"]


def test_telemetry_stays_only_for_the_time_of_a_run_that_stays(tmp_path, workspace):
    write_new(tmp_path / "logs", CUTOFF - 600)
    for name, day in (("before", "10T12:00"), ("during", "31T23:55")):
        rows = f"time,node,temperature_c\n2025-01-{day}:00Z,gpu011,70\n"
        (tmp_path / "logs" / f"{name}.csv").write_text(rows)
    workspace.import_paths([tmp_path / "logs"], UTC)
    plan = prune(workspace)
    assert (names(plan.files), reasons(plan)["during.csv"]) == (["before.csv"], "evidence")


def test_logs_stay_while_they_give_an_export_its_zone(tmp_path, workspace):
    write_old(tmp_path / "old")
    for log in (tmp_path / "old").glob("*.out"):
        workspace.import_paths([log], ReadOptions(timezone="Asia/Tokyo"))
    workspace.forget(*workspace.places())
    workspace.import_paths([tmp_path / "old" / "sacct.txt"])
    assert workspace.analysis().jobs["start"].min() == JANUARY - 9 * 3600
    assert set(reasons(prune(workspace)).values()) == {"clock"}
    workspace.import_paths([tmp_path / "old" / "sacct.txt"], ReadOptions(timezone="Asia/Tokyo"))
    assert len(prune(workspace).files) == 3


def test_quarantine_is_neither_ended_nor_begun(tmp_path, workspace):
    """gpu003 trained again, which only the logs show. gpu002 failed last."""
    attempts = [AttemptScript(steps=60, cause="xid_79", culprit=f"gpu00{n}") for n in (3, 2)]
    write_run(tmp_path / "logs", *attempts, start=JANUARY)
    workspace.import_paths([tmp_path / "logs"], UTC)
    was = failures(workspace.analysis())
    assert len(prune(workspace).files) == 3
    assert was[-1] == ["gpu002"]
    assert failures(workspace.analysis()) == was


def test_a_server_that_someone_cleared_is_not_blamed_again(tmp_path, workspace):
    write_old(tmp_path / "old")
    with (tmp_path / "old" / "kern.log").open("a") as log:
        log.write(f"2025-03-01T00:00:00+00:00 gpu003 {QUIET}\n")
    workspace.import_paths([tmp_path / "old"], UTC)
    was = failures(workspace.analysis())
    assert failures(pruning.plan(workspace, CUTOFF).after) == was
    attempt = workspace.analysis().run().attempts[0]
    workspace.correct(kind="cause", author="Ann", time=attempt.last_work, node="")
    assert workspace.analysis().faults.is_empty()
    assert len(prune(workspace).runs) == 1
    assert workspace.analysis().faults.is_empty()


def test_two_reports_of_the_fault_that_ended_a_job_stay_one_fault(tmp_path, workspace):
    """The job hung for ten minutes. Only its log shows that they belong together."""
    write_old(tmp_path / "old")
    workspace.import_paths([tmp_path / "old"], UTC)
    late = iso(workspace.analysis().run().attempts[0].end)
    lines = f"{late} gpu003 kernel: mlx5_core 0000:3b:00.0 ibp59s0: Link down\n"
    (tmp_path / "syslog").write_text(f"{lines}2025-03-01T00:00:00Z gpu003 {QUIET}\n")
    workspace.import_paths([tmp_path / "syslog"], UTC)
    was = failures(workspace.analysis())
    assert len(prune(workspace).files) == 4
    assert (failures(workspace.analysis()), len(was[2])) == (was, 1)


def test_a_log_stays_while_only_it_keeps_a_server_in_quarantine(tmp_path, workspace):
    (tmp_path / "dmesg.txt").write_text(f"[ 1234.567890] {XID[8:]}\n")
    workspace.import_paths([tmp_path / "dmesg.txt"], ReadOptions(host="gpu007"))
    backdate(workspace, JANUARY)
    assert reasons(prune(workspace)) == {"dmesg.txt": "server"}
    workspace.mark_repaired([(None, "gpu007")], "Ann")
    assert names(prune(workspace).files) == ["dmesg.txt"]


def test_every_failure_within_one_job_still_counts(tmp_path, workspace):
    write_old(tmp_path / "old")
    logs, export = sorted((tmp_path / "old").glob("*.out")), tmp_path / "old" / "sacct.txt"
    header, first, _, last = (row.split("|") for row in export.read_text().splitlines())
    first[3], first[5] = last[3], last[5]
    export.write_text(f"{'|'.join(header)}\n{'|'.join(first)}\n")
    text = "".join(log.read_text() for log in logs)
    logs[0].write_text(text.replace("4107", "4100").replace("4114", "4100"))
    workspace.import_paths([logs[0], export], UTC)
    was = failures(workspace.analysis())
    prune(workspace)
    assert (failures(workspace.analysis()), len(was[1])) == (was, 2)
    assert interruptions(facts_of(workspace.analysis()))["id"].n_unique() == 2


def test_only_the_chosen_cluster_is_pruned(tmp_path, workspace):
    for number, cluster in enumerate(("east", "west")):
        write_old(tmp_path / cluster, first_job_id=100 + 100 * number, seed=number)
        workspace.import_paths([tmp_path / cluster], ReadOptions(timezone="UTC", cluster=cluster))
    assert {Path(file.path).parent.name for file in prune(workspace, cluster="west").files} == {
        "west"
    }
    assert [run.cluster for run in workspace.analysis().runs] == ["east"]
    with pytest.raises(InputError, match="Nothing is from the cluster 'north'"):
        prune(workspace, cluster="north")


def test_what_stays_of_synthetic_runs_is_not_taken_for_real(tmp_path, workspace):
    attempts = (AttemptScript(steps=70, cause="xid_79"), AttemptScript(steps=9))
    write_slurm(play(RunScript(attempts=attempts, start=JANUARY)), tmp_path / "logs" / "scripted")
    write_new(tmp_path / "logs" / "new")
    workspace.import_paths([tmp_path / "logs"], UTC)
    assert len(prune(workspace).runs) == 1
    real = facts_of(workspace.analysis()).analysis
    assert (set(real.jobs["name"]), real.faults.height) == ({"new"}, 0)


def test_a_watch_leaves_pruned_files_out_and_an_import_restores_them(tmp_path):
    import_both(tmp_path)
    both = Workspace(tmp_path / "workspace")
    run = both.analysis().run("old")
    note = both.correct(kind="note", author="Ann", time=run.attempts[0].last_work, text="Cable")
    was, ids = failures(both.analysis()), set(both.sources())
    prune(both)
    kernel = tmp_path / "logs" / "old" / "kern.log"
    kernel.with_name("kern.log.1.gz").write_bytes(gzip.compress(kernel.read_bytes()))
    kernel.write_text(f"2025-04-01T00:00:00+00:00 gpu003 {QUIET}\n")
    found = Watcher(both, [tmp_path / "logs"], UTC).poll()
    statuses = {Path(file.source.path).name: file.status for file in found.files}
    assert [name for name in statuses if statuses[name] == "added"] == ["kern.log"]
    assert list(statuses.values()).count("pruned") == 4
    with pytest.raises(NotFound, match="The run old was pruned on"):
        both.analysis().incident(run.incidents[0].id)

    both.import_paths([tmp_path / "logs"])
    assert len(set(both.sources()) - ids) == 1
    assert [made.id for made in both.analysis().run(run.id).corrections] == [note.id]
    assert failures(both.analysis()) == was


def test_the_collector_leaves_a_pruned_file_out_until_it_grows(tmp_path, workspace):
    write_old(tmp_path / "old")
    (tmp_path / "sources.toml").write_text(f'[[folder]]\npaths = ["{tmp_path / "old"}"]\n')
    engine.collect_once(workspace, sources := settings.load(tmp_path / "sources.toml"))
    assert len(prune(workspace).files) == 4
    for path in (tmp_path / "old").iterdir():
        path.touch()
    [outcome] = engine.collect_once(workspace, sources)
    assert (outcome.status.error, list(outcome.status.warnings)) == (None, [])
    assert names(workspace.sources().values()) == ["sacct.txt"]
    with (tmp_path / "old" / "kern.log").open("a") as log:
        log.write(f"2025-04-01T00:00:00+00:00 gpu003 {QUIET}\n")
    engine.collect_once(workspace, sources)
    assert workspace.analysis().faults["line"].to_list() == [1]


def test_only_what_was_shown_is_erased(both, tmp_path):
    shown = pruning.plan(both, CUTOFF)
    for day in ("01-02", "04-02"):
        (tmp_path / day).write_text(f"2025-{day}T03:04:05+00:00 gpu900 {QUIET}\n")
    older = both.import_paths([tmp_path / "01-02"], UTC)
    with pytest.raises(InputError, match="Nothing was erased"):
        pruning.erase(both, shown)
    both.delete(older.id)
    both.import_paths([tmp_path / "04-02"], UTC)
    pruning.erase(both, shown)
    assert [run.name for run in both.analysis().runs] == ["new"]


def test_a_damaged_workspace_is_not_pruned(both):
    both.layout.annotations.write_bytes(b"")
    with pytest.raises(InputError, match="Nothing is pruned while the workspace is damaged"):
        prune(both)


def test_a_crash_at_any_step_leaves_it_done_or_not_done(tmp_path, workspace):
    """A copy of the folder before each rename and removal is what a kill there leaves."""
    write_old(tmp_path / "old")
    for path in sorted((tmp_path / "old").iterdir())[::2]:
        workspace.import_paths([path], UTC)
    workspace.import_paths([tmp_path / "old"], UTC)
    plan = pruning.plan(workspace, CUTOFF)
    with copies_before(("replace", "unlink"), workspace, tmp_path) as copies:
        pruning.erase(workspace, plan)
    crashed = list(map(Workspace, copies))
    assert {len(left.sources()) for left in crashed} == {5, 1}
    unfinished = [left for left in crashed if any(batch.erasing for batch in left.imports())]
    assert failures(unfinished[0].analysis()) == failures(plan.before)
    with unfinished[0].changing():
        assert holders(unfinished[0].path) == set()
    unfinished[1].import_paths([tmp_path / "old"])
    assert len(unfinished[1].analysis().run("old").attempts) == 3


def test_reviews_stay_whole(both):
    draft = drafting.create(both, "old", "Ann")
    link = publishing.publish(both, draft, document(draft, draft.masks, draft.names), "Ann").link
    kinds = (*exports.MEDIA_TYPES, "page")
    was = [publishing.read_version(both, link, kind) for kind in kinds]
    prune(both)
    assert [publishing.read_version(both, link, kind) for kind in kinds] == was
    assert b"Input/output error" in was[-1].content
    assert drafts.load(both, draft.id) == drafts.load(Workspace(both.path), draft.id)
    edited = drafts.mask(both, draft.id, "Bo", users=True)
    second = publishing.publish(both, edited, document(edited, edited.masks, edited.names), "Bo")
    assert b"Input/output error" in publishing.read_version(both, second.link, "page").content
    with pytest.raises(InputError, match="was pruned"):
        drafting.refresh(both, draft.id, "Bo")


def test_a_workspace_of_format_1_is_pruned_and_its_ids_say_so(tmp_path):
    stored = Path(__file__).with_name("format_1_team")
    released = json.loads((stored / "released.json").read_text())
    workspace = Workspace(shutil.copytree(stored / "workspace", tmp_path / "workspace"))
    places, before = workspace.places(), workspace.analysis()
    plan = pruning.plan(workspace, max(run.end for run in before.runs if run.dated) + 1)
    assert json.loads(workspace.layout.marker.read_text()) == {"format": 1}
    pruning.erase(workspace, plan)
    after = Workspace(workspace.path).analysis()
    gone = [key for key in released["runs"] if before.run(key).from_logs]
    assert len(gone) > 5
    assert all("was pruned" in after.why_pruned(key) for key in gone)
    assert (workspace.places(), workspace.damage()) == (places, ())


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_command_erases_only_with_consent(both, cli, monkeypatch):
    command, files = ("prune", "--before", "2025-02-01"), set(both.sources())
    status, out, err = cli(*command)
    assert (status, "Add --yes" in err) == (2, True)
    assert "erases 4 files" in out
    assert "1 run and 2 incidents" in out
    found = json.loads(cli(*command, "--dry-run", "--yes", "--json")[1])
    before, after = found["figures"].values()
    assert (found["erased"], before["coverage"], before["failure_rate"]) == (
        False,
        1,
        after["failure_rate"],
    )
    assert after["coverage"] < 0.5
    monkeypatch.setattr("sys.stdin", Terminal("\ny\n"))
    assert cli(*command)[0] == 1
    assert set(both.sources()) == files
    assert cli(*command)[0] == 0
    assert files - set(both.sources()) == {file["id"] for file in found["files"]}
    assert cli(*command, "--yes")[1].startswith("No log from before 2025-02-01")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "either --older-than"),
        (("--older-than", "9d", "--before", "2025-01-01"), "either --older-than"),
        (("--older-than", "3m"), "is 3.0 min"),
        (("--before", "2925-01-01"), "in the future"),
        (("--older-than", "9d", "--json"), "--dry-run or --yes"),
        (("--older-than", "9d"), "holds no import"),
    ],
)
def test_a_slip_is_refused(cli, flags, words):
    status, _, err = cli("prune", *flags)
    assert (status, words in err) == (2, True), err


def test_pages_say_that_a_run_was_pruned(both, opened):
    run = both.analysis().run("old")
    both.correct(kind="note", author="Ann", time=run.attempts[0].last_work, text="Cable")
    prune(both)
    assert "The run old was pruned" in opened("run", run=run.id).warning[0].value
    assert "was pruned" in opened("incidents", incident=run.incidents[0].id).warning[0].value
    (warning,) = opened("incidents", run=run.id, incident=run.incidents[0].id).warning
    assert "was pruned" in warning.value
    assert "erased 4 files" in opened("runs", tab="Imports").text[0].value
