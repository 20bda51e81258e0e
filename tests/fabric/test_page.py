import pytest

from trainledger.views import network
from trainledger.whatif.fabric import designs, optical
from trainledger.whatif.fabric.scenario import Scenario
from trainledger.workspace import Workspace


def test_the_page_starts_from_the_run(opened, shared, tmp_path):
    Workspace(tmp_path / "workspace").import_paths([shared("cases/ledger-ten-days/in")])
    app, run = opened("fabric"), Workspace(tmp_path / "workspace").analysis().run()
    today = next(row for row in app.tables()[1] if row["Transport"] == "RoCE with E-ECMP")
    assert today["Goodput"] == f"{run.totals().goodput:.1%}"
    assert float(today["Expected step"].split()[0]) == pytest.approx(run.pace_s, rel=0.02)
    assert any("simulated on this run's failures" in note.value for note in app.caption)


def test_faults_that_do_not_fit_are_left_out_with_a_warning(opened):
    app = opened("fabric", **{"from": "Meta's example", "faults": "spine,dead,99,0"})
    assert "Give 0 to 3" in app.warning[0].value


def test_protection_pays_sooner_where_a_stop_costs_more():
    scenario = Scenario()
    built = designs.designs(scenario, optical.circuits(scenario))
    single, dual = built["single_tor"], built["dual_tor"]
    avoided = single.interruptions_per_year - dual.interruptions_per_year
    hours = avoided * scenario.job.interruption_s / 3600 * scenario.fabric.accelerators
    price = (dual.cost_usd - single.cost_usd) / hours / 2
    assert "switch pays for itself in 2.0 years" in network.payback_sentence(scenario, built, price)
    assert "switch does not pay" in network.payback_sentence(scenario, built, price / 6)


def test_an_impossible_cluster_is_explained(opened):
    app = opened("fabric", **{"fabric.accelerators": "2049"})
    assert "do not fill hosts of 8" in app.error[0].value
