"""Puts attempts in order, also those that have no date."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from trainledger.ledger.launches.attempts import Draft


def in_order(drafts: Sequence["Draft"]) -> list["Draft"]:
    """By date; else beside the dated attempts of its file, or of the nearest job id in its folder.

    A file with neither comes before all dated ones if it starts afresh, and after them if not.
    """
    files, jobs = defaultdict(list), defaultdict(list)
    for draft in sorted(drafts, key=lambda one: one.lead.first_line):
        files[draft.lead.source.location, draft.lead.stream].append(draft)
        if draft.dated and (job := _job_number(draft)):
            jobs[draft.lead.source.folder].append((job, draft.start))
    for known in jobs.values():
        known.sort()
    keys = {}
    for (location, stream), own in files.items():
        first, job = own[0], _job_number(own[0])
        time = next((draft.start for draft in own if draft.dated), None)
        if time is None and job and (known := jobs[first.lead.source.folder]):
            at = bisect_left(known, (job,))
            time = known[at][1] if at < len(known) else np.inf
        yearless = next((draft.start for draft in own if draft.start is not None), None)
        if time is None:
            resumes = (first.base or 0) > first.interval and yearless is None and not job
            time = np.inf if resumes else -np.inf
        place = (job, yearless or 0.0, first.base or 0, _natural(location), stream or "")
        for draft in own:
            time = draft.start if draft.dated else time
            keys[draft] = (time, *place, draft.lead.first_line)
    return sorted(drafts, key=keys.__getitem__)


def _job_number(draft: "Draft") -> int:
    number = re.match(r"\d{1,18}", draft.job_id or "")
    return int(number[0]) if number else 0


def _natural(path: str) -> str:
    """Sorts `log-9` before `log-10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path)
