"""Records to runs, with every second in one account.

`settle` puts all files on one clock. `book` then cuts each log into pieces (`pieces`), groups
those into attempts (`grouping`, `attempts`), chains attempts into runs (`chains`) and books each
(`booking`, `runs`).
"""

from collections.abc import Sequence

from trainledger.books import Correction, Run
from trainledger.ledger.accounts.job_runs import book_jobs
from trainledger.ledger.accounts.runs import book_run
from trainledger.ledger.launches import early_deaths
from trainledger.ledger.launches.attempts import draft_attempts
from trainledger.ledger.launches.exports import cut_at_launches, renumbered
from trainledger.ledger.launches.grouping import add_fragments, group
from trainledger.ledger.launches.pieces import cut_pieces
from trainledger.ledger.launches.scheduler_rows import job_finder, join_rows, rows_without_logs
from trainledger.ledger.linking.chains import chain_attempts
from trainledger.ledger.logs import Logs, settle

__all__ = ["Logs", "book", "settle"]


def book(logs: Logs, corrections: Sequence[Correction] = ()) -> tuple[Run, ...]:
    """The runs, in order of start. Their incidents have a cost but no cause yet."""
    source_ids = [reading.source.id for reading in logs.readings]
    pieces, job_of = cut_at_launches(renumbered(cut_pieces(logs))), job_finder(logs)
    launches = group(pieces, job_of)
    deaths = early_deaths.find(pieces, launches, job_of)
    rows = join_rows(launches, logs.jobs) | join_rows(deaths, logs.jobs, by_time=False)
    for launch, row in rows.items():
        launch.job_id = row.job_id
    taken = {piece for launch in deaths for piece in launch.pieces}
    launches += deaths
    add_fragments((piece for piece in pieces if piece not in taken), launches, job_of)
    drafts = draft_attempts(launches, rows, source_ids, logs.doubts)
    chains = chain_attempts(list(filter(early_deaths.is_credible, drafts)), corrections)
    chains = list(filter(None, map(early_deaths.without_strangers, chains)))
    unlogged = rows_without_logs(logs.jobs, [d.row for chain in chains for d in chain if d.row])
    runs = [book_run(chain, source_ids, unlogged, corrections) for chain in chains]
    for correction in corrections:
        if correction.kind == "chain" and (run := book_jobs(logs.jobs, correction, corrections)):
            runs.append(run)
    return tuple(sorted(runs, key=lambda run: (not run.dated, run.dated and run.start)))
