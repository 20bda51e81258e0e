import re

import numpy as np
import pytest

from tests.diagnosis import scripted
from tests.diagnosis.scripted import analysed, findings, healthy_curves
from trainledger.diagnosis.health.curves import Curves
from trainledger.diagnosis.health.reruns import Reruns
from trainledger.diagnosis.health.rollback import doubtful, rollback
from trainledger.synthetic import AttemptScript, RunScript, Slow, Spike, play, write_slurm
from trainledger.views.run import health as views
from trainledger.views.run.window import Window


def kinds(found):
    return [(anomaly.kind, anomaly.step) for anomaly in found]


def run_of(folder, *attempts, **script):
    write_slurm(play(RunScript(attempts=attempts, **script)), folder)
    (run,) = analysed(folder).runs
    return run


@pytest.mark.parametrize("noise", scripted.NOISES)
def test_healthy_curves_raise_no_alarm(noise):
    assert findings(*healthy_curves(noise, 50_000, 1)) == []


def test_each_kind_is_found_at_its_first_record():
    loss, norm = healthy_curves("quiet", 3000, 2)
    loss[499:503] += [0.5, 2.0, 1.0, 0.4]
    norm[500] *= 20
    norm[999] *= 20
    loss[1499] = np.inf
    norm[1699] = np.inf  # Mixed precision overflows now and then.
    loss[2499:] += 3
    assert sorted(kinds(findings(loss, norm)), key=lambda pair: pair[1]) == [
        ("loss_spike", 500),
        ("gradient_spike", 1000),
        ("nan", 1500),
        ("divergence", 2500),
    ]


def test_a_slow_rise_is_a_divergence():
    loss, _ = healthy_curves("quiet", 5000, 3)
    loss[3000:] += np.linspace(0, 2, 2000)
    (found,) = findings(loss)
    assert found.kind == "divergence"
    assert 2980 <= found.step <= 3100


def test_a_loss_around_zero_is_judged_too():
    loss = 0.1 * np.random.default_rng(0).standard_normal(2000)
    loss[999] = 5
    assert kinds(findings(loss)) == [("loss_spike", 1000)]


def test_a_real_divergence_and_its_rollback(shared):
    (run,) = analysed(shared("traces/megatron/divergence-1796229.out")).runs
    anomaly, back = doubtful(run)
    assert 2600 <= anomaly.step <= 2800
    assert back.step < 2600
    assert back.steps == run.last_step - back.step


def test_what_rolling_back_would_cost(tmp_path):
    run = run_of(tmp_path, AttemptScript(steps=230, spike=Spike(120, 3.0)))
    anomaly, back = doubtful(run)
    assert (anomaly.step, back.step, back.steps) == (120, 100, 130)
    assert (back.seconds, back.accelerator_hours) == pytest.approx((1300, 1300 * 32 / 3600), abs=1)
    assert "never rolled back" in views.sentence(Window(run))


def test_a_divergence_that_was_rolled_back_costs_no_more(tmp_path):
    sick = AttemptScript(steps=230, spike=Spike(120, 3.0), cause="cancelled")
    run = run_of(tmp_path, sick, AttemptScript(steps=200, resume_from=100))
    assert kinds(run.anomalies) == [("divergence", 120)]
    assert rollback(run, run.anomalies[0]).undone
    assert doubtful(run) is None
    assert (run.incidents[0].category, run.incidents[0].planned) == ("numerics", False)


@pytest.mark.parametrize(("kind", "verdict"), scripted.RERUNS.items())
def test_redone_spikes(tmp_path, kind, verdict):
    suspects = ("gpu003",) if kind == "corruption" else ()
    assert scripted.judge_rerun(tmp_path, kind, seed=1) == (verdict, suspects)


def test_a_reproducible_run_shows_corruption_too_small_for_a_spike(tmp_path):
    step = scripted.write_rerun(tmp_path, "corruption", seed=1, height=0.01)
    (run,) = analysed(tmp_path).runs
    (parting,) = Reruns(Curves(run), run.anomalies).partings()
    assert (run.anomalies, parting.step, parting.suspects) == ((), step, ("gpu003", "gpu009"))


def test_a_slow_down_names_the_server_that_joined(tmp_path):
    joined = ("gpu001", "gpu002", "gpu003", "gpu009")
    slow = AttemptScript(steps=200, servers=joined, slow=Slow(301, 500, 1.2))
    run = run_of(tmp_path, AttemptScript(steps=300, cause="time_limit"), slow, jitter=0.01)
    assert [(anomaly.kind, anomaly.suspects) for anomaly in run.anomalies] == [
        ("slowdown", ("gpu009",))
    ]


def test_the_straggler_is_named_where_ranks_log_their_own_times(tmp_path):
    script = RunScript(attempts=(AttemptScript(steps=40),), accelerators_per_server=1)
    path = write_slurm(play(script), tmp_path)[0]

    def every_rank(line):
        slow = line[0].replace("(ms): 10000.0", "(ms): 8000.0")
        return "\n".join(f"[rank{r}]:{line[0] if r == 2 else slow}" for r in range(4))

    path.write_text(re.sub(r"(?m)^.*elapsed time.*", every_rank, path.read_text()))
    (run,) = analysed(tmp_path).runs
    assert [(anomaly.kind, anomaly.suspects) for anomaly in run.anomalies] == [
        ("slowdown", ("gpu003",))
    ]


def test_thinning_keeps_a_spike_of_one_step():
    loss, norm = healthy_curves("quiet", 200_003, 4)
    loss[123_456] = 50
    line = views.curves(scripted.run_of(loss, norm)).data[0]
    assert len(line.y) < 1500
    assert (line.x[np.argmax(line.y)], line.x[-1]) == (123_457, 200_003)
