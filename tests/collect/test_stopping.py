"""Ctrl-C and SIGTERM end `collect --watch` and `import --watch`, wherever they land."""

import signal
from contextlib import suppress

import pytest

from trainledger.cli.alerting import Alerts
from trainledger.cli.stopping import until_stopped
from trainledger.errors import InputError


@pytest.fixture(autouse=True)
def _in_the_foreground():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("command", ["collect", "import"])
@pytest.mark.parametrize(
    ("number", "becomes"),
    [(signal.SIGTERM, None), (signal.SIGINT, InputError), (signal.SIGTERM, ImportError)],
)
def test_an_interrupt_that_is_caught_on_its_way_still_ends_the_loop(
    cli, tmp_path, monkeypatch, command, number, becomes
):
    checks = []

    def check(*_):
        checks.append(number)
        if len(checks) == 2:
            with suppress(KeyboardInterrupt):  # As in the destructors of a process pool.
                signal.raise_signal(number)
            if becomes:
                raise becomes("interrupted")
        elif len(checks) > 2:
            pytest.fail("The loop went on.")

    monkeypatch.setattr(Alerts, "check", check)
    monkeypatch.setattr("trainledger.cli.watching.POLL_S", 0)
    (logs := tmp_path / "logs").mkdir()
    (sources := tmp_path / "sources.toml").write_text('interval_s=0.1\n[[folder]]\npaths=["logs"]')
    code, _, err = cli(command, "--watch", sources if command == "collect" else logs)
    assert (code, err, len(checks)) == (0, "", 2)


def test_a_background_job_goes_on_ignoring_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with until_stopped():
        inside = signal.getsignal(signal.SIGINT)
    assert inside == signal.SIG_IGN
