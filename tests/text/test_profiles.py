"""A profile is never overwritten or passed over without a word."""

import json

import pytest

from tests.workspace.sample_logs import write_run
from trainledger.readers import profiles
from trainledger.readers.text import patterns

FITS, MISSES = (patterns.to_toml({"step": step}) for step in (r"<(\d+)>", r"tick (\d+)"))
TABLE = '[table]\nholds = "steps"\n[table.columns]\nstep = "n"\ntime = "at"\n'
SAID = "the profile matches nothing"


def test_another_profile_of_the_same_name_is_replaced_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINLEDGER_CONFIG", str(tmp_path))
    for _ in range(2):
        profiles.save("own", FITS)
    with pytest.raises(profiles.NameTaken):
        profiles.save("own", MISSES)
    assert profiles.load("own") == FITS
    profiles.save("own", MISSES, overwrite=True)
    assert profiles.load("own") == MISSES


@pytest.mark.parametrize("command", ["analyze", "import"])
@pytest.mark.parametrize("profile", [FITS, MISSES, TABLE], ids=["fits", "misses", "table"])
def test_a_profile_that_matches_no_file_is_reported(cli, tmp_path, command, profile):
    write_run(logs := tmp_path / "logs")
    (logs / "own.log").write_text("".join(f"2026-03-02 08:{n:02}:00 <{n}>\n" for n in range(1, 30)))
    (logs / "notes.txt").write_text("buy milk\n")
    (given := tmp_path / "own.toml").write_text(profile)
    status, out, error = cli(command, logs, "--profile", given)
    assert (status, " ".join((out + error).split()).count(SAID)) == (0, profile != FITS)
    warnings = json.loads(cli(command, logs, "--profile", given, "--json")[1])["warnings"]
    assert sum(SAID in warning for warning in warnings) == (profile != FITS)
    status, _, error = cli(command, logs / "notes.txt", "--profile", given)
    assert (status, SAID in error) == (2, True)
