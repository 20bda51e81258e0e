"""A review as Markdown, in which people's text stays text."""

import re

from trainledger.reviews.blocks import Block
from trainledger.reviews.outline import SYNTHETIC, byline, outline
from trainledger.views.documents import Document


def _escaped(text: str) -> str:
    """Markdown that shows `text`, on one line."""
    text = re.sub(r"([\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))", r"\1\\", text)


def markdown(review: Document) -> str:
    parts = [f"# {_escaped(review['title'])}", "  \n".join(map(_escaped, byline(review)))]
    parts += [f"**{SYNTHETIC}**"] if review["run"]["synthetic"] else []
    for title, section in outline(review):
        if shown := [_block(block) for block in section if block["kind"] != "chart"]:
            parts += [f"## {title}", *shown]
        else:
            parts += [f"## {title}", *_chronology(review)]
    return "\n\n".join(parts) + "\n"


def _chronology(review: Document) -> list[str]:
    """Stands in for the timeline's charts."""
    main = sorted(review["incidents"][:25], key=lambda one: one["time"] or "")
    lines = [f"- {_escaped(one['ended'])}: {_escaped(one['cause'])}" for one in main]
    return (
        ["The costliest interruptions, in order:", "\n".join(lines)]
        if lines
        else ["No interruption."]
    )


def _block(block: Block) -> str:
    match block["kind"]:
        case "heading":
            return f"### {_escaped(block['text'])}"
        case "bullets":
            return "\n".join(f"- {_escaped(line)}" for line in block["lines"])
        case "figures":
            return " · ".join(f"{name}: **{_escaped(value)}**" for name, value in block["pairs"])
        case "quote":
            longest = max(map(len, re.findall("`+", block["text"])), default=0)
            fence = "`" * max(3, longest + 1)
            return f"{_escaped(block['caption'])}:\n\n{fence}text\n{block['text']}\n{fence}"
        case "table":
            rule = ["--:" if numeric else "---" for numeric in block["numeric"]]
            head, *rows = ([*map(_escaped, row)] for row in (block["header"], *block["rows"]))
            return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
    return "  \n".join(map(_escaped, block["text"].splitlines()))
