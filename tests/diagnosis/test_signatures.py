import polars as pl
import pytest

from trainledger import signatures
from trainledger.diagnosis.causes.shares import published
from trainledger.errors import InputError
from trainledger.locations import APP_DIR

GUIDE = (APP_DIR / "docs/reference/signatures.md").read_text()
OWN = GUIDE.partition("```toml")[2].partition("```")[0]


@pytest.mark.parametrize("general", [False, True])
def test_each_entry_classifies_its_own_test_line(general):
    entries = [e for e in signatures.catalogue().values() if (e.role == "general") == general]
    found = signatures.classify(pl.Series([entry.test for entry in entries]), general)
    assert found["signature"].to_list() == [entry.id for entry in entries]
    assert general or all(
        any(word in entry.test for word in signatures.literals()) for entry in entries
    )


def test_each_entry_names_its_source():
    assert [entry.id for entry in signatures.catalogue().values() if not entry.source] == []


@pytest.mark.parametrize("code", [46, 62, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158])
def test_an_xid_for_which_nvidia_advises_a_reset_gets_one(code):
    line = pl.Series([f"NVRM: Xid (PCI:0000:1b:00): {code}, pid=311"])
    assert signatures.catalogue()[signatures.classify(line)["signature"][0]].action == "reset"


@pytest.mark.parametrize("general", [False, True])
def test_few_lines_and_many_are_classified_alike(general):
    lines = pl.Series([entry.test for entry in signatures.catalogue().values()] + ["nothing", None])
    many = signatures.classify(pl.concat([lines] * 10), general)
    assert signatures.classify(lines, general).equals(many.head(len(lines)))


def test_every_row_of_llama_3s_table_has_a_signature():
    components = published()["llama3"]["components"]
    assert {entry.component for entry in signatures.catalogue().values()} == {*components, None}
    assert sum(row["count"] for row in components.values()) == 419


@pytest.mark.parametrize(
    "line",
    [
        "iteration 5/ 10 | lm loss: 4.2 | number of nan iterations:   0 |",
        "  check_for_nan_in_loss_and_grad .................. True",
        "    raise RuntimeError(message) from error",
        "mlx5_core 0000:3b:00.0 ibp59s0: Link up",
        "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15",
        "amdgpu 0000:c1:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block",
    ],
)
def test_healthy_lines_match_nothing(line):
    assert signatures.classify(pl.Series([line]))["signature"][0] is None


@pytest.fixture
def extend(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINLEDGER_CONFIG", str(tmp_path))
    return (tmp_path / "signatures.toml").write_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_users_extend_the_catalogue(extend, encoding):
    before = signatures.fingerprint()
    extend(OWN, encoding)
    found = signatures.classify(pl.Series(["coolant pump on n4.corp stopped"]))
    assert found.row(0) == ("coolant-pump", "n4.corp", None)
    assert signatures.fingerprint() != before


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("gpu017 stopped", "gpu017 runs", "its own `test` line"),
        ("{host}", "(", "not a valid regular expression"),
        ('"hardware"', '"plumbing"', "coolant-pump.category: give one of"),
        ("action =", 'traits = ["odd"]\naction =', "coolant-pump.traits: give any of"),
        ("literals", "literal", "Did you mean literals"),
        ("[coolant-pump]", "[pump", "not TOML"),
    ],
)
def test_a_bad_entry_is_refused_by_name(extend, old, new, said):
    extend(OWN.replace(old, new))
    with pytest.raises(InputError, match=rf"signatures\.toml.*{said}"):
        signatures.catalogue()


def test_a_replaced_entry_keeps_its_traits(extend):
    extend(OWN.replace("[coolant-pump]", "[collective-timeout]"))
    assert signatures.catalogue()["collective-timeout"].traits == ("timeout",)
