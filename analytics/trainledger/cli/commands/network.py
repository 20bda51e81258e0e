"""`trainledger network`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from trainledger.cli.options import Json, Seed, Template, one_output
from trainledger.cli.output import print_json, print_rows, say
from trainledger.errors import InputError, about

if TYPE_CHECKING:
    from trainledger.whatif.fabric.scenario import Scenario

_MOST = 1024
_ASSUMED = "What the file leaves out is assumed, prices too. --template prints every input."


def command(
    file: Annotated[
        Path | None, Argument(metavar="SCENARIO", help="A TOML file for a whole fabric.")
    ] = None,
    flows: Annotated[
        int | None,
        Option(metavar="N", min=1, max=_MOST, help="Line-rate flows that leave one leaf."),
    ] = None,
    uplinks: Annotated[
        int | None, Option(metavar="N", min=1, max=_MOST, help="That leaf's uplinks.")
    ] = None,
    failed: Annotated[
        int | None, Option(metavar="N", min=0, help="How many of them are dead.")
    ] = None,
    queue_pairs: Annotated[
        int | None, Option(metavar="N", min=1, max=256, help="Per flow, for E-ECMP; else 16.")
    ] = None,
    seed: Seed = None,
    template: Template = False,
    as_json: Json = False,
) -> None:
    """Compare RoCE with packet spraying, on a leaf or a fabric."""
    from dataclasses import replace

    from trainledger import config
    from trainledger.whatif.fabric.scenario import Scenario, one_leaf

    one_output(template=template, json=as_json)
    leaf = (flows, uplinks, failed) != (None, None, None)
    if leaf and file:
        raise InputError("Give a scenario file, or --flows and --uplinks, not both.")
    if flows and uplinks:
        if (failed or 0) > uplinks:
            raise InputError(f"--failed: the leaf has only {uplinks} uplinks. Give fewer.")
        scenario = one_leaf(flows, uplinks, failed or 0)
    elif file:
        scenario = config.load(Scenario, file)
    elif template and not leaf:
        scenario = Scenario()
    else:
        raise InputError(
            "Give --flows and --uplinks for one leaf, as in --flows 4 --uplinks 4 --failed 1, or "
            "a scenario file for a whole fabric. --template prints one to edit."
        )
    routing = replace(scenario.routing, queue_pairs=queue_pairs or scenario.routing.queue_pairs)
    scenario = replace(scenario, routing=routing, seed=scenario.seed if seed is None else seed)
    if template:
        say(config.dumps(scenario))
    elif leaf:
        _one_leaf(scenario, as_json)
    else:
        with about(file):
            _whole_fabric(scenario, as_json)


def _one_leaf(scenario: "Scenario", as_json: bool) -> None:
    from trainledger.views import network, network_documents
    from trainledger.whatif.fabric.completion import evaluate

    results = evaluate(scenario)
    if as_json:
        print_json({"transports": network_documents.transports_document(results), "warnings": []})
        return
    say(network.verdict(scenario, results) + "\n")
    print_rows(network.completion_rows(scenario, results))
    say(f"\nE-ECMP has {scenario.routing.queue_pairs} queue pairs. Hashed figures are means.")


def _whole_fabric(scenario: "Scenario", as_json: bool) -> None:
    from trainledger.views import network, network_documents
    from trainledger.whatif.fabric import designs, optical
    from trainledger.whatif.fabric.completion import evaluate
    from trainledger.whatif.fabric.outlook import outlook

    results, outlooks = evaluate(scenario), outlook(scenario)
    slow = [network.SLOW_NOTE] if any(result.bounds for result in results.values()) else []
    if as_json:
        document = network_documents.scenario_document(scenario, results, outlooks)
        print_json(document | {"warnings": [*slow, _ASSUMED]})
        return
    say(f"{scenario.fabric}.\n{network.verdict(scenario, results)}\n")
    today = outlooks[scenario.routing.current].healthy_slowdown
    print_rows(network.completion_rows(scenario, results, today))
    for note in slow:
        say(note)
    say("\nOver time, as parts fail and are repaired (pace is against line rate):")
    print_rows(network.outlook_rows(outlooks))
    pairings = optical.circuits(scenario)
    say(f"\n{network.protection_sentence(scenario, optical.protection(scenario))}")
    say(f"\n{network.circuits_sentence(pairings)}")
    print_rows(network.circuit_rows(pairings))
    say(f"\nRewiring {scenario.optical.cubes} cubes around failed hosts:")
    print_rows(network.rewiring_rows(optical.rewiring(scenario.optical)))
    say("\nDesigns:")
    print_rows(network.design_rows(designs.designs(scenario, pairings)))
    say(f"\n{_ASSUMED}")
