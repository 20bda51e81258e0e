import pytest

from trainledger import pipeline
from trainledger.records import ReadOptions
from trainledger.synthetic import AttemptScript, RunScript, play, server_names, write_slurm


@pytest.fixture(scope="package")
def logs(tmp_path_factory):
    """Twelve failures on 512 GPUs: six of one server, three of others and three of software."""
    causes = ["xid_79", "out_of_memory", "xid_79", "xid_48"] * 3
    attempts = [
        AttemptScript(
            steps=steps,
            cause=cause,
            culprit="gpu007" if cause == "xid_79" else f"gpu{20 + index:03}",
            wait_s=600,
            initialise_s=200,
        )
        for index, (cause, steps) in enumerate(
            zip(
                causes,
                (520, 1290, 250, 930, 1760, 430, 610, 2130, 880, 340, 1500, 770),
                strict=True,
            )
        )
    ]
    script = RunScript(
        attempts=(*attempts, AttemptScript(steps=600, wait_s=600, initialise_s=200)),
        log_every=10,
        save_every=200,
        servers=server_names(64),
    )
    folder = tmp_path_factory.mktemp("logs")
    write_slurm(play(script), folder)
    return folder


@pytest.fixture(scope="package")
def analysis(logs):
    return pipeline.analyze_paths([logs], ReadOptions())
