import pytest

from tests.wording import warnings_of
from trainledger.pipeline import analyze_paths
from trainledger.records import ReadOptions
from trainledger.synthetic.demo import demo_run, write_demo
from trainledger.units import DAY


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    return analyze_paths(write_demo(tmp_path_factory.mktemp("demo")), ReadOptions())


def test_it_is_a_synthetic_month_on_2048_gpus_that_reads_without_a_warning(analysis):
    [run] = analysis.runs
    assert (run.synthetic, run.completed, run.accelerators) == (True, True, 2048)
    assert 28 * DAY < run.totals().wall_s < 33 * DAY
    assert [w for source in analysis.sources for w in warnings_of(source)] == []


def test_its_books_and_causes_are_the_scripted_ones(analysis):
    [run], played = analysis.runs, demo_run()
    # Steps vary in length, so warm-ups and stalls are known only to within a step's noise.
    assert run.totals().seconds == pytest.approx(played.truth.seconds, abs=30)
    assert run.totals().slow_s == pytest.approx(played.truth.slow_s, rel=0.05)
    assert [(incident.category, incident.node) for incident in run.incidents] == [
        (a.cause.category, a.culprit if a.cause.names_server else None)
        for a in played.attempts[:-1]
    ]
    assert {"loss_spike", "slowdown"} <= {anomaly.kind for anomaly in run.anomalies}
