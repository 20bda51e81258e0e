"""Scripted files that read as a user's own: no mark of the generator, and no stated zone."""

import io
import re

from trainledger.synthetic import AttemptScript, RunScript, play, write_slurm


def write_run(folder, *attempts, name="llama-sft", **script):
    """`slurm-JOB.out` for each attempt, `sacct.txt`, and `kern.log` after a server's fault."""
    attempts = attempts or (AttemptScript(steps=70, cause="out_of_memory"), AttemptScript(steps=50))
    played = play(RunScript(attempts=attempts, **script))
    for path in write_slurm(played, folder):
        text = re.sub(r"(?m)^.*(START TIME|Synthetic data).*\n", "", path.read_text())
        path.write_text(text.replace("synthetic-run", name))
    return played


def upload(workspace, *paths, options=(), under=None):
    """By name alone, as dropped files come; or with their folders below `under`."""
    names = [str(path.relative_to(under)) if under else path.name for path in paths]
    streams = [
        (name, io.BytesIO(path.read_bytes())) for name, path in zip(names, paths, strict=True)
    ]
    return workspace.import_streams(streams, *([options] if options else []))


def codes(imported):
    return {notice.code for file in imported.files for notice in file.source.notices}
