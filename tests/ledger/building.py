"""Writes the records of a log, as a reader would, from a short script."""

import polars as pl
import pytest

from trainledger.books import Correction
from trainledger.pipeline import analyze
from trainledger.readers.launches.tables import with_launches
from trainledger.records import Reading, ReadOptions, Source, table

T0 = 1772438400.0  # 2026-03-02 08:00 UTC


class Log:
    """Steps take 10 s. Each method appends lines and returns the log."""

    def __init__(self, path="train.log", at=0, clock="utc", lane=None, origin=T0, **source):
        self.now, self.step, self.line = origin + at, 0, 0
        self.common = {"clock": clock, "lane": lane}
        self.source = {"id": path, "path": path, "format": "scripted", **source}
        self.rows = {"steps": [], "events": []}

    def _add(self, name, stamped, /, **fields):
        self.line += 1
        time = self.now if stamped else None
        self.rows[name].append({"line": self.line, "time": time, **self.common, **fields})
        return self

    def say(self, kind, stamped=True, **fields):
        return self._add("events", stamped, kind=kind, **fields)

    def wait(self, seconds):
        self.now += seconds
        return self

    def launch(self, resume=0, folder="/ckpt/demo", told=True, **settings):
        """Takes 60 s, of which 15 s restore."""
        self.say("launch")
        for name, value in {"checkpoint_dir": folder, **settings}.items():
            if value:
                self.say("setting", False, name=name, value=str(value))
        self.wait(45)
        if resume and told:
            self.say("restore_start", step=resume).wait(15).say("restore_end", step=resume)
        else:
            self.wait(15)
        self.step = resume
        return self.say("train_start", step=resume if told else None)

    def steps(self, count, each=10.0, every=1, stamped=True, batch=8, loss=2.0, **fields):
        for _ in range(count):
            self.wait(each).step += 1
            self.samples = getattr(self, "samples", 0) + batch
            if self.step % every == 0:
                figures = {"loss": loss + 1 / self.step, "samples": self.samples, **fields}
                self._add("steps", stamped, step=self.step, duration_s=each, **figures)
        return self

    def save(self, seconds=20, stamped=True):
        self.say("save_start", stamped, step=self.step).wait(seconds)
        return self.say("save_end", stamped, step=self.step)

    def end(self, ending="crashed", after=0):
        return self.wait(after).say("end", name=ending)

    def reading(self):
        source = Source(lines=self.line, **{"location": f"/{self.source['path']}", **self.source})
        tables = {name: table(name, rows) for name, rows in self.rows.items()}
        return Reading(source, with_launches(tables))


def export(*jobs, path="sacct.txt", clock="utc", timezone=None):
    """Each job is (id, state, start, end), in seconds after T0."""
    rows = [
        {"line": line, "clock": clock, "job_id": str(job), "name": "demo", "state": state}
        | {"start": T0 + start, "end": end and T0 + end}
        | {"nodes": 2, "node_list": "gpu[1-2]", "accelerators": 16}
        for line, (job, state, start, end) in enumerate(jobs, 2)
    ]
    source = Source(id=path, path=path, format="sacct", options=ReadOptions(timezone=timezone))
    return Reading(source, {"jobs": table("jobs", rows)})


def correction(kind, at, **fields):
    known = {"id": kind, "author": "ada", "created": 0.0, "cluster": None, "job_id": None}
    return Correction(kind=kind, time=T0 + at, **known | fields)


def booked(*logs, corrections=()):
    """Also checks that every second of every run is booked exactly once."""
    readings = [log.reading() if isinstance(log, Log) else log for log in logs]
    analysis = analyze(readings, corrections)
    for run in analysis.runs:
        if run.entries.height:
            assert run.totals().wall_s + run.paused_s == pytest.approx(run.end - run.start)
            assert run.entries.select((pl.col("end") > pl.col("start")).all()).item()
    return analysis


def one_run(*logs, corrections=()):
    (run,) = booked(*logs, corrections=corrections).runs
    return run


def spent(run, **window):
    """The accounts and phases that hold any time, to the second."""
    totals = run.totals(**window)
    parts = {**totals.seconds, **totals.phases}
    del parts["restart_overhead"]
    return {name: round(seconds) for name, seconds in parts.items() if round(seconds)}
