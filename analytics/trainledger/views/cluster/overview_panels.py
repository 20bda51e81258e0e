"""Overview's tiles, bars and lists, as HTML in which every figure is a link.

A browser draws these at once, where a chart takes it a tenth of a second each.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import polars as pl

from trainledger.books import ACCOUNTS, DEFAULT_PRICE
from trainledger.models.cluster import NO_KEY, Overview
from trainledger.models.cluster.attention import Attention
from trainledger.models.cluster.behind import Figure
from trainledger.models.cluster.changes import WeeklyComparison
from trainledger.models.cluster.facts import UNLOGGED
from trainledger.models.endings import BLAMES
from trainledger.units import UNKNOWN, counted, duration, money, percent
from trainledger.views.cluster import overview_words as words
from trainledger.views.cluster.overview_links import OverviewLinks, link
from trainledger.views.common import theme

BLAME_COLOURS = {
    "infrastructure": theme.RED,
    "job": theme.PURPLE,
    "planned": theme.SKY,
    "unknown": theme.GREY,
}
_RANKED = 8
_LISTED = 3
_FIGURE_OF_CHANGE = {
    "hours": ("allocated", None),
    "goodput": ("covered", None),
    "failure_rate": ("failures", "infrastructure"),
    "job_failures": ("failures", "job"),
    "restart_s": ("restarts", None),
    "queue_wait_s": ("waits", None),
}


class _Part(NamedTuple):
    """A stretch of a bar."""

    label: str
    amount: float
    colour: str
    figure: Figure
    hatched: bool = False


def _tag(looks: str, content: str, name: str = "span") -> str:
    return f'<{name} class="{looks}">{content}</{name}>'


def _text(looks: str, text: str) -> str:
    return _tag(looks, escape(text))


def note(sentence: str) -> str:
    """Returns what stands in for a picture that cannot be drawn."""
    text, _, command = sentence.partition(" Add: ")
    code = f" Add: <code>{escape(command)}</code>" if command else ""
    return _tag("tl-none", escape(text) + code, "div")


def _against(value: float | None, target: float | None, text: str, better: int) -> str:
    """Returns a tag for a target, which says in words too whether it is met."""
    if target is None or value is None:
        return ""
    met = (value - target) * better >= 0
    return _text(
        f"tl-chip {'good' if met else 'bad'}", f"{'Meets' if met else 'Misses'} {text} target"
    )


def tiles(overview: Overview, links: OverviewLinks) -> str:
    total, settings, unknown = overview.total, overview.facts.settings, words.unknowns(overview)

    def tile(label: str, value: str, under: str, figure: Figure, why: str, chip: str = "") -> str:
        looks = "tl-value tl-faint" if value == UNKNOWN else "tl-value"
        body = _text("tl-label", label) + _text(looks, value) + _text("tl-under", under) + chip
        return links.to(figure, body, "tl-tile", title=why)

    priced = overview.facts.unit == "accelerator" and total["cost"] is not None
    assumed = f"at an assumed {money(DEFAULT_PRICE)} an hour" if total["unpriced_h"] else ""
    if total["unpriced_h"] and total["unpriced_h"] < 0.999 * total["hours"]:
        assumed = "partly at an assumed price"
    goodput, rate, restart_s = total["goodput"], total["failure_rate"], total["restart_median_s"]
    lost, guessed = total["lost_h"], total["assumed_lost_h"]
    more = "to interruptions" + f"; {words.amount(guessed)} more assumed" * bool(guessed)
    likely = overview.rate_of(total)
    bounds = f"({words.rate(likely.low)} to {words.rate(likely.high)})" if likely else ""
    bounds = bounds.replace(" ", "\N{NO-BREAK SPACE}")
    found = [
        tile(
            words.unit_hours(overview.facts).capitalize(),
            words.amount(total["hours"]),
            f"{money(total['cost'])} {assumed}" if priced else counted(total["jobs"], "job"),
            Figure(name="allocated"),
            unknown.get("accelerator_hours", "Allocated to jobs in this window."),
        ),
        tile(
            "Goodput",
            percent(goodput),
            "needs the jobs' logs" if goodput is None else f"ETT {percent(total['ett'])}",
            Figure(name=UNLOGGED if goodput is None else "covered"),
            "The share of the covered hours that is in the models. Time in the queue is not held, "
            "so it is not counted here.",
            _against(goodput, settings.goodput_target, percent(settings.goodput_target), 1),
        ),
        tile(
            "Covered by logs",
            percent(total["coverage"]),
            "" if total["covered_h"] is None else f"{words.amount(total['covered_h'])} hours",
            Figure(name="covered" if total["covered_h"] else UNLOGGED),
            "The share of the allocated hours that goodput describes.",
        ),
        tile(
            "Hours lost",
            words.amount(lost) if lost is not None or not guessed else f"~{words.amount(guessed)}",
            more
            if lost is not None
            else "assumed from job states"
            if guessed
            else "needs whole logs",
            Figure(name="lost"),
            "Redone steps and restarts that logs show, after failures and planned stops. A job "
            "without a log is assumed to lose half of "
            f"{duration(settings.checkpoint_interval_s)} when it is interrupted.",
        ),
        tile(
            "Infra failure rate",
            words.rate(rate),
            f"per 1,000 node-days {bounds}",
            Figure(name="failures", blame="infrastructure"),
            unknown.get(
                "rate_per_1000_node_days",
                "Hardware, network and storage only, with the 95% interval.",
            ),
            _against(
                rate, settings.failure_rate_target, words.rate(settings.failure_rate_target), -1
            ),
        ),
        tile(
            "Median restart",
            duration(restart_s),
            f"of {counted(total['restarts'], 'restart')}" if restart_s else "none in the logs",
            Figure(name="restarts"),
            "From the last work until steps run at pace again, with any wait in the queue.",
            _against(restart_s, settings.restart_target_s, duration(settings.restart_target_s), -1),
        ),
    ]
    return _tag("tl-tiles", "".join(found), "div")


def _stack(parts: Iterable[_Part], whole: float, links: OverviewLinks) -> str:
    """Returns a bar. A keyboard reaches the same figures by the labels beside it."""
    stretches = (
        links.to(
            part.figure,
            "",
            "tl-hatched" * part.hatched,
            style=f"width:{100 * part.amount / whole:.3f}%;background-color:{part.colour}",
            title=f"{part.label}: {words.amount(part.amount)} hours",
            tabindex="-1",
            **{"aria-hidden": "true"},
        )
        for part in parts
        if part.amount > 0
    )
    return _tag("tl-stack", "".join(stretches), "div")


def _swatch(colour: str, hatched: bool = False) -> str:
    return f'<i class="tl-swatch{" tl-hatched" * hatched}" style="background-color:{colour}"></i>'


def _level(title: str, name: str, parts: Sequence[_Part], links: OverviewLinks) -> str:
    """Returns one bar of `flow`, with its total and its legend."""
    parts = [part for part in parts if part.amount > 1e-6]
    whole = sum(part.amount for part in parts)
    legend = (
        links.to(
            part.figure,
            f"{_swatch(part.colour, part.hatched)}{escape(part.label)} "
            f"<b>{percent(part.amount / whole)}</b> {_text('tl-faint', words.amount(part.amount))}",
        )
        for part in parts
    )
    head = links.to(Figure(name=name), f"{title}<b>{words.amount(whole)}</b>", "tl-head")
    body = _stack(parts, whole, links) + _tag("tl-legend", "".join(legend), "div")
    return _tag("tl-level", f"{head}<div>{body}</div>", "div")


def _missing_level(title: str, why: str) -> str:
    head = _tag("tl-head", f'{title}<b class="tl-faint">{UNKNOWN}</b>')
    return _tag("tl-level", head + note(why), "div")


def flow(overview: Overview, links: OverviewLinks) -> str:
    """Returns three bars, each of which divides the first part of the one above."""
    total, room, unknown = overview.total, overview.capacity, words.unknowns(overview)
    labels, faint = words.PART_LABELS, "#8884"

    def part(name: str, amount: float | None, colour: str, opens: str = "", **how: bool) -> _Part:
        return _Part(labels[name], amount or 0.0, colour, Figure(name=opens or name), **how)

    if isinstance(room, str):
        levels = [] if room == "filtered" else [_missing_level("Installed", unknown["capacity"])]
    else:
        installed = [
            part("allocated", total["hours"], theme.SLATE),
            part("down", room.down_h, theme.RED),
            part(
                "free" if room.down_h is not None else "free_or_down",
                room.idle_h,
                faint,
                "installed",
            ),
            part("unexported", room.unexported_h, faint, "installed", hatched=True),
        ]
        levels = [_level("Installed", "installed", installed, links)]
    allocated = [
        part("measured", total["trust_measured_h"], theme.GREEN),
        part("estimated", total["trust_estimated_h"], theme.GREEN, hatched=True),
        part("unknown", total["unknown_h"], theme.GREY, hatched=True),
        part(UNLOGGED, total["unlogged_h"], theme.GREY),
    ]
    if total["hours"]:
        levels.append(_level("Allocated", "allocated", allocated, links))
    if total["covered_h"]:
        colours = theme.ACCOUNT_COLOURS
        accounts = [part(name, total[f"{name}_h"], colours[name]) for name in ACCOUNTS[:-1]]
        levels.append(_level("Covered by logs", "covered", accounts, links))
    else:
        levels.append(_missing_level("Useful work", unknown["goodput"]))
    return "".join(levels)


def _ranking(rows: Iterable[tuple[Figure, str, str, list[_Part]]], links: OverviewLinks) -> str:
    """Returns a bar for each figure, name, remark and parts, on one scale."""
    listed = list(rows)
    sums = [sum(part.amount for part in parts) for *_, parts in listed]
    lines = []
    for (figure, name, remark, parts), amount in zip(listed, sums, strict=True):
        about = "~" * any(part.hatched and part.amount for part in parts)
        value = about + words.amount(amount) if parts else UNKNOWN
        head = f"{_text('tl-name', name)}{_text('tl-faint', remark)}<b>{value}</b>"
        bar = _stack(parts, max(sums) or 1.0, links)
        lines.append(_tag("tl-rank", links.to(figure, head, title=name) + bar, "div"))
    return "".join(lines)


def _blame_legend(assumed: bool) -> str:
    keys = [f"{_swatch(BLAME_COLOURS[name])}{escape(words.BLAME_LABELS[name])}" for name in BLAMES]
    keys += [f"{_swatch(theme.SLATE, True)}Assumed"] * assumed
    return _tag("tl-legend", "".join(f"<span>{key}</span>" for key in keys), "div")


def _lost_parts(figure: Figure, logged: float | None, assumed: float | None) -> list[_Part]:
    blame = figure.blame or "unknown"
    label, colour = words.BLAME_LABELS[blame], BLAME_COLOURS[blame]
    if logged is None or assumed is None:
        return []
    return [
        _Part(label, logged, colour, figure),
        _Part(f"{label}, assumed", assumed, colour, figure, hatched=True),
    ]


def _more(count: int, noun: str, figure: Figure, links: OverviewLinks) -> str:
    return links.to(figure, f"{counted(count, f'more {noun}')}", "tl-more") if count > 0 else ""


def groups(rows: pl.DataFrame, by: str, links: OverviewLinks) -> str:
    """Returns the groups that lost most, each split by whose failures they were."""
    lost = pl.col("lost_h").fill_null(0) + pl.col("assumed_lost_h")
    ranked = rows.sort(lost, descending=True, nulls_last=True, maintain_order=True)

    def line(row: Mapping[str, Any]) -> tuple[Figure, str, str, list[_Part]]:
        group = by, row["key"] or NO_KEY
        parts = [
            part
            for name in BLAMES
            for part in _lost_parts(
                Figure(name="lost", group=group, blame=name),
                row[f"lost_{name}_h"],
                row[f"assumed_{name}_h"],
            )
        ]
        remark = f"{words.amount(row['hours'])} held"
        if row["goodput"] is not None:
            remark += f" · goodput {percent(row['goodput'])} of {row['coverage']:.0%} logged"
        return Figure(name="lost", group=group), group[1], remark, parts

    bars = _ranking(map(line, ranked.head(_RANKED).iter_rows(named=True)), links)
    rest = f"{rows.height - _RANKED:,} more are in the table below." * (rows.height > _RANKED)
    return bars + _blame_legend(bool(rows["assumed_lost_h"].sum())) + _text("tl-more", rest)


def causes(overview: Overview, links: OverviewLinks) -> str:
    """Returns the costliest causes of interruptions."""
    rows = overview.causes
    if rows.is_empty():
        return note("No job was interrupted in this window.")

    def line(row: Mapping[str, Any]) -> tuple[Figure, str, str, list[_Part]]:
        figure = Figure(name="lost", cause=row["cause"], blame=row["blame"])
        facts = [f"{row['interruptions']:,}×"] * bool(row["interruptions"])
        facts += [money(row["cost"])] * (overview.facts.unit == "accelerator" and bool(row["cost"]))
        parts = _lost_parts(figure, row["lost_h"], row["assumed_lost_h"])
        return figure, row["cause"], " · ".join(facts), parts

    bars = _ranking(map(line, rows.head(_RANKED).iter_rows(named=True)), links)
    more = _more(rows.height - _RANKED, "cause", Figure(name="lost"), links)
    return bars + _blame_legend(bool(rows["assumed_lost_h"].sum())) + more


def queue_waits(overview: Overview, links: OverviewLinks) -> str:
    """Returns the median and the 90th percentile of the wait for each size of job."""
    rows = overview.queue_waits
    if rows.is_empty():
        return note(words.unknowns(overview)["queue_waits"])
    longest, lines = max(rows["p90_s"]) or 1.0, []
    noun = "accelerators" if overview.facts.unit == "accelerator" else "nodes"
    for size, jobs, median_s, p90_s in rows.iter_rows():
        name = f"{size} {noun.removesuffix('s') if size == '1' else noun}" if size else "No size"
        remark = f"{counted(jobs, 'job')} · 90% within {duration(p90_s)}"
        head = f"{_text('tl-name', name)}{_text('tl-faint', remark)}<b>{duration(median_s)}</b>"
        bar = "".join(
            f'<span style="width:{100 * seconds / longest:.2f}%;background:{colour}"></span>'
            for seconds, colour in ((median_s, theme.BLUE), (p90_s - median_s, f"{theme.SKY}66"))
        )
        opens = links.to(Figure(name="waits", group=("size", size or NO_KEY)), head)
        lines.append(_tag("tl-rank", opens + _tag("tl-stack", bar, "div"), "div"))
    return _tag("tl-columns", "".join(lines), "div")


def changes(found: WeeklyComparison, links: OverviewLinks) -> str:
    """Returns each figure in both weeks, and whether chance explains the difference."""
    lines = []
    for change in found.changes:
        label, form, _ = words.FIGURES[change.figure]
        verdict, (name, blame) = words.verdict(change), _FIGURE_OF_CHANGE[change.figure]
        before, after = (
            links.to(
                Figure(name=name, blame=blame, week=number, whole_week=True), escape(form(value))
            )
            for number, value in ((found.week - 1, change.before), (found.week, change.after))
        )
        looks = {"Better": "good", "Worse": "bad"}.get(verdict, "")
        odds = "" if change.p_value is None else f"p = {change.p_value:.3f}"
        chip = f'<span class="tl-chip {looks}" title="{odds}">{verdict}</span>'
        values = _tag("tl-faint", f"{before} →") + f"<b>{after}</b>"
        lines.append(_tag("tl-line", _text("tl-name", label) + values + chip, "div"))
    if not lines:
        return note("No selected job ran in either week.")
    return "".join(lines) + _text("tl-more", words.BY_DAYS)


def needs(found: Attention, drain: Mapping[str | None, list[str]], links: OverviewLinks) -> str:
    """Returns what needs a person, the most pressing kind first."""
    lines = []

    def line(kind: str, looks: str, text: str) -> str:
        return _text(f"tl-chip {looks}", kind) + _text("tl-name", text)

    for loop in found.crash_loops[:_LISTED]:
        body = line("Crash loop", "bad", f"{loop.name}: {loop.failures:,} in a row ({loop.cause})")
        if loop.run_id and loop.incident_id:
            query = {"run": loop.run_id, "incident": loop.incident_id}
            lines.append(link("incidents", query, body, "tl-line"))
        else:
            lines.append(links.to(Figure(name="allocated", named=loop.name), body, "tl-line"))
    for stop in found.stopped_runs[:_LISTED]:
        body = line("Stopped", "bad", f"{stop.name}: {stop.reason}")
        query = {"run": stop.run_id, "incident": stop.incident_id}
        lines.append(link("incidents", query, body, "tl-line", title=stop.reason))
    for run in found.silent_runs[:_LISTED]:
        body = line("Silent", "bad", f"{run.name}: no step for {duration(run.silent_s)}")
        lines.append(link("run", {"run": run.run_id}, body, "tl-line"))
    kinds = found.crash_loops, found.stopped_runs, found.silent_runs
    if hidden := [item.name for kind in kinds for item in kind[_LISTED:]]:
        names = ", ".join(hidden[:20])
        body = line(f"{len(hidden):,} more", "bad", names)
        lines.append(f'<div class="tl-line" title="{escape(names)}">{body}</div>')
    for cluster, servers in drain.items():
        names = ", ".join(servers[:20])
        body = line("Drain", "warn", f"{counted(len(servers), 'server')}: {names}")
        lines.append(link("servers", {"cluster": cluster} if cluster else {}, body, "tl-line"))
    if found.unexplained:
        body = line("Unexplained", "warn", f"{counted(found.unexplained, 'failure')} with no cause")
        lines.append(links.to(Figure(name="failures", blame="unknown"), body, "tl-line"))
    for job in found.unlogged.iter_rows(named=True):
        owner = ", ".join(filter(None, (job["name"], job["user"])))
        text = f"Job {job['job_id']}{f' ({owner})' if owner else ''}"
        body = line("No log", "", text) + _text("tl-faint", f"{words.amount(job['hours'])} h")
        lines.append(links.to(Figure(name=UNLOGGED), body, "tl-line"))
    return "".join(lines) or note("No crash loop, silent run, bad server or unexplained failure.")
