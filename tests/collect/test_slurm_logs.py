"""How the Slurm source finds, checks and follows jobs' output. The logs' lines are synthetic."""

import io
import os
import threading

import pytest

from tests.collect.slurm_replay import RECORDED, trainer_lines
from trainledger.units import DAY, HOUR
from trainledger.workspace.collect.sources.slurm import files, outputs, paths

MADE = (RECORDED / "files.txt").read_text().splitlines()
CRASH = 'Traceback (most recent call last):\n  File "x.py", line 1, in <module>\nKeyError: 1\n'


def attempts(slurm):
    found = (attempt for run in slurm.workspace.analysis().runs for attempt in run.attempts)
    return sorted((attempt.job_id, attempt.last_step) for attempt in found)


def with_paths_in_the_database(slurm):
    """As since 24.05, which stores the patterns and gives an array its own default."""
    slurm.fields += ["StdOut", "StdErr"]
    for queued in slurm.queue:
        for row in slurm.records:
            if row["JobIDRaw"] == queued["JobID"] and queued["BatchFlag"] == "1":
                default = f"{slurm.work}/slurm-%A_%a.out" if "_" in row["JobID"] else None
                row["StdOut"] = default or queued["StdOut"]
                row["StdErr"] = queued["StdErr"] if queued["StdErr"] != queued["StdOut"] else ""
    slurm.queue = []


@pytest.mark.parametrize("told_by", ["controller", "command line", "database", "controller, 20.11"])
def test_the_files_that_real_jobs_made_are_found(slurm, monkeypatch, told_by):
    monkeypatch.setattr(files, "shows_training", lambda file, path: True)
    slurm.go_to("midway")
    for name in MADE:
        slurm.write(name, f"{name}\n")
    expected = [name for name in MADE if not name.endswith(("-1.log", "-2.log"))]  # middle ranks
    if told_by == "command line":
        slurm.queue = []
    elif told_by == "database":
        with_paths_in_the_database(slurm)
    elif told_by == "controller, 20.11":
        slurm.fields.remove("SubmitLine")
        expected = [name for name in expected if not name.startswith("rank")]
    assert not slurm.collect().status.warnings
    assert slurm.copies() == [(name, f"{name}\n") for name in expected]
    assert len(slurm.asked("squeue")) <= 1


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("%A_%3a-%b.%r", "40_012-2.1"),
        ("%20j%3u", "0000000041ada"),
        ("a\\%j", "a%j"),
        ("100%-%q", "100%-%q"),
        ("%x", "%j"),
    ],
)
def test_a_pattern_is_filled_as_sbatch_documents(pattern, name):
    job = {"JobID": "40_12", "JobIDRaw": "41", "User": "ada", "JobName": "%j", "Restarts": "1"}
    job |= {"WorkDir": "/w", "NodeList": "n[1-2]", "StdOut": pattern, "StdErr": ""}
    assert paths.of_job(job, None) == [f"/w/{name}"]


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("srun -l -o a.log --mpi pmix --error=b.log python x.py", ["a.log", "b.log"]),
        ("srun --container-writable -N2 -oa.log bash -c x", ["a.log"]),
        ("srun -n 8 python train.py --output model.pt", []),
        ("srun --label ./train -o model.pt", []),
    ],
)
def test_a_programs_own_output_option_is_not_taken_for_sruns(line, names):
    job = {"JobID": "4", "JobIDRaw": "4", "User": "", "JobName": "", "Restarts": "", "WorkDir": "/"}
    step = {"JobIDRaw": "4.0", "NodeList": "n1", "NTasks": "1", "SubmitLine": line}
    assert paths.of_step(job, step) == [f"/{name}" for name in names]


def test_a_job_that_is_listed_before_it_overwrites_its_log_keeps_its_output(slurm):
    slurm.write("train.log", "of an earlier job\n")
    slurm.collect()
    slurm.go_to("midway")
    log = slurm.write("train.log", trainer_lines(slurm.start_of("2"), 20), "w")
    slurm.collect()
    assert slurm.copies() == [("train.log", log.read_text())]


def test_a_dead_mount_and_names_that_are_not_utf8_hold_up_no_other_job(slurm, monkeypatch):
    mounted = threading.Event()
    monkeypatch.setattr(os, "statvfs", lambda folder: folder == "/dead/ada" and mounted.wait())
    monkeypatch.setattr(files, "ANSWER_S", 1)
    slurm.add_job("50", slurm.now - 5, WorkDir="/dead/ada")
    slurm.add_job("51", slurm.now - 5, JobName="caf\udce9")
    (slurm.work / "slurm-51.out").symlink_to(slurm.write("caf\udce9", ""))
    slurm.write("train.log", trainer_lines(slurm.start_of("2"), 8))
    status = slurm.collect().status
    mounted.set()
    assert status.error is None and len(slurm.copies()) == 1
    said = " ".join(status.warnings)
    assert "does not answer" in said and "is not utf-8" in said


def test_a_log_without_a_job_id_joins_its_job_and_a_requeue_keeps_what_it_overwrites(slurm):
    first = trainer_lines(slurm.start_of("2"), 20)
    slurm.write("train.log", first[:500])
    slurm.collect()
    assert slurm.copies() == [("train.log", first[: first.rindex("\n", 0, 500) + 1])]
    slurm.go_to("midway")
    slurm.write("train.log", first[500:])
    slurm.collect()
    slurm.go_to("ended")
    second = trainer_lines(slurm.start_of("2", 1), 22)  # longer than what it replaces
    slurm.write("train.log", second, "w")
    slurm.collect()
    assert slurm.copies() == [("train.log", first), ("train.log", second)]
    assert attempts(slurm) == [("2", 20), ("2", 22)]


def test_a_log_that_a_later_job_appends_to_is_stored_once_and_joins_both(slurm):
    slurm.go_to("midway")
    log = slurm.write("train.log", trainer_lines(slurm.start_of("2"), 20))
    slurm.collect()
    slurm.collect(after_s=2 * DAY)
    first_id = slurm.workspace.analysis().runs[0].id
    slurm.add_job("50", slurm.now - 30, slurm.now, SubmitLine="sbatch --output=train.log x.sh")
    slurm.write("train.log", trainer_lines(slurm.now - 30, 25))
    slurm.collect()
    assert slurm.copies() == [("train.log", log.read_text())]
    analysis = slurm.workspace.analysis()
    assert [a.job_id for run in analysis.runs for a in run.attempts] == ["2", "50"]
    assert first_id in [run.id for run in analysis.runs]


@pytest.mark.parametrize("mode", ["w", "a"])
def test_after_a_break_of_many_pages_a_shared_log_is_its_last_writers(slurm, mode):
    slurm.records, slurm.queue, start = [slurm.job("2")], [], slurm.now
    line = "sbatch --output=shared.log x.sh"
    first = slurm.add_job("50", start - 30, SubmitLine=line)
    slurm.write("shared.log", trainer_lines(start - 30, 20))
    slurm.collect('history_s = "1h"')
    slurm.now += 6 * DAY
    slurm.records.remove(first)
    slurm.add_job("50", start - 30, start + 2 * DAY, SubmitLine=line)
    slurm.add_job("51", slurm.now - 30, slurm.now, SubmitLine=line)
    slurm.write("shared.log", trainer_lines(slurm.now - 30, 25), mode)
    slurm.collect('history_s = "1h"')
    assert attempts(slurm) == [("50", 20), ("51", 25)]


def test_a_log_that_a_job_appends_to_before_it_is_listed_joins_it(slurm):
    line = "sbatch --output=shared.log x.sh"
    slurm.add_job("50", slurm.now - 90, slurm.now - 60, SubmitLine=line)
    slurm.write("shared.log", trainer_lines(slurm.now - 90, 20) + trainer_lines(slurm.now - 30, 25))
    slurm.collect()
    slurm.add_job("51", slurm.now - 30, slurm.now, SubmitLine=line)
    slurm.collect(after_s=60)
    assert attempts(slurm) == [("50", 20), ("51", 25)]


@pytest.mark.parametrize("is_reopened", [True, False])
def test_a_rotated_log_loses_no_line_and_is_one_attempt(slurm, is_reopened):
    start, name, written = slurm.now - 60, "x.log", []
    slurm.add_job("50", start, SubmitLine="sbatch -o x.log x.sh")

    def train():
        written.append(trainer_lines(start + 8 * len(written), 8, 1 + 8 * len(written)))
        slurm.write(name, written[-1])

    train()
    slurm.collect()
    for _ in range(2 if is_reopened else 1):
        train()
        if (slurm.work / "x.log.1").exists():
            (slurm.work / "x.log.1").rename(slurm.work / "x.log.2")
        (slurm.work / "x.log").rename(slurm.work / "x.log.1")
        name = "x.log" if is_reopened else "x.log.1"
        train()
        slurm.collect()
    slurm.collect()
    assert "".join(sorted(text for _, text in slurm.copies())) == "".join(written)
    assert attempts(slurm) == [("50", 8 * len(written))]


def test_a_log_that_was_also_imported_by_hand_counts_once(slurm):
    slurm.go_to("midway")
    log = slurm.write("train.log", trainer_lines(slurm.start_of("2"), 10))
    slurm.workspace.import_paths([log])
    slurm.write("train.log", trainer_lines(slurm.start_of("2") + 10, 10, first=11))
    slurm.collect()
    assert attempts(slurm) == [("2", 20)]


def test_a_file_that_something_else_has_rewritten_is_not_an_old_jobs(slurm):
    slurm.add_job("50", slurm.now - DAY, slurm.now - HOUR, SubmitLine="sbatch -o old.log x.sh")
    slurm.add_job("51", slurm.now - 60, SubmitLine="sbatch -o older.log x.sh")
    slurm.write("old.log", trainer_lines(slurm.now - 30, 20))
    slurm.write("older.log", trainer_lines(slurm.now - DAY, 20), at=slurm.now - HOUR)
    slurm.collect()
    assert slurm.copies() == []


def test_output_after_the_jobs_end_is_taken_for_a_while_with_its_errors(slurm):
    slurm.go_to("midway")
    log = slurm.write("logs/pretrain-1.out", trainer_lines(slurm.start_of("1"), 20))
    slurm.collect()
    slurm.write("logs/pretrain-1.out", "flushed late")
    slurm.write("logs/errors of games.txt", CRASH)
    slurm.collect(after_s=600)
    expected = [("logs/errors of games.txt", CRASH), ("logs/pretrain-1.out", log.read_text())]
    assert slurm.copies() == expected
    slurm.collect(after_s=HOUR)
    slurm.write("logs/pretrain-1.out", "no longer followed")
    assert not slurm.collect(after_s=60).new_files


def test_a_long_log_comes_in_batches(slurm, monkeypatch):
    monkeypatch.setattr(outputs, "BATCH_BYTES", 1000)
    log = slurm.write("train.log", trainer_lines(slurm.start_of("2"), 30) + "x" * 2500 + "\n")
    slurm.collect()
    assert slurm.copies() == [("train.log", log.read_text())]


@pytest.mark.parametrize(
    "text",
    [
        CRASH,
        "slurmstepd: error: *** JOB 2 ON gpu002 CANCELLED AT 2026-12-31T09:55:20 ***\n",
        "".join(f"2026-12-31 09:55:{n:02} step {n} pressure loss model\n" for n in range(40)),
        "JobID|State|Start|End\n77|NODE_FAIL|2026-12-31T09:00:00|2026-12-31T09:10:00\n",
    ],
)
def test_output_that_shows_no_training_is_not_stored(slurm, text):
    slurm.go_to("midway")
    slurm.write("train.log", text)
    slurm.collect()
    assert slurm.copies() == []


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"[epoch: 1/200, iter: {25 * n}/640] total: 1.0{n}\n" for n in range(1, 25)),
        "".join(f"[rank0]: {line}\n" for line in CRASH.splitlines()),
        "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default\n",
    ],
)
def test_epochs_and_a_distributed_launch_show_training_without_a_loss(text):
    assert files.shows_training(io.BytesIO(text.encode()), "/w/out")


def test_other_output_is_sampled_less_and_less_until_it_trains(slurm, monkeypatch):
    looks, shows_training = [], files.shows_training
    monkeypatch.setattr(files, "shows_training", lambda *a: looks.append(a) or shows_training(*a))
    slurm.now += DAY
    for _ in range(4):
        slurm.write("train.log", "unpacking\n")
        slurm.collect(after_s=600)
    assert len(looks) == 1
    log = slurm.write("train.log", trainer_lines(slurm.now, 20))
    slurm.collect(after_s=HOUR)
    assert slurm.copies() == [("train.log", log.read_text())]


def test_a_job_that_dies_at_start_up_counts_if_its_namesake_trained(slurm):
    slurm.write("train.log", trainer_lines(slurm.start_of("2"), 8))
    slurm.collect()
    for job, name in (("50", "tune"), ("51", "other")):
        slurm.add_job(job, slurm.now, slurm.now + 5, JobName=name)
        slurm.write(f"slurm-{job}.out", CRASH)
    slurm.collect(after_s=60)
    assert [name for name, _ in slurm.copies()] == ["slurm-50.out", "train.log"]


def test_what_a_training_job_prints_about_other_jobs_is_no_export(slurm):
    slurm.go_to("midway")
    slurm.write("logs/pretrain-1.out", trainer_lines(slurm.start_of("1"), 20))
    table = "JobID|State|Start|End\n77|NODE_FAIL|2026-12-31T09:00:00|2026-12-31T09:10:00\n"
    slurm.write("logs/errors of games.txt", table)
    slurm.collect()
    assert len(slurm.copies()) == 2
    assert "77" not in slurm.workspace.analysis().jobs["job_id"]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("another user's", "the job's owner does not own it"),
        ("link to another user's", "the job's owner does not own it"),
        ("folder", "it is not a plain file"),
        ("pipe", "it is not a plain file"),
        ("loop of links", "too many levels of symbolic links"),
    ],
)
def test_only_a_plain_file_of_the_jobs_owner_is_read(slurm, kind, cause):
    path, text = slurm.work / "train.log", trainer_lines(slurm.start_of("2"), 20)
    if "another" in kind:
        slurm.job("2")["UID"] = slurm.queue[0]["UserID"] = str(os.getuid() + 1)
    {
        "another user's": lambda: slurm.write("train.log", text),
        "link to another user's": lambda: path.symlink_to(slurm.write("private", text)),
        "folder": path.mkdir,
        "pipe": lambda: os.mkfifo(path),
        "loop of links": lambda: path.symlink_to(path),
    }[kind]()
    status = slurm.collect().status
    assert status.error is None and slurm.copies() == []
    assert any(f"job 2: {path} ({cause})" in warning for warning in status.warnings)


def test_a_link_that_is_swapped_after_the_first_check_is_refused(tmp_path, monkeypatch):
    (own := tmp_path / "own").touch()
    (link := tmp_path / "link").symlink_to(own)
    real_open = os.open

    def swap_then_open(*arguments):
        link.unlink()
        link.symlink_to(tmp_path)
        return real_open(*arguments)

    monkeypatch.setattr(os, "open", swap_then_open)
    with pytest.raises(files.NotOwned):
        files.open_owned(str(link), os.getuid())


def test_an_unreadable_log_is_a_warning_and_is_taken_once_it_is_shared(slurm, monkeypatch):
    def refuse(path, uid):
        raise PermissionError(13, "Permission denied")

    log = slurm.write("train.log", trainer_lines(slurm.start_of("2"), 8))
    with monkeypatch.context() as locked:
        locked.setattr(files, "open_owned", refuse)
        status = slurm.collect().status
    refusals = [warning for warning in status.warnings if "permission denied" in warning]
    assert status.error is None and len(refusals) == 1 and "4 jobs" in refusals[0]
    slurm.collect(after_s=60)
    assert slurm.copies() == [("train.log", log.read_text())]
