"""Follows the output files of jobs, and copies what is new in those of training jobs.

A job is followed from its start until a while after its end. Until its output shows training it is
only sampled, less often as it ages. A file that is overwritten, as by a requeue or by the next job,
is stored anew beside its earlier content. One that is rotated is followed under both names.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import BinaryIO

from trainledger import limits
from trainledger.errors import InputError
from trainledger.readers.text.paths import job_in
from trainledger.units import HOUR, MINUTE, counted
from trainledger.workspace.collect.base import Copy
from trainledger.workspace.collect.sources.slurm import files, paths
from trainledger.workspace.collect.sources.slurm.commands import (
    Row,
    SlurmClient,
    seconds_of,
    timestamp,
)
from trainledger.workspace.collect.sources.slurm.jobs import IDS_PER_QUERY, key_of
from trainledger.workspace.collect.sources.slurm.tables import digest

GRACE_S = 15 * MINUTE
"""How long after a job's end its output may still be written."""
BATCH_BYTES = 32 << 20

_SKEW_S = 5 * MINUTE
"""How far a file server's clock may be behind the controller's."""
_KILLING_S = MINUTE
"""How long a job's processes may outlive its recorded end."""
_MOST_FILES = 40
_MOST_REMEMBERED = 2000
_DESCRIBING = ("JobID", "JobIDRaw", "User", "UID", "JobName", "WorkDir", "Restarts")
_MAY_RETURN = ("REQUEUED", "NODE_FAIL", "PREEMPTED", "RESIZING")


@dataclass(kw_only=True)
class FollowedJob:
    """A job whose output is followed. Each requeue is one."""

    row: Row
    label: str
    """The id that its logs are given."""
    start: float
    end: float | None = None
    paths: list[str] = field(default_factory=list)
    """Where it is expected to write."""
    found: list[str] = field(default_factory=list)
    """The real paths of the files that it has written to."""
    trains: bool = False
    due: float = 0
    """When to look for its steps' files, and for signs of training, again."""
    has_all_steps: bool = False

    @property
    def family(self) -> str:
        """What the jobs of one run share."""
        is_unnamed = self.row["JobName"] == "wrap"
        shared = ("JobID",) if is_unnamed else ("UID", "JobName", "WorkDir")
        return digest("\0".join(self.row[name] for name in shared))


@dataclass(kw_only=True)
class JobLog:
    """A file since it was last overwritten."""

    jobs: list[str]
    size: int = 0
    mark: str = digest(b"")
    """See `files.mark_of`."""
    name: str | None = None
    """The collected file that holds its first `size` bytes. None while it is only sampled."""
    sampled: int = 0
    """Its size when it last showed no training."""
    may_return: bool = False
    """A later job may write to it."""
    stored_for: str = ""
    """The last of `jobs` when the collected file was last changed."""


@dataclass(kw_only=True)
class OutputsCursor:
    """The jobs and files that are followed."""

    jobs: dict[str, FollowedJob] = field(default_factory=dict)
    logs: dict[str, JobLog] = field(default_factory=dict)
    trainers: list[str] = field(default_factory=list)
    """The latest families that trained. Their next job counts even if it dies at start-up."""
    copies: int = 0


@dataclass(kw_only=True)
class Copied:
    """The new bytes of one batch."""

    appended: dict[str, bytes] = field(default_factory=dict)
    copies: dict[str, Copy] = field(default_factory=dict)
    size: int = 0
    began: float = field(default_factory=time.monotonic)


@dataclass(kw_only=True)
class OutputFollower:
    """One poll's work on the output files."""

    client: SlurmClient
    cursor: OutputsCursor
    now: float
    fields: Sequence[str]
    """Those that this release of `sacct` has."""
    queue_filters: Sequence[str]
    _troubles: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    _failures: dict[str, str] = field(default_factory=dict)
    _batch: Copied = field(default_factory=Copied)

    def note(self, changed: Sequence[Row]) -> None:
        """Takes the jobs that have started or ended."""
        for row in changed:
            start = seconds_of(row["Start"])
            is_later_part = "+" in row["JobID"] and not row["JobID"].endswith("+0")
            has_run = row["NodeList"] not in ("", "None assigned")
            if not (start and has_run and row["UID"].isdigit()) or is_later_part:
                continue
            if (job := self.cursor.jobs.get(key_of(row))) is None or not job.found:
                stated = paths.of_job(row, None if row["StdOut"] else self._queued(row))
                expected = list(dict.fromkeys([*(job.paths if job else ()), *stated]))
                is_named = row["JobID"] in map(job_in, expected)
                label = row["JobID"] if is_named else row["JobIDRaw"]
                job = FollowedJob(row={}, label=label, start=start, paths=expected)
            job.row = {name: row[name] for name in (*_DESCRIBING, "State")}
            job.end, job.due = seconds_of(row["End"]), 0
            self.cursor.jobs[key_of(row)] = job

    def end_all_but(self, running: Collection[str]) -> None:
        """Ends the jobs that Slurm no longer lists at all."""
        for key, job in self.cursor.jobs.items():
            if job.end is None and key not in running:
                job.end = self.now

    def copy(self, *, is_current: bool) -> Iterator[Copied]:
        """Yields the new bytes, in at least one batch. The cursor is right at each yield.

        Until the list of jobs `is_current`, one that seems to run may be long over, and what its
        file now holds may be another's.
        """
        jobs = [job for job in self.cursor.jobs.values() if job.end or is_current]
        for _ in self._work(sorted(jobs, key=lambda job: job.start)):
            age_s = time.monotonic() - self._batch.began
            if self._batch.size >= BATCH_BYTES or age_s >= self.client.timeout_s / 4:
                yield self._batch
                self._batch = Copied()
        yield self._batch
        self._batch = Copied()

    def _work(self, jobs: Sequence[FollowedJob]) -> Iterator[None]:
        """Does all that a poll does, and yields wherever a batch may end."""
        due = [job for job in jobs if job.due <= self.now]
        unsure = [job for job in due if not job.has_all_steps and "SubmitLine" in self.fields]
        for at in range(0, len(unsure), IDS_PER_QUERY):
            self._find_step_files(unsure[at : at + IDS_PER_QUERY])
            yield
        for path, job in _latest_writers(jobs).items():
            with suppress(OSError):  # It is reported when the file is read.
                self._follow_rotation(path, job)
            yield
        for job in jobs:
            self._claim_files(job)
            yield
        trainers = dict.fromkeys(self.cursor.trainers)
        for job in due:
            if job.trains or self._shows_training(job):
                if job.end:
                    trainers.pop(job.family, None)  # The latest go last.
                job.trains, trainers[job.family] = True, None
            yield
        self.cursor.trainers = list(trainers)[-_MOST_REMEMBERED:]
        for job in due:
            has_failed = job.end and job.row["State"] != "COMPLETED"
            job.trains |= bool(has_failed and job.family in trainers)
        for path, job in _latest_writers(jobs).items():
            while self._advance(path, job):
                yield
            yield
        for job in due:
            job.due = _next_look(job, self.now)
        self._forget_finished()

    def warnings(self) -> list[str]:
        """Returns one sentence for each kind of trouble, however many jobs have it."""
        sentences = list(self._failures.values())
        for remedy, examples in self._troubles.items():
            job, example = next(iter(examples.items()))
            sentences.append(
                f"The output of {counted(len(examples), 'job')} is left out. For job {job}: "
                f"{example}. {remedy}"
            )
        return sentences

    @cached_property
    def _queue(self) -> dict[str, Row]:
        """The controller is asked at most once in a poll, and only about a job that is new."""
        try:
            rows = self.client.squeue(paths.QUEUE_FIELDS, *self.queue_filters)
        except InputError as error:
            self._failures["squeue"] = f"New jobs' output files may be missed, because {error}"
            return {}
        return {row["JobID"]: row for row in rows}

    def _queued(self, job: Row) -> Row | None:
        found = self._queue.get(job["JobIDRaw"])
        is_same = found and (found["UserID"], found["WorkDir"]) == (job["UID"], job["WorkDir"])
        return found if is_same else None

    def _find_step_files(self, jobs: Sequence[FollowedJob]) -> None:
        """Adds the files that `srun` was told to write, which Slurm records since 21.08."""
        by_id = defaultdict(list)
        for job in jobs:
            by_id[job.row["JobIDRaw"]].append(job)
        since = f"--starttime={timestamp(jobs[0].start)}"
        fields = [name for name in paths.STEP_FIELDS if name in self.fields]
        try:
            steps = self.client.sacct(fields, "--allusers", f"--jobs={','.join(by_id)}", since)
        except InputError as error:
            self._failures["steps"] = f"The files of `srun` may be missed, because {error}"
            return
        for step in steps:
            start = seconds_of(step["Start"]) or 0
            for job in by_id.get(step["JobIDRaw"].partition(".")[0], ()):
                if job.start <= start <= (job.end or start) and len(job.paths) < _MOST_FILES:
                    job.paths = list(dict.fromkeys(job.paths + paths.of_step(job.row, step)))
        for job in jobs:
            job.has_all_steps = job.end is not None

    def _follow_rotation(self, path: str, job: FollowedJob) -> None:
        """Goes on with a copied file that has been moved to a longer name, such as `out.log.1`.

        Without its last lines, the job would seem to have died and started again.
        """
        log, uid = self.cursor.logs[path], int(job.row["UID"])
        if not log.name or _continues(path, uid, log):
            return
        expected = {path for other in self.cursor.jobs.values() for path in other.paths}
        for moved in paths.with_longer_names(path):
            if moved not in expected and _continues(moved, uid, log):
                self.cursor.logs |= {moved: log, path: replace(log, name=None)}
                job.found = [*dict.fromkeys([*job.found, moved])]
                return

    def _claim_files(self, job: FollowedJob) -> None:
        """Finds the files that a job has begun to write to."""
        waiting = [path for path in job.paths if path not in job.found]
        for expected in waiting if job.due <= self.now or job.trains or not job.found else ():
            try:
                for path in paths.on_disk(expected):
                    if path not in job.found:
                        self._claim(job, path)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                self._report(job, expected, error)
        if job.end and job.paths and not job.found and not self._is_reported(job):
            remedy = "If it lies on another machine or under another name, add a [[folder]] source."
            self._troubles[remedy][job.row["JobID"]] = f"it left none at {_shown(job.paths[0])}"

    def _claim(self, job: FollowedJob, path: str) -> None:
        with files.open_owned(path, int(job.row["UID"])) as file:
            status, log = os.fstat(file.fileno()), self.cursor.logs.get(path)
            if status.st_mtime < job.start - _SKEW_S:
                return  # It is as an earlier job left it.
            if log is None or not _has_only_grown(file, log):
                log = self.cursor.logs[path] = JobLog(jobs=[])
            _note_size(file, log)
        log.jobs = [*dict.fromkeys([*log.jobs, job.label])][-_MOST_REMEMBERED:]
        numbers = re.findall(r"[1-9][0-9]*", path.removeprefix(job.row["WorkDir"]))
        is_own = job.label.partition("_")[0] in numbers
        log.may_return |= not is_own
        # Something else has written to it since. If that is a later job, that one finds it.
        if is_own or status.st_mtime <= (job.end or status.st_mtime) + GRACE_S:
            job.found.append(path)

    def _shows_training(self, job: FollowedJob) -> bool:
        for path in job.found:
            log = self.cursor.logs[path]
            with suppress(OSError), files.open_owned(path, int(job.row["UID"])) as file:
                size = os.fstat(file.fileno()).st_size
                if log.name or (size != log.sampled and files.shows_training(file, path)):
                    return True
                log.sampled = size
        return False

    def _advance(self, path: str, job: FollowedJob) -> bool:
        """Adds a file's next bytes to the batch, and returns whether that changed it."""
        if not job.trains and job.due > self.now:
            return False
        log = self.cursor.logs[path]
        try:
            with files.open_owned(path, int(job.row["UID"])) as file:
                written = os.fstat(file.fileno()).st_mtime
                if not _has_only_grown(file, log):
                    if job.end and written > job.end + _KILLING_S:
                        return False  # The job that has overwritten it is not listed yet.
                    log = JobLog(jobs=[job.label], may_return=log.may_return)
                    self.cursor.logs[path] = log
                if not job.trains:
                    _note_size(file, log)
                    return False
                start = log.size if log.name else 0
                data = _next_bytes(file, start, is_over=job.end is not None)
                # A job's lines may have been copied before Slurm listed it.
                is_unlabelled = log.name and log.stored_for != log.jobs[-1]
                if not (data or (is_unlabelled and written >= job.start + 1)):
                    return False
                mark = files.mark_of(file, start + len(data))
                if not _has_only_grown(file, log):
                    return False  # It was overwritten while it was read.
        except FileNotFoundError:
            return False
        except OSError as error:
            self._report(job, path, error)
            return False
        if log.name is None:
            self.cursor.copies += 1
            log.name = f"logs/{self.cursor.copies}/{path.rpartition('/')[2]}"
        log.size, log.mark, batch = start + len(data), mark, self._batch
        log.stored_for = log.jobs[-1]
        batch.appended[log.name] = batch.appended.get(log.name, b"") + data
        batch.copies[log.name] = Copy(path=path, jobs=",".join(log.jobs))
        batch.size += len(data)
        return True

    def _report(self, job: FollowedJob, path: str, error: OSError) -> None:
        remedy = "Collect as a user who can read it, or have the job's owner share it."
        if isinstance(error, TimeoutError):
            remedy = "Check that mount on this machine."
        elif isinstance(error, files.NotOwned):
            remedy = "Only a plain file of the job's own user is read."
        cause = (error.strerror or str(error)).lower()
        self._troubles[remedy][job.row["JobID"]] = f"{_shown(path)} ({cause})"

    def _is_reported(self, job: FollowedJob) -> bool:
        return any(job.row["JobID"] in jobs for jobs in self._troubles.values())

    def _forget_finished(self) -> None:
        """Drops the jobs that are long over, and remembers the files that may be written again."""
        jobs, logs = self.cursor.jobs, self.cursor.logs
        for key, job in list(jobs.items()):
            if job.end and self.now > job.end + GRACE_S:
                del jobs[key]
                for path in job.found:
                    logs[path] = log = logs.pop(path)  # The latest are last.
                    log.may_return |= job.row["State"] in _MAY_RETURN
        followed = {path for job in jobs.values() for path in job.found}
        idle = [path for path, log in logs.items() if path not in followed and log.may_return]
        idle.sort(key=lambda path: logs[path].name is not None)
        kept = followed.union(idle[-_MOST_REMEMBERED:])
        self.cursor.logs = {path: log for path, log in logs.items() if path in kept}


def _latest_writers(jobs: Sequence[FollowedJob]) -> dict[str, FollowedJob]:
    return {path: job for job in jobs for path in job.found}


def _continues(path: str, uid: int, log: JobLog) -> bool:
    with suppress(OSError), files.open_owned(path, uid) as file:
        return _has_only_grown(file, log)
    return False


def _next_look(job: FollowedJob, now: float) -> float:
    """Waits a quarter of a running job's age, and four times as long as an ended one has been over.

    It returns 0 for the next poll, so that the cursor need not change at each of the first ones.
    """
    wait_s = min(4 * (now - job.end) if job.end else (now - job.start) / 4, HOUR)
    latest = job.end + GRACE_S if job.end else now + wait_s
    return min(now + wait_s, latest) if wait_s > 2 * MINUTE else 0


def _note_size(file: BinaryIO, log: JobLog) -> None:
    """Remembers the content of a file that is not copied, to notice if it is overwritten."""
    if log.name is None:
        log.size = os.fstat(file.fileno()).st_size
        log.mark = files.mark_of(file, log.size)


def _has_only_grown(file: BinaryIO, log: JobLog) -> bool:
    return files.mark_of(file, log.size) == log.mark


def _next_bytes(file: BinaryIO, start: int, *, is_over: bool) -> bytes:
    """Reads on from `start`, leaving a line that is still being written."""
    file.seek(start)
    data = file.read(max(0, min(BATCH_BYTES, limits.FILE_BYTES - start)))
    if is_over and len(data) < BATCH_BYTES:
        return data
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return data[:end] if end or len(data) < BATCH_BYTES else data


def _shown(path: str) -> str:
    return path.replace(paths.ANY, "*")
