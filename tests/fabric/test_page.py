import pytest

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
