"""Notices as sentences. A command names its flags in them, and a page its own controls."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from trainledger.notices import Notice
from trainledger.records import Source
from trainledger.units import counted
from trainledger.views.notices import clocks, corrections, files, launches, runs, text
from trainledger.views.notices.wording import filled

WORDINGS = {
    code: wording
    for module in (clocks, corrections, files, launches, runs, text)
    for code, wording in module.WORDINGS.items()
}


def statement(notice: Notice, sources: Mapping[str, Source]) -> str:
    """What happened, without the name of its file or run in front."""
    return filled(WORDINGS[notice.code].says, notice, _place(notice, sources))


def remedy(notice: Notice, sources: Mapping[str, Source], *, on_page: bool = False) -> str:
    wording = WORDINGS[notice.code]
    template = wording.on_page if on_page and wording.on_page is not None else wording.remedy
    return filled(template, notice, _place(notice, sources))


def sentences(
    notices: Iterable[Notice],
    sources: Mapping[str, Source],
    run_names: Mapping[str, str],
    *,
    on_page: bool = False,
) -> list[str]:
    """Each led by its run or file. Files that have the same notice share one sentence."""
    alike: dict[Notice, list[Notice]] = defaultdict(list)
    for notice in dict.fromkeys(notices):
        alike[notice if notice.run_id else replace(notice, source_id=None)].append(notice)
    worded = []
    for first, *others in alike.values():
        if first.run_id:
            subject = run_names.get(first.run_id)
        else:
            subject = _path(first, sources)
            if subject and others:
                subject += f" and {counted(len(others), 'other file')}"
        said = f"{statement(first, sources)} {remedy(first, sources, on_page=on_page)}".strip()
        worded.append(f"{subject}: {said}" if subject else said[0].upper() + said[1:])
    return list(dict.fromkeys(worded))


def _path(notice: Notice, sources: Mapping[str, Source]) -> str:
    source = sources.get(notice.source_id or "")
    return source.path if source else ""


def _place(notice: Notice, sources: Mapping[str, Source]) -> str:
    path = _path(notice, sources)
    return f"{path}, line {notice.line:,}" if (notice.line or 0) > 1 else path
