"""Random scripted runs, written as real files, give back the ledger that they were played with."""

import gzip
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.synthetic.scripts import INTERRUPTIONS, run_scripts
from trainledger.pipeline import analyze, analyze_paths
from trainledger.readers import read_paths
from trainledger.records import ReadOptions
from trainledger.synthetic import TRAINERS, play, write_kubernetes, write_slurm, write_trainer_logs

# Each example reads a dozen files, so there are fewer than in other property tests.
# For the same reason a failing script is reported as drawn: shrinking it takes minutes.
few = settings(max_examples=settings().max_examples // 10, phases=[Phase.generate])
TOLERANCE_S = 0.1
KILLS = [cause for cause in INTERRUPTIONS if cause != "clean_exit"]


def figures(run):
    totals = run.totals()
    counts = (len(run.attempts), len(run.incidents), run.lost_steps)
    return {**totals.seconds, **totals.phases, "counts": counts}


def true_figures(played):
    truth = played.truth
    counts = (len(played.attempts), truth.interruptions, truth.lost_steps)
    seconds = {**truth.seconds, **truth.phases}
    return {k: pytest.approx(v, abs=TOLERANCE_S) for k, v in seconds.items()} | {"counts": counts}


@pytest.mark.parametrize("trainer", TRAINERS)
@few
@given(data=st.data())
def test_the_scripted_ledger_comes_back_in_any_order_and_however_often(trainer, data):
    played = play(data.draw(run_scripts(trainer)))
    with tempfile.TemporaryDirectory() as folder:
        paths = write_slurm(played, Path(folder), trainer)
        for path in data.draw(st.lists(st.sampled_from(paths), max_size=2, unique=True)):
            copy = Path(folder, "again", f"{path.name}.gz")
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(gzip.compress(path.read_bytes()))
        readings = data.draw(st.permutations(read_paths([folder])))
    [run] = analyze(readings).runs
    assert figures(run) == true_figures(played)
    assert run.totals().wall_s == pytest.approx(played.truth.wall_s, abs=TOLERANCE_S)
    assert run.synthetic


@pytest.mark.parametrize("trainer", TRAINERS)
@few
@given(data=st.data())
def test_the_trainers_files_alone_give_the_accounts(trainer, data):
    """Without a scheduler, nothing shows when a silent attempt ended and the wait began."""
    script = data.draw(run_scripts(trainer, causes=KILLS, endings=["completed"]))
    played = play(script)
    with tempfile.TemporaryDirectory() as folder:
        write_trainer_logs(played, Path(folder), trainer)
        [run] = analyze_paths([folder], ReadOptions()).runs

    def merged(seconds):
        rest = dict(seconds)
        overhead = rest.pop("startup") + rest.pop("restart_overhead")
        # Megatron's first stamp comes only once it has initialised.
        return rest if trainer in ("megatron", "deepspeed") else rest | {"overhead": overhead}

    truth = merged(played.truth.seconds)
    assert merged(run.totals().seconds) == pytest.approx(truth, abs=TOLERANCE_S)


@pytest.mark.parametrize("trainer", ["megatron", "recorder"])
@few
@given(data=st.data())
def test_slurm_and_kubernetes_files_give_the_same_ledger(trainer, data):
    played = play(data.draw(run_scripts(trainer)))
    runs = []
    for write in (write_slurm, write_kubernetes):
        with tempfile.TemporaryDirectory() as folder:
            write(played, Path(folder), trainer)
            runs += analyze_paths([folder], ReadOptions()).runs
    on_slurm, on_kubernetes = runs
    assert figures(on_slurm) == true_figures(played)
    assert figures(on_kubernetes) == true_figures(played)
    assert on_kubernetes.accelerators == on_slurm.accelerators == 32
    assert [a.nodes for a in on_kubernetes.attempts] == [a.servers for a in played.attempts]
