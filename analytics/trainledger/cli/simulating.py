"""What `trainledger simulate` prints."""

from collections.abc import Sequence

from trainledger.cli import output
from trainledger.units import duration, money, percent
from trainledger.views import strategy_words as words
from trainledger.whatif.strategies import STRATEGIES, Comparison, finish
from trainledger.whatif.strategies.outcome import budget_work_s
from trainledger.whatif.strategies.sweeps import Flip


def summarise(
    found: Comparison,
    other: Comparison | None,
    sizes: dict[int, Comparison],
    flips: Sequence[Flip],
    *,
    priced: bool,
) -> None:
    scenario = found.scenario
    output.say(f"{words.verdict(found, other, priced=priced)}\n")
    output.print_table(words.HEADER, words.rows(found))
    output.say()
    if sentence := words.break_even(found):
        output.say(sentence)
    if other:
        output.say(words.both_ways(found, other))
    if scenario.sites.count > 1:
        header = ("Strategy", "Needs between sites", "Step time", "Waits for slower parts")
        output.print_table(header, words.bandwidth_rows(found))
    if work_s := budget_work_s(scenario):
        for strategy, outcome in found.outcomes.items():
            end = finish(scenario, outcome, work_s)
            usual, late = (money(cost if priced else None) for cost in (end.p50_cost, end.p90_cost))
            output.say(
                f"{words.name(strategy, scenario)}: done in {duration(end.p50_s)} for "
                f"{usual} (P50), or {duration(end.p90_s)} for "
                f"{late} (P90)."
                if end.p90_s < float("inf")
                else f"{words.name(strategy, scenario)}: may never finish."
            )
    if sizes:
        output.say(f"\n{words.crossovers(sizes)}")
        output.print_table(
            ("Accelerators", *map(str.title, STRATEGIES)),
            (
                (
                    f"{size:,}",
                    *(percent(at.value(s)) if s in at.outcomes else "refused" for s in STRATEGIES),
                )
                for size, at in sizes.items()
            ),
        )
    if flips:
        output.say()
        output.print_table(words.FLIP_HEADER, words.flip_rows(flips))
