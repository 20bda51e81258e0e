"""`trainledger simulate`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from trainledger.cli import options, output
from trainledger.errors import InputError


def _time(explanation: str) -> Any:
    return Option(metavar="DURATION", help=explanation)


def command(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="SCENARIO", help="A scenario in TOML, laid over the preset or the fit."),
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="decoupled-diloco, ft-hsdp, llama-3 or meta-rsc1.")
    ] = None,
    logs: Annotated[
        list[Path] | None, Option("--from", metavar="PATH...", help="Fit the inputs to these logs.")
    ] = None,
    mtbf: Annotated[
        str | None, _time("The whole job's mean running time between failures.")
    ] = None,
    weibull_shape: Annotated[
        float | None, Option(metavar="K", help="Below 1, failures come in bursts.")
    ] = None,
    checkpoint_cost: Annotated[str | None, _time("How long a save takes.")] = None,
    checkpoint_interval: Annotated[str | None, _time("Work between saves, or best.")] = None,
    wait: Annotated[str | None, _time("All the downtime, in which no failure strikes.")] = None,
    restore: Annotated[str | None, _time("All the recovery, in which a failure can.")] = None,
    islands: Annotated[int | None, Option(metavar="N", help="How many; else 8.")] = None,
    seed: options.Seed = None,
    replay: Annotated[
        bool, Option("--replay", help="Replay the run's last 30 days, not its fitted model.")
    ] = False,
    sweep: Annotated[
        bool, Option("--sweep", help="Also sweep the size, and find what flips the verdict.")
    ] = False,
    dask: options.Dask = None,
    template: options.Template = False,
    run: options.RunKey = None,
    cluster: options.Cluster = None,
    since: options.Since = None,
    until: options.Until = None,
    timezone: options.Timezone = None,
    date_order: options.DateOrder = None,
    host: options.Host = None,
    profile: options.Profile = None,
    workspace: options.WorkspaceDir = None,
    as_json: options.Json = False,
) -> None:
    """Compare synchronous, elastic and island training.

    All meet the same failures. Without a preset, a scenario, --from or --mtbf, the inputs are
    fitted to the workspace's run.
    """
    from trainledger import config
    from trainledger.cli import inputs, scenarios, simulating
    from trainledger.views import strategy_documents as documents
    from trainledger.whatif import strategies
    from trainledger.whatif.strategies import comparison, fitting, sweeps
    from trainledger.workspace.executors import executor

    options.one_output(template=template, json=as_json)
    logs, file = scenarios.sort_paths(logs, files)
    window = options.window(since, until)
    narrowed = run or cluster or any(window) or replay
    if preset and (logs or narrowed):
        raise InputError("--preset and a run's logs are two sources of inputs. Give one.")
    if dask and not sweep:
        raise InputError("--dask runs sweeps. Add --sweep.")
    if logs or narrowed or not (preset or file or mtbf):
        reading = inputs.read_options(timezone, date_order, cluster, host, profile)
        fit = scenarios.fitted(logs, reading, workspace, run, window, replay)
        scenario, notes, sized = fit.scenario, list(fit.notes), fit.sized
    else:
        sized = True
        scenario, notes = strategies.preset(preset) if preset else strategies.Scenario(), []
        notes += [strategies.presets.preset_note(preset)] if preset else []
        notes += [] if preset or file else [scenarios.DEFAULTS]
    if file:
        content = config.read(file)
        scenario = config.loads(strategies.Scenario, content, str(file), scenario)
        if not sized and (sized := "accelerators" in config.parse(content).get("job", {})):
            notes.remove(fitting.NO_SIZE)
    flags = {
        "--mtbf": mtbf,
        "--weibull-shape": weibull_shape,
        "--checkpoint-cost": checkpoint_cost,
        "--checkpoint-interval": checkpoint_interval,
        "--wait": wait,
        "--restore": restore,
        "--islands": islands,
        "--seed": seed,
    }
    scenario = scenarios.with_flags(scenario, flags)
    if template:
        if not sized:
            output.say("# The logs do not give the size: job.accelerators is a stand-in to change.")
        output.say(config.dumps(scenario))
        output.warn(notes)
        return
    if sweep and not sized:
        raise InputError(
            "--sweep needs the job's size, which the logs do not give. Add the scheduler's export, "
            "or a scenario file that sets job.accelerators."
        )
    found, other = comparison.compare(scenario), comparison.other_reading(scenario)
    if islands is not None and found.refused:
        raise InputError(found.refused["islands"].replace("islands.count", "--islands"))
    document = documents.document(found, sized) | {"warnings": [*notes, *found.refused.values()]}
    document["unknown_the_other_way"] = other and documents.brief_document(other, sized)
    sizes, flips = {}, []
    if sweep:
        with executor(dask) if dask else nullcontext() as pool:
            with output.progress("Sizes") as report:
                sizes = sweeps.sweep_sizes(scenario, executor=pool, progress=report)
            with output.progress("Inputs") as report:
                flips = sweeps.flips(found, executor=pool, progress=report)
        document |= {"sizes": [documents.brief_document(each) for each in sizes.values()]}
        document |= {"flips": [documents.flip_document(flip) for flip in flips]}
    if as_json:
        output.print_json(document)
    else:
        simulating.summarise(found, other, sizes, flips, priced=sized)
        output.warn(document["warnings"])
