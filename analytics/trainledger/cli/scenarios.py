"""From the arguments of `simulate` to a scenario."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainledger.cli import inputs
from trainledger.errors import InputError
from trainledger.models.fleet import Window
from trainledger.records import ReadOptions
from trainledger.units import parse_duration
from trainledger.views import notices
from trainledger.whatif.strategies import Scenario, fitting, history

DEFAULTS = (
    "Assumed where no flag says otherwise: 16,384 accelerators, Llama 3's mix of causes (85% "
    "local), a 5-minute wait, a 5-minute restore and 30 s saves. --template shows every input."
)
_FIELDS: dict[str, tuple[str, dict[str, Any]]] = {
    "--mtbf": ("failures.mtbf_s", {"failures.seen": {}, "events": None}),
    "--weibull-shape": ("failures.shape", {"failures.shape_error": 0, "events": None}),
    "--checkpoint-cost": ("checkpoint.cost_s", {}),
    "--checkpoint-interval": ("checkpoint.interval_s", {}),
    "--wait": ("restart.wait_s", {"restart.detect_s": 0, "restart.detect_by_cause_s": {}}),
    "--restore": ("restart.restore_s", {"restart.initialise_s": 0, "restart.warmup_s": 0}),
    "--islands": ("islands.count", {"islands.sizes": ()}),
    "--seed": ("seed", {}),
}
"""Each flag's field, and what else it replaces."""
_SCRIPTED = {"--wait": ("detect_s", "wait_s"), "--restore": ("recovery_s",)}


def sort_paths(
    logs: Sequence[Path] | None, files: Sequence[Path] | None
) -> tuple[list[Path], Path | None]:
    """`--from a b c` leaves b and c among the arguments, where only TOML is a scenario."""
    more = [path for path in files or () if logs and path.suffix.lower() != ".toml"]
    scenarios = [path for path in files or () if path not in more]
    if len(scenarios) > 1 or any(path.is_dir() for path in scenarios):
        raise InputError("Give one scenario file. To fit logs, put --from before them.")
    return [*(logs or ()), *more], scenarios[0] if scenarios else None


def fitted(
    logs: Sequence[Path],
    reading: ReadOptions,
    workspace: Path | None,
    key: str | None,
    window: Window,
    replay: bool,
) -> fitting.Fitted:
    """From the logs, else the workspace."""
    analysis = inputs.load(logs, reading, workspace, key)
    if not logs and not analysis.sources:
        raise InputError(
            "The workspace is empty. Import logs, or give --from PATH, --preset NAME, --mtbf TIME "
            "or a scenario file."
        )
    warnings = notices.of_analysis(analysis, brief=True)
    if not analysis.runs and not replay:
        fit = fitting.fit_files(analysis, window)
        return replace(fit, notes=(*warnings, *fit.notes))
    run = analysis.run()
    fit = fitting.fit_scenario(run, window)
    notes = [*warnings, *fit.notes]
    if len(analysis.runs) > 1:
        notes.append(f"Fitted to the latest run, {run.name} ({run.id}). --run chooses another.")
    if replay and any(window):
        raise InputError("--replay takes the run's last 30 days. Leave out --since and --until.")
    scenario = history.replay(run, fit.scenario)[0] if replay else fit.scenario
    return replace(fit, scenario=scenario, notes=tuple(notes))


def with_flags(scenario: Scenario, flags: Mapping[str, Any]) -> Scenario:
    for flag, value in flags.items():
        if value is None:
            continue
        field, others = _FIELDS[flag]
        changes: dict[str, Any] = {field: value, **others}
        if isinstance(value, str) and (flag, value) != ("--checkpoint-interval", "best"):
            changes[field] = parse_duration(value, flag)
        if scenario.events and flag in _SCRIPTED:
            cleared = dict.fromkeys(_SCRIPTED[flag])
            changes["events"] = [vars(event) | cleared for event in scenario.events]
        try:
            scenario = scenario.changed(changes)
        except InputError as error:
            raise InputError(f"{flag}: {str(error).removeprefix(field + ': ')}") from None
    return scenario
