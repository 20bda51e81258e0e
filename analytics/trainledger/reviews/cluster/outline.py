"""A cluster review's sections in reading order, the same for HTML and for Markdown."""

from collections.abc import Callable, Iterator, Sequence

from trainledger.models.cluster import NO_KEY
from trainledger.models.cluster.changes import WeeklyChange
from trainledger.reviews import blocks, sections
from trainledger.reviews.blocks import Block
from trainledger.units import UNKNOWN, counted, duration, hours, money, parse_time, percent
from trainledger.views.cluster import overview_words as words
from trainledger.views.cluster import problems
from trainledger.views.run.documents import Document
from trainledger.views.run.headline import RATIO_MEANINGS

HEADING = "Cluster review"
SYNTHETIC = "Synthetic data: these jobs were scripted, and no real cluster ran them."
_ROWS = 15
_USERS = 10


def subject(review: Document) -> list[str | None]:
    """Returns the words under the title that say what the review is about."""
    return [review["cluster"] or "All jobs", f"{review['period']}, {review['timezone']}"]


def outline(review: Document) -> list[tuple[str, list[Block]]]:
    """Returns each section's title and blocks. Empty sections are left out."""
    makers: dict[str, Callable[[Document], Iterator[Block]]] = {
        "Summary": _summary,
        "Notes": sections.notes,
        "Actions": sections.actions,
        "Suggested actions": _suggestions,
        "Since the last review": sections.earlier_actions,
        "Where the hours went": _hours,
        "What changed": _changes,
        "Totals by cause": _causes,
        "Teams, users and job sizes": _groups,
        "Main events": _events,
        "Servers to drain": _drain,
        "Pinned results": sections.pins,
        "What the files do not cover": _not_covered,
        "Human corrections": sections.corrections,
        "Definitions": _definitions,
        "Inputs": _inputs,
    }
    return [(title, made) for title, make in makers.items() if (made := list(make(review)))]


def total(by_blame: Document | None) -> float | None:
    """Adds up hours that are given by blame. The sum is unknown if they are."""
    known = [part for part in (by_blame or {}).values() if part is not None]
    return sum(known) if known else None


def _summary(review: Document) -> Iterator[Block]:
    figures = [
        (f"{review['unit'].capitalize()}-hours", words.amount(review["held_h"])),
        ("Covered by logs", percent(review["coverage"])),
        ("Goodput", percent(review["goodput"])),
    ]
    if review["targets"]["goodput"] is not None:
        figures.append(("Goodput target", percent(review["targets"]["goodput"])))
    label = "Failures per 1,000 node-days"
    if interval := review.get("rate_ci_per_1000_node_days"):
        label += f" (95%: {' to '.join(map(words.rate, interval))})"
    figures.append((label, words.rate(review["rate_per_1000_node_days"])))
    if review["lost_usd"] is not None:
        is_assumed = bool(total(review["assumed_lost_h"]))
        basis = f", {'partly ' * bool(total(review['lost_h']))}assumed" * is_assumed
        figures.append((f"Money lost{basis}", money(review["lost_usd"])))
    yield blocks.figures(figures)
    yield blocks.bullets(review["summary"])


def gain(suggestion: Document, unit: str) -> str:
    """Formats a suggestion's expected gain."""
    if suggestion["gain_h"] is None:
        return UNKNOWN
    cost = "" if suggestion["gain_usd"] is None else f" ({money(suggestion['gain_usd'])})"
    bound = "up to" if suggestion["at_most"] else "about"
    assumed = ", assumed" * (suggestion["basis"] == "assumed")
    return f"{bound} {hours(suggestion['gain_h'])} {unit}-hours{cost}{assumed}"


def suggested(suggestion: Document) -> str:
    """Returns a suggestion's text, with the cause and the team that it is about."""
    cause = f": “{suggestion['cause']}”" if suggestion["cause"] else ""
    team = f", in {suggestion['team']}" if suggestion["team"] else ""
    return f"{suggestion['text']}{cause}{team}"


def _suggestions(review: Document) -> Iterator[Block]:
    if not review["suggestions"]:
        return
    rows = (
        (suggested(action), gain(action, review["unit"]), action["reason"])
        for action in review["suggestions"]
    )
    yield blocks.table(("Action", "Expected gain", "Basis"), rows)
    yield blocks.note("A gain is what the action would have saved in this period. Gains overlap.")


def _hours(review: Document) -> Iterator[Block]:
    if not (parts := review["parts_h"]):
        return
    yield blocks.chart(review["charts"]["hours"], "")
    whole = max(parts.values())
    rows = ((words.PART_LABELS[key], hours(h), percent(h / whole)) for key, h in parts.items())
    yield blocks.table(("Part", f"{review['unit'].capitalize()}-hours", "Share"), rows)


def _table(rows: Sequence[dict[str, str]]) -> Block:
    """Returns a table without the columns in which nothing is known."""
    header = [name for name in rows[0] if any(row[name] not in (UNKNOWN, "") for row in rows)]
    return blocks.table(header, ([row[name] for name in header] for row in rows))


def _day(time: str, review: Document) -> str:
    return words.day(parse_time(time), review["timezone"])


def _changes(review: Document) -> Iterator[Block]:
    if (compared := review["changes"]) and compared["figures"]:
        fields = ("figure", "before", "after", "p_value")
        changes = (WeeklyChange(**{key: row[key] for key in fields}) for row in compared["figures"])
        week = _day(compared["week"], review)
        yield blocks.note(f"The week of {week}, and the week before. {words.BY_DAYS}")
        yield _table([words.change_row(change) for change in changes])
    if len(review["weeks"]) > 1:
        yield _table(
            [
                {
                    "Week of": _day(week["start"], review) + " (partial)" * week["partial"],
                    **_cells(week),
                    "Failures per 1,000 node-days": words.rate(week["rate_per_1000_node_days"]),
                    "Median restart": duration(week["restart_median_s"]),
                }
                for week in review["weeks"]
            ]
        )


def _cells(row: Document) -> dict[str, str]:
    return {
        "Hours": words.amount(row["held_h"]),
        "Covered": percent(row["coverage"]),
        "Goodput": percent(row["goodput"]),
        "Lost": words.amount(total(row["lost_h"])),
        "Lost (assumed)": words.amount(total(row["assumed_lost_h"])),
    }


def _rest(rows: Sequence[object], shown: int, noun: str) -> Iterator[Block]:
    if rows[shown:]:
        yield blocks.note(f"The CSV and JSON list {counted(len(rows) - shown, f'more {noun}')}.")


def _causes(review: Document) -> Iterator[Block]:
    if not (causes := review["causes"]):
        yield blocks.text("Nothing interrupted a job in this time.")
        return
    logged = review["lost_h"] or {}
    yield _table(
        [
            {
                "Whose": label,
                "Failures": f"{review['failures'][blame]:,}" if blame != "planned" else "",
                "Lost": words.amount(logged.get(blame)),
                "Lost (assumed)": words.amount(review["assumed_lost_h"][blame]),
            }
            for blame, label in words.BLAME_LABELS.items()
            if blame != "planned" or review["held_h"] is not None
        ]
    )
    yield _table(
        [
            {
                "Cause": cause["cause"],
                "Whose": words.BLAME_LABELS[cause["blame"]],
                "Times": f"{cause['interruptions']:,}",
                **_losses(cause),
            }
            for cause in causes[:_ROWS]
        ]
    )
    yield from _rest(causes, _ROWS, "cause")


def _losses(row: Document) -> dict[str, str]:
    return {
        "Lost": hours(row["lost_h"]) if row["lost_h"] else "",
        "Lost (assumed)": hours(row["assumed_lost_h"]) if row["assumed_lost_h"] else "",
        "Cost": money(row["cost_usd"]),
    }


def _groups(review: Document) -> Iterator[Block]:
    for by, shown in (("team", _ROWS), ("user", _USERS), ("size", _ROWS)):
        if groups := review[f"{by}s"]:
            yield _table(
                [
                    {
                        by.capitalize(): group[by] or NO_KEY,
                        "Jobs": f"{group['jobs']:,}",
                        **_cells(group),
                        "Infrastructure failures": f"{group['failures']['infrastructure']:,}",
                        "Own failures": f"{group['failures']['job']:,}",
                    }
                    for group in groups[:shown]
                ]
            )
            yield from _rest(groups, shown, by)
    if review["queue_waits"]:
        yield _table([words.wait_row(row) for row in review["queue_waits"]])


def joined_because(event: Document) -> str:
    """Says why an event holds several interruptions; empty if it holds one."""
    return problems.evidence(event["joined_by"], event["rack"] or event["server"]) or ""


def _job(event: Document) -> str:
    others = f" and {event['interruptions'] - 1:,} more" * (event["interruptions"] > 1)
    return f"{event['job_name'] or event['job_id'] or 'A job'}{others}"


def _events(review: Document) -> Iterator[Block]:
    if not (events := review["incidents"]):
        return
    yield _table(
        [
            {
                "Ended": event["ended"],
                "Cause": event["cause"],
                "Run or job": _job(event),
                "Where": joined_because(event) or event["server"] or "",
                **_losses(event),
            }
            for event in events[:_ROWS]
        ]
    )
    if more := len(events[_ROWS:]) + review["incidents_not_listed"]:
        listed = f"The CSV and JSON list the costliest {len(events):,}."
        yield blocks.note(f"{more:,} more cost less. {listed} Planned stops are left out.")
    for event in (event for event in events if event.get("explanation")):
        yield blocks.heading(f"{event['cause']}, {event['ended']}")
        yield blocks.text(f"{_job(event)}: {event['explanation']}")
        yield from sections.quoted_lines(event)


def _drain(review: Document) -> Iterator[Block]:
    if servers := review["drain"]:
        rows = (
            (
                server["server"],
                _day(server["time"], review) if server["time"] else "",
                server["cause"] + " (suspected)" * server["suspected"],
            )
            for server in servers[:_ROWS]
        )
        yield blocks.table(("Server", "Failed", "Cause"), rows)
        yield from _rest(servers, _ROWS, "server")
        yield blocks.note("This list is as of the latest data, which may be after the period.")


def _not_covered(review: Document) -> Iterator[Block]:
    if review["not_covered"]:
        yield blocks.bullets(review["not_covered"])


def _definitions(review: Document) -> Iterator[Block]:
    meanings = {
        "Hours": f"The {review['unit']}-hours that jobs held, cut exactly at the period's ends.",
        "Covered": "The share of those hours that trainers' logs account for.",
        "Goodput": f"{RATIO_MEANINGS['goodput']} It describes only the covered hours.",
        "Lost": "Lost progress and restart overhead that logs show, while servers were held.",
        "Lost (assumed)": "For a job without logs: half a checkpoint interval, or all its time if "
        "it was shorter than an interval.",
        "Failure": "An unplanned interruption. One that only repeats the last is not counted.",
        "Event": "One interruption, or the infrastructure failures that shared a server or a rack "
        "or came closer together than chance explains. Its whole cost counts where it ended.",
    }
    yield blocks.table(("Term", "Meaning"), meanings.items())


def _inputs(review: Document) -> Iterator[Block]:
    if others := len(review["other_logs"]):
        yield blocks.note(f"The figures also rest on {counted(others, 'log')} not listed here.")
    yield from sections.inputs(review)
