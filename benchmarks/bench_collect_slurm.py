"""The collector on a real Slurm, with synthetic trainers.

    python -m benchmarks collect_slurm

A job fails while `trainledger serve --collect` runs, and is timed to Overview and to a webhook.
Then the collector is killed at random while jobs run, and its workspace is compared with one import
of Slurm's final exports and the logs. See `slurm_lab` for what it needs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import collecting, slurm_lab
from benchmarks.collecting import wait_for
from benchmarks.harness import isolated_env, report
from benchmarks.slurm_lab import ROOT, ZONE
from tests.collect.feeds import contents
from trainledger.books import Analysis
from trainledger.models.downtime import downtime
from trainledger.records import ReadOptions
from trainledger.workspace import Workspace

INTERVAL_S = 30
KILLS_PER_STAGE = 8
OWNER = "games"
"""Jobs run as an account that every Debian system has, and the collector as root."""
_JOB = (
    *("job_id", "raw_id", "cluster", "name", "user", "partition", "state", "exit_code", "submit"),
    *("eligible", "start", "end", "node_list", "nodes", "accelerators"),
)


class Cluster:
    """The lab, as its users see it."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.work = scratch, scratch / "work"
        self.workspace, self.sources = scratch / "workspace", scratch / "sources.toml"
        self.env = isolated_env(str(scratch)) | {
            # Settings of the user's that would each spoil a plain `sacct` or `squeue`.
            "SLURM_TIME_FORMAT": "relative",
            "SACCT_FORMAT": "JobID",
            "SQUEUE_USERS": "root",
        }
        self.sources.write_text(f'interval_s = {INTERVAL_S}\n[[slurm]]\ntimezone = "{ZONE}"\n')
        for name in ("toy_megatron.sh", "toy_lines.sh"):
            shutil.copy(ROOT / "benchmarks/trainers" / name, self.work)
        shutil.chown(self.work, OWNER)

    def slurm(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self.work, text=True).strip()

    def submit(self, name: str, options: str, script: str) -> str:
        """Submits a script in which `$TRAIN STEPS` runs the trainer, and returns the job's id."""
        (folder := self.work / name).mkdir(exist_ok=True)
        (path := self.work / f"{name}.sh").write_text(
            f"#!/bin/bash\n#SBATCH --job-name={name} --gres=gpu:2 {options}\n"
            f'TRAIN="bash toy_megatron.sh {folder}/$SLURM_ARRAY_TASK_ID"\n'
            f"mkdir -p {folder}/$SLURM_ARRAY_TASK_ID\n{script}\n"
        )
        for owned in (folder, path):
            shutil.chown(owned, OWNER)
        as_owner = ("setpriv", f"--reuid={OWNER}", "--regid=nogroup", "--clear-groups")
        return self.slurm(*as_owner, "sbatch", "--parsable", path.name)

    def wait_until(self, job: str, state: str) -> None:
        asking = ("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")
        wait_for(f"job {job} to be {state}", lambda: self.slurm(*asking) == state, every_s=1)

    def kill_collectors(self) -> None:
        collecting.kill_at_random(self.workspace, self.sources, self.env, KILLS_PER_STAGE)

    def export(self, folder: Path) -> None:
        """Writes the manual's three exports."""
        subprocess.run(
            ["bash", ROOT / "data/gather/slurm.sh", "-a", "-o", folder / "exports.tgz", folder],
            check=True,
            stdout=subprocess.DEVNULL,
        )


def time_a_failure(cluster: Cluster) -> dict[str, bool]:
    """A job runs out of memory. Its log has no job id in its name."""
    error = "[rank0]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
    script = "$TRAIN 900 & until [ -e fail ]; do sleep 0.2; done; kill $!\n"
    script += 'echo "[rank0]: Traceback (most recent call last):"'
    with collecting.Webhook() as hook:
        env = cluster.env | {"TRAINLEDGER_WEBHOOK": hook.url}
        with collecting.overview(cluster.workspace, cluster.sources, env) as page:
            job = cluster.submit("pretrain", "-o pretrain.log", f"{script}\necho '{error}'; exit 1")
            collecting.shown_at(page, "[Gg]oodput")
            time.sleep(INTERVAL_S)
            collecting.wait_for_poll(cluster.workspace)
            (cluster.work / "fail").touch()
            shown = collecting.shown_at(page, "[Oo]ut of memory")
            posted, alert = wait_for("an alert", lambda: hook.matching("(?i)out of memory"))[0]
            failed = (cluster.work / "pretrain.log").stat().st_mtime
            silent = cluster.submit("silent", "-o /dev/null", "sleep 2; exit 1")
            wait_for("an alert without a log", lambda: hook.matching("silent"))
            time.sleep(INTERVAL_S)
            page.screenshot(path=cluster.scratch / "overview.png")
    print(f"    {alert['text']}")
    return {
        **collecting.delays(failed, shown, posted, INTERVAL_S),
        "the alert names the job and its owner": job in alert["text"] and OWNER in alert["text"],
        "each failure is posted once, with a log or without": len(hook.posts) == 2
        and silent in hook.posts[1][1]["text"],
    }


def play_under_kills(cluster: Cluster, logs: Path) -> list[tuple[str, bytes]]:
    """Runs jobs of every shape, and copies their training logs to `logs` under their job ids.

    Returns what the workspace should hold of each.
    """
    submit, slurm = cluster.submit, cluster.slurm
    requeued = submit("requeued", "-o train.log", "$TRAIN 900")
    fallen = submit("fallen", "--nodelist=gpu006 --no-requeue", "$TRAIN 900")
    sweep = submit("sweep", "--array=0-1", "$TRAIN 20")
    chatter = submit("chatter", "", "for i in {1..900}; do echo iteration $i; sleep 1; done")
    parts = submit("parts", "\n#SBATCH hetjob\n#SBATCH --gres=gpu:2", "$TRAIN 15")
    stepped = submit("stepped", "-o /dev/null", "srun --output=step-%j-%t.log $TRAIN 15")
    cluster.wait_until(requeued, "RUNNING")
    cluster.kill_collectors()

    cluster.wait_until(fallen, "RUNNING")
    slurm("scontrol", "requeuehold", requeued)
    slurm("scancel", chatter)
    slurm("scontrol", "update", "NodeName=gpu006", "State=DOWN", "Reason=Lost power")
    cluster.wait_until(requeued, "PENDING")
    cluster.kill_collectors()
    collecting.collect_once(cluster.workspace, cluster.sources, cluster.env)
    overwritten = (cluster.work / "train.log").read_bytes()
    (logs / f"slurm-{requeued}.first.log").write_bytes(overwritten)
    slurm("scontrol", "release", requeued)
    slurm("scontrol", "update", f"JobId={requeued}", "StartTime=now")
    slurm("scontrol", "update", "NodeName=gpu006", "State=DRAIN", "Reason=GPU fell off the bus")

    slurm_lab.stop(cluster.scratch, "slurmdbd")
    late = submit("late", "", "$TRAIN 3")  # It begins and ends while the database is down.
    cluster.wait_until(late, "COMPLETED")
    slurm("slurmdbd")
    wait_for(
        "slurmdbd",
        lambda: not subprocess.run(["sacct"], capture_output=True, check=False).returncode,
        2,
    )
    cluster.kill_collectors()
    slurm("scontrol", "update", "NodeName=gpu006", "State=RESUME")
    cluster.wait_until(requeued, "RUNNING")
    slurm("scancel", requeued)
    wait_for("the last job", lambda: not slurm("squeue", "--noheader"), every_s=2)
    wait_for("the records", lambda: "DBD Agent queue size: 0" in slurm("sdiag"), every_s=2)

    jobs = {"pretrain.log": "1", "train.log": requeued, f"step-{stepped}-0.log": stepped}
    jobs |= {f"slurm-{job}.out": job for job in (fallen, f"{sweep}_0", f"{sweep}_1", parts, late)}
    expected = [(str(cluster.work / "train.log"), overwritten)]
    for name, job in jobs.items():
        content = (cluster.work / name).read_bytes()
        (logs / f"slurm-{job}.out").write_bytes(content)
        expected.append((str(cluster.work / name), content))
    return sorted(expected)


def compare(cluster: Cluster) -> dict[str, bool]:
    (exports := cluster.scratch / "exports").mkdir()
    (logs := cluster.scratch / "logs").mkdir()
    expected = play_under_kills(cluster, logs)
    collecting.collect_once(cluster.workspace, cluster.sources, cluster.env)
    cluster.export(exports)
    imported = Workspace(cluster.scratch / "imported")
    imported.import_paths([exports, logs], ReadOptions(timezone=ZONE))
    ours, theirs = (_figures(each.analysis()) for each in (Workspace(cluster.workspace), imported))
    for name in ours:
        print(f"    {name}: {len(ours[name])} collected, {len(theirs[name])} imported")
        for row in sorted(set(ours[name]) ^ set(theirs[name]), key=str):
            print(f"      only {'collected' if row in ours[name] else 'imported'}: {row}")
    stored = contents(Workspace(cluster.workspace))
    tables = (content for path, content in stored if path.startswith("slurm/jobs/"))
    rows = sum(content.count(b"\n") - 1 for content in tables)
    copies = [(path, content) for path, content in stored if path.startswith("/")]
    report("kills", 3 * KILLS_PER_STAGE, "")
    return {
        **{f"its {name} equal the import's": ours[name] == theirs[name] != [] for name in ours},
        "each job's record is stored once": rows == len(theirs["jobs"]),
        "each training log is stored byte for byte, and no other": copies == expected,
    }


def _figures(analysis: Analysis) -> dict[str, list[tuple[object, ...]]]:
    outages = downtime(analysis.outages, analysis.faults)
    attempts = [attempt for run in analysis.runs for attempt in run.attempts]
    found: dict[str, list[tuple[object, ...]]] = {
        "jobs": analysis.jobs.select(_JOB).rows(),
        "servers": analysis.servers.select("node", "accelerators").rows(),
        "outages": outages.select("node", "start", "end", "state", "cause").rows(),
        "faults": analysis.faults.select("node", "time", "end", "cause").rows(),
        "attempts": [(a.job_id, a.launch, a.end, a.last_step, a.ending) for a in attempts],
        "runs": [
            (*run.outline.job_ids, run.totals().wall_s, run.totals().goodput)
            for run in analysis.runs
        ],
        "incidents": [(i.time, i.cause, i.node) for run in analysis.runs for i in run.incidents],
    }
    return {name: sorted(rows, key=str) for name, rows in found.items()}


def inside_lab(scratch: Path) -> None:
    cluster = Cluster(scratch)
    results = time_a_failure(cluster) | compare(cluster)
    for what, held in results.items():
        report(what, held, "", at_least=1)
    if not all(results.values()):
        sys.exit(f"The files are in {scratch}.")


def main() -> None:
    if scratch := os.environ.get("SLURM_LAB"):
        inside_lab(Path(scratch))
    elif slurm_lab.is_available():
        scratch = os.environ["SLURM_LAB"] = tempfile.mkdtemp(prefix="collect-")
        with slurm_lab.running(Path(scratch)):
            status = subprocess.call([*slurm_lab.IN_LAB, sys.executable, "-m", __spec__.name])
        if status:
            sys.exit(status)
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
