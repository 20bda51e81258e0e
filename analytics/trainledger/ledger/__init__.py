"""Records to runs, with every second in one account.

`settle` puts all files on one clock. `book` then puts each attempt together (`launches`), joins
attempts into runs where there is evidence (`linking`), and books and checks each (`accounts`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainledger.books import Correction, Link, Offer, Run
from trainledger.ledger.accounts.runs import book_run
from trainledger.ledger.corrections import with_present_anchors
from trainledger.ledger.launches import find_attempts
from trainledger.ledger.launches.attempts import Draft
from trainledger.ledger.launches.purposes import not_training
from trainledger.ledger.launches.scheduler_rows import rows_without_logs
from trainledger.ledger.linking.corrected import apply_corrections
from trainledger.ledger.linking.linker import Chain, Linked, link
from trainledger.ledger.linking.summaries import summarise
from trainledger.ledger.logs import Logs, settle
from trainledger.notices import Notice, notice

__all__ = ["Ledger", "Logs", "book", "settle"]


@dataclass(frozen=True)
class Ledger:
    runs: tuple[Run, ...]
    """In order of their first attempts. Their incidents have a cost but no cause yet."""
    refused: dict[str, Notice]
    """By id, the merges that cannot be applied."""
    notices: tuple[Notice, ...]
    """About files that are in no run."""


def book(logs: Logs, corrections: Sequence[Correction] = ()) -> Ledger:
    found = find_attempts(logs)
    loading = not_training(found)
    drafts = [draft for draft in found if draft not in loading]
    summaries = [summarise(draft) for draft in drafts]
    linked = link(summaries)
    corrections = [with_present_anchors(one, drafts) for one in corrections]
    find = {anchor: at for at, one in enumerate(drafts) for anchor in one.anchors}.get
    refused = apply_corrections(linked, summaries, corrections, find)
    chains = sorted(c for c in linked.chains if any(drafts[at].is_training for at in c))
    unlogged = rows_without_logs(logs.jobs, [draft.row for draft in found if draft.row])
    source_ids = [reading.source.id for reading in logs.readings]
    runs = [
        book_run(
            [drafts[at] for at in chain], _links(chain, linked), source_ids, unlogged, corrections
        )
        for chain in chains
    ]
    runs = _with_offers(runs, chains, linked)
    return Ledger(tuple(runs), refused, _left_out([one for one in found if one in loading], runs))


def _links(chain: Chain, linked: Linked) -> tuple[Link, ...]:
    place = {index: at for at, index in enumerate(chain)}
    return tuple(
        Link(attempt=at, **join._replace(earlier=place[join.earlier])._asdict())
        for index, at in place.items()
        if (join := linked.joins.get(index)) and join.earlier in place
    )


def _with_offers(runs: Sequence[Run], chains: Sequence[Chain], linked: Linked) -> list[Run]:
    place = {
        index: (run, at)
        for run, chain in zip(runs, chains, strict=True)
        for at, index in enumerate(chain)
    }
    offered = []
    for run, chain in zip(runs, chains, strict=True):
        join = linked.offers.get(chain[0])
        other, at = place.get(join.earlier if join else -1, (None, 0))
        if join and other and (run.steps.height or other.steps.height):
            offer = Offer(
                attempt=0,
                other_run_id=other.id,
                other_attempt=at,
                rule=join.rule,
                shared=join.shared,
                evidence=join.evidence,
            )
            run = replace(run, offers=(offer,))
        offered.append(run)
    return offered


def _left_out(drafts: Sequence[Draft], runs: Sequence[Run]) -> tuple[Notice, ...]:
    used = {span.source_id for run in runs for attempt in run.attempts for span in attempt.spans}
    sources = (piece.source.id for one in drafts for piece in one.pieces)
    return tuple(
        notice("only_loads_weights", source_id=source)
        for source in dict.fromkeys(sources)
        if source not in used
    )
