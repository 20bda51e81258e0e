"""Finds the step counter in the lines of an unknown trainer.

Each whole number in a line stands in a slot, named by the words on either side of it. The step is
the slot whose numbers climb evenly, best of all under a word such as `step` and beside a loss.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import log2

import numpy as np

DIGITS = r"[0-9](?:\.[0-9]+)?e\+[0-9]{2}|[0-9]+(?:,[0-9]{3})*"
HOUSEKEEPING = r"(?i:\b(?:remov|delet)(?:e|ed|ing)\b)"
EVALUATING = r"(?i:\b(?:val|valid\w*|eval\w*|test|testing|dev)(?:[^\w.-]|\.\.|- ))"

_TOKEN = re.compile(
    r"(?P<word>[^\W\d]+)|(?P<number>\d{1,3}(?:,\d{3})+(?![\d.])|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"
)
_PRIORS = (
    (4.5, r"global_?(?:step|iter\w*)s?|num_updates|total_(?:step|iter)s?|gstep"),
    (4.0, r"(?:\w+_)?(?:step|iter|iteration|update|itr)s?|(?:iter|step)_\w+|tick|迭代\w*|步数?"),
    (3.0, r"(?:mini_?)?batch(?:es|_idx|_id)?|upd|it"),
    (1.0, r"epochs?|ep|round|episode|轮次?"),
)
_NEVER = re.compile(
    r"\w*(?:time|eta|mem|memory|tokens?|samples?|examples?|size|pid|rank|port|py|line|loss|"
    r"elapsed|wall|scale|seen|frame|layers?|blocks?|skipped|second|seconds)\w{0,3}"
)
_LOSS = re.compile(r"loss|\bl_[a-z]+:|\b(?:nll|xent|ppl|perplexity|cost|trl)\b|损失", re.IGNORECASE)
_MEASURED_LOSS = re.compile(r"(?i)loss\W{1,4}[0-9]+\.[0-9]{2}")
_LATEST_FIRST_STEP = 100
_TRAINING = re.compile(
    r"train|\blr\b|learning.rate|\bepoch|\bgrad|reward|\btick\b|\bmfu\b|训练", re.IGNORECASE
)
_OTHER_LOOP = re.compile(
    r"\b(?:generat|infer|predict|sampling|decod|denois|(?:pre)?process(?:ed|ing)|download|extract|tokeniz)",
    re.IGNORECASE,
)
_PATH = re.compile(  # Tried only where a word begins: a bar's backspaces make words of any length.
    r"""(?<![^\s'"])[^\s'"]*(?:/[^\s'"/]+){2}[^\s'"]*\.[a-z]{2,11}\b"""
    r"|(?<!\S)\S+\.(?:ckpt|pth?)\b"
)
_DONE = ("complete", "completed", "done", "finished")
_FILLERS = ("num", "no", "number", "idx", "id", "index")
_EVALUATING = re.compile(EVALUATING)
_TIMESTAMP_PLACEHOLDER = "\x01"


@dataclass(frozen=True)
class NumberPosition:
    """Describes where in a line a number stands."""

    before: str
    """The word before it, if any."""
    nth: int
    """How many numbers stand between that word and it."""
    after: str
    fraction: bool
    """It is followed by `/` and a total."""
    evaluating: bool


@dataclass
class Slot:
    """Collects the numbers that stand in the same position in many lines."""

    place: NumberPosition
    samples: list[str] = field(default_factory=list)
    """From the word before to the word after, with `\\0` for the number."""
    rows: list[int] = field(default_factory=list)
    values: list[int] = field(default_factory=list)

    @property
    def sample(self) -> str:
        return self.samples[len(self.samples) // 2]

    @property
    def prior(self) -> float:
        """How strongly the words around the number suggest a step, from 0 to 4.5."""
        before, place = self.place.before.lower().partition(" ")[0], self.place
        named = next((weight for weight, key in _PRIORS if re.fullmatch(key, before)), 0.0)
        if place.nth == 0 and named:
            return named
        if re.fullmatch("steps|iterations|iters|updates|batches|步", place.after.lower()):
            return 3.0
        if place.nth == 0 and _NEVER.fullmatch(before):
            return 0.0
        if place.fraction:
            return 2.5
        return 1.5 if "[\0]" in self.sample else 0.5 if place.nth == 0 else 0.0

    @property
    def gains(self) -> np.ndarray:
        gained = np.diff(self.values)
        return np.asarray(gained[gained != 0])

    def pattern(self) -> str:
        """Returns a pattern whose first group is this slot's number."""
        place = self.place
        left, right = self.sample.split("\0")
        if place.before or not left.startswith(_TIMESTAMP_PLACEHOLDER):
            head = (_bounded(place.before) or r"^(?: *[0-9]+: )?\s*") + _loose_pattern(left)
        else:
            head = r"[^0-9.,:/]"
        tail = _loose_pattern(right) + (re.escape(place.after) if place.after else r"\s*$")
        return f"{head}({DIGITS}){tail}"


def _bounded(word: str) -> str:
    return rf"\b{word}" if word.isascii() and word else word


def _loose_pattern(text: str) -> str:
    """Returns a pattern for text without words, whatever its numbers and padding."""
    parts = re.findall(
        r"[-+]?\d[\d,]*\d(?:\.\d+)?(?:[eE][-+]?\d+)?|[-+]?\d(?:\.\d+)?(?:[eE][-+]?\d+)?|\S", text
    )
    pieces = (
        r"[-+0-9][-+0-9.,eE]*"
        if part[-1].isdigit()
        else ".*"
        if part == _TIMESTAMP_PLACEHOLDER
        else re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", part)
        for part in parts
    )
    return r"\s*".join(["", *pieces, ""])


def slots_in(lines: list[str]) -> list[Slot]:
    """`lines` have `\\x01` in place of their timestamps."""
    slots: dict[NumberPosition, Slot] = {}
    for row, line in enumerate(lines):
        for place, value, sample in _numbers_in(line):
            slot = slots.get(place) or slots.setdefault(place, Slot(place))
            if not slot.rows or slot.rows[-1] != row:
                slot.rows.append(row)
                slot.samples.append(sample)
                slot.values.append(value)
    return list(slots.values())


def _numbers_in(line: str) -> Iterator[tuple[NumberPosition, int, str]]:
    found = _EVALUATING.search(line)
    evaluating_from = found.start() if found else len(line)
    paths = [found.span() for found in _PATH.finditer(line)] if "." in line else []
    word, start = "", 0
    waiting: list[re.Match[str]] = []
    for token in [*_TOKEN.finditer(line), None]:
        if token and token["number"]:
            waiting.append(token)
            continue
        end = token.start() if token else len(line)
        for nth, number in enumerate(waiting[:6]):
            digits, right = number[0].replace(",", ""), line[number.end() : end]
            left = line[start : number.start()]
            if any(low <= number.start() < high for low, high in paths):
                continue
            if digits.isascii() and digits.isdigit() and len(digits) < 13 and left[-1:] != ".":
                fraction = bool(re.match(r" */ *\d", right))
                # A fraction is known by what follows it, whatever logger's name comes before.
                loose = _TIMESTAMP_PLACEHOLDER in left
                after = token[0] if token else ""
                place = NumberPosition(
                    "" if loose else word, nth, after, fraction, evaluating_from < number.start()
                )
                yield place, int(digits), f"{_TIMESTAMP_PLACEHOLDER if loose else left}\0{right}"
        if token and token[0].lower() in _FILLERS and line[start:end] == " ":
            word, start = f"{word} {token[0]}", token.end()
        else:
            word, start, waiting = token[0] if token else "", token.end() if token else 0, []


def best_slot(slots: list[Slot], lines: list[str]) -> Slot | None:
    """Returns the slot most likely to be the step, if any is likely at all."""
    trains = any(_LOSS.search(line) or _TRAINING.search(line) for line in lines)
    scored = [
        (_score(slot, lines) * trains, -at) for at, slot in enumerate(slots) if len(slot.rows) > 1
    ]
    score, at = max(scored, default=(0, 0))
    return slots[-at] if score > 0 else _lone_step(slots, lines)


def _lone_step(slots: list[Slot], lines: list[str]) -> Slot | None:
    """Returns the step of a log's only line with a loss, as when a job dies in its
    first minutes.
    """
    rows = [row for row, line in enumerate(lines) if _MEASURED_LOSS.search(line)]
    if len(rows) != 1 or _EVALUATING.search(lines[rows[0]].lower().partition("loss")[0]):
        return None
    early = [slot for slot in slots if slot.rows == rows and slot.values[0] <= _LATEST_FIRST_STEP]
    named = [slot for slot in early if slot.prior >= 2.5 or slot.prior == 1]
    return max(reversed(named), key=lambda slot: slot.prior, default=None)


def _score(slot: Slot, lines: list[str]) -> float:
    """Rates how much a slot behaves like a step counter. 0 rules it out."""
    gains, prior = slot.gains, slot.prior
    rises = gains[gains > 0]
    if not prior or not len(rises) or len(rises) < 0.6 * len(gains):
        return 0
    even = np.unique(rises, return_counts=True)[1].max() / len(rises)
    tried = [lines[row] for row in slot.rows[:: max(1, len(slot.rows) // 20)]]
    with_loss = sum(bool(_LOSS.search(line)) for line in tried) > len(tried) / 2
    # A table of layers gives their sizes to one decimal, and no metric is printed that coarsely.
    figure = r"\d\.\d" if prior >= 1 else r"\d\.\d\d"
    figures = sum(bool(re.search(figure, line)) for line in tried) > len(tried) / 2
    with_loss = with_loss and (figures or prior >= 4)
    has_timestamp = _TIMESTAMP_PLACEHOLDER in tried[0]
    trains = bool(re.search(r"\btrain|\blr\b", tried[0], re.IGNORECASE))
    if prior >= 4:
        likely = with_loss or (len(rises) >= 4 and even >= 0.7 and (figures or has_timestamp))
    elif prior >= 1:
        says_epoch = prior == 1 and even >= 0.9 and (figures or slot.place.after.lower() in _DONE)
        in_epochs = figures and bool(re.search(r"(?i)\bepoch\W+[0-9]", tried[0]))
        looks_like_training = (
            (trains and figures) or says_epoch or (in_epochs and slot.place.fraction)
        )
        likely = len(rises) >= 2 - says_epoch and (
            with_loss or (looks_like_training and len(rises) >= 4)
        )
    else:
        # A nameless count that keeps starting again, such as a patience, is no step.
        climbs = len(rises) >= 9 * (1 + len(gains) - len(rises))
        likely = climbs and even >= 0.9 and figures and (with_loss or trains)
    # An evaluation's line may name the training step, but its own counter goes one by one.
    counts_itself = prior < 4 or slot.place.fraction or (rises == 1).all()
    if not likely or (slot.place.evaluating and counts_itself and not trains):
        return 0
    if not (with_loss or trains) and _OTHER_LOOP.search(tried[0]):
        return 0
    steady = len(rises) == len(gains)
    score = log2(len(rises)) + 2 * prior + 4 * with_loss + steady + 2 * even
    score += log2(1 + max(slot.values)) / 100  # A count over all epochs beats one within them.
    return float(score / 2 if slot.place.evaluating else score)


def epoch_slot(step: Slot, slots: list[Slot]) -> Slot | None:
    """Returns the slot on the step's own lines that rises just where the step falls."""
    falls = np.diff(step.values) < 0
    votes: dict[int, float] = defaultdict(float)
    for at, slot in enumerate(slots):
        if slot is not step and slot.rows == step.rows:
            gained = np.diff(slot.values)
            amid = gained[~falls]
            if (gained[falls] == 1).any() and (amid != 0).mean() < 0.1 and (amid < 0).sum() < 2:
                votes[at] = (gained[falls] == 1).sum() + 0.5 * (slot.prior == 1)
    return slots[max(votes, key=votes.__getitem__)] if votes else None
