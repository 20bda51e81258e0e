"""Tells which trainer wrote a log. Start-up can print megabytes, so a sample is not enough."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from trainledger.readers.lines import Lines, blocks, holding
from trainledger.readers.text import patterns
from trainledger.readers.text.grammar import Grammar
from trainledger.readers.text.guess import guess
from trainledger.readers.text.scanner import step_texts
from trainledger.readers.text.trainers import catalogue
from trainledger.readers.text.trainers.catalogue import Trainer

LAUNCHER = Grammar(name="launcher")

_TRIED_LINES = 5000


def choose(chunks: Iterable[bytes], profile: str | None = None) -> Grammar:
    """A profile that fits the log comes first, then a known trainer, then a guess."""
    own = patterns.from_toml(profile)
    announced: Trainer | None = None
    guessed: Grammar | None = None
    for lines in blocks(chunks):
        if own and fits(own, lines):
            return patterns.grammar_of(own, inferred=False)
        stepping, bannered = known_in(lines.data)
        if stepping:
            return stepping.grammar()
        announced = announced or bannered
        if guessed and not own:
            break  # A trainer that announced itself was given one more block for its first step.
        if not guessed and (found := guess(step_texts(lines, None)["text"])):
            guessed = patterns.grammar_of(found, inferred=True)
            if not (announced or own):
                break
    if guessed and announced and announced.forks:
        # A known trainer with step lines of its own making: its other lines still hold.
        return replace(guessed, rules=announced.grammar().rules, patterns={})
    return guessed or (announced.grammar() if announced else LAUNCHER)


def known_in(data: bytes) -> tuple[Trainer | None, Trainer | None]:
    """The trainer whose steps are in `data`, and failing that, one whose start-up is."""

    def is_announced(trainer: Trainer) -> bool:
        return any(banner.encode() in data for banner in trainer.banners)

    for trainer in catalogue.known():
        if trainer.step_literals and (not trainer.needs_banner or is_announced(trainer)):
            tried = islice(holding(data, trainer.step_literals[0]), _TRIED_LINES)
            if any(re.search(trainer.step_pattern, text) for text in tried):
                return trainer, None
    return None, next(filter(is_announced, catalogue.known()), None)


def fits(own: patterns.Patterns, lines: Lines) -> bool:
    texts = step_texts(lines, None)["text"]
    if lines.first == 1:
        patterns.check_speed(own, texts.head(1000))
    return bool(texts.str.contains(own["step"]).any())
