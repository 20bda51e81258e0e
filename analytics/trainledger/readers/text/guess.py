"""Guesses a profile from the lines of a trainer that has no reader of its own."""

import re
from collections import Counter

import numpy as np
import polars as pl

from trainledger.clocks.spellings import STAMP
from trainledger.readers.text import phrases, stamp_origin, step_guess
from trainledger.readers.text.grammar import NUMBER, TEXT, count, number, seconds_in
from trainledger.readers.text.patterns import AUTO, Patterns
from trainledger.readers.text.step_guess import Slot

_STRETCHES, _STRETCH_LINES = 6, 250
_SEPARATOR = r"""["']?\s*[:=：]?\s*(?:["'(]|\[ ?)?(?:tensor\()?"""  # noqa: RUF001
_HINTS = r"(?i)loss|step|iter|epoch|batch|update|train|\blr\b|%\||[0-9] ?/ ?[0-9]|损失"
_TRAINS = r"(?i)loss\W{1,3}[0-9]|wandb: |deepspeed|torch[/.]distributed|train\w*\.py"
BAR = r"(?:^|[0-9\]]: |\]:|[ZFP] ) *[0-9]+%\|[^|]*\| *"
BAR_TOTAL = r"\| *[0-9]+/([0-9]+) \["
BAR_ELAPSED = r"\| *[0-9]+/[0-9]+ \[([0-9:]+)"
_LONG_BAR_S = 120
_CLOCK = r"(?:[0-9]+ days?, )?[0-9]+:[0-9]{2}(?::[0-9]{2})?(?:\.[0-9]+)?"
_WITH_UNIT = r"(?:[0-9]+(?:\.[0-9]+)? ?(?:ms|d|h|min|m|sec|s) ?)+"
_TIME_OF_DAY = r"^\W{0,3}(?:[A-Z]+\W{1,3})?([0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?)"
_KEYS = {
    "loss": (
        r"loss",
        r"(?:train|training|total|avg|lm)[_/ ]?loss",
        r"(?!\w*(?:val|test|dev|best|scale))[\w/.]*loss(?![_ ]?scale)[\w/.]*(?: [a-z]{2,5}){0,3}",
        r"trl|nll|xent|ce|cost|损失|train",
    ),
    "grad_norm": (r"(?:grad(?:ient)?[_ ]?|g_?|total_)norm", "norm|grdn"),
    "learning_rate": (r"lr|learning[_ ]rate",),
}


def guess(lines: pl.Series) -> Patterns | None:
    """None if nothing in `lines` counts like a step."""
    telling = lines.str.head(1200).filter(lines.str.contains(_HINTS) & lines.str.contains("[0-9]"))
    texts = _stretches(telling)
    marked = pl.Series(texts, dtype=pl.String).str.replace(STAMP, "\x01").to_list()
    found = step_guess.slots_in(marked)
    step = step_guess.best_slot(found, marked)
    if step is None:
        return _bare_bar(lines)
    patterns = {"step": _step_pattern(step, found)}
    if not step.place.evaluating:
        any_step = patterns["step"].replace(f"({step_guess.DIGITS})", "[0-9,]+")
        skip = f"{step_guess.EVALUATING}.*{any_step}"
        patterns |= {"skip": skip} if telling.str.contains(skip).any() else {}
    own = pl.DataFrame({"text": [texts[row] for row in step.rows]})
    if own.select(TEXT.str.contains(patterns["step"]).mean()).item() < 0.5:
        return None
    patterns |= _epoch(step, found, own, telling)
    if step.place.fraction:
        patterns["total"] = _total(patterns["step"], step)
    for name, keys in _KEYS.items():
        patterns |= _value(name, keys, own)
    if "\x01" not in marked[step.rows[-1]]:
        patterns |= _clock(step, own)
    if launch := _launch(lines.head(200).to_list(), patterns["step"]):
        patterns["launch"] = launch
    return patterns | phrases.USUAL


def _bare_bar(lines: pl.Series) -> Patterns | None:
    """The longest unlabelled progress bar of a job that trains, whose losses stand elsewhere."""
    bars = lines.filter(lines.str.contains("%|", literal=True)).to_frame("text")
    if bars.is_empty():
        return None
    bars = bars.filter(TEXT.str.contains(BAR))
    bars = bars.select(total=count(BAR_TOTAL), seconds=seconds_in(BAR_ELAPSED)).drop_nulls()
    if bars.is_empty() or not lines.str.contains(_TRAINS).any():
        return None
    total, seconds = bars.sort("seconds").row(-1)
    if seconds < _LONG_BAR_S:
        return None
    step = rf"%\|[^|]*\| *([0-9]+)/{total} \["
    return {"step": step, "total": BAR_TOTAL, "epoch": AUTO, "elapsed": BAR_ELAPSED} | phrases.USUAL


def _stretches(lines: pl.Series) -> list[str]:
    """A few runs of lines in a row, from the first to the last, and more where a loss is named."""
    chosen = np.zeros(len(lines), dtype=np.bool_)
    for rows in (np.arange(len(lines)), lines.str.contains("(?i)loss").arg_true().to_numpy()):
        for start in np.linspace(0, max(0, len(rows) - _STRETCH_LINES), _STRETCHES).astype(int):
            chosen[rows[start : start + _STRETCH_LINES]] = True
    return lines.filter(chosen).str.replace_all("[\x00\x01]", "").to_list()


def _step_pattern(step: Slot, found: list[Slot]) -> str:
    """As short as it can be: the word after the number only where it tells lines apart."""
    place, pattern = step.place, step.pattern()
    rivals = [
        slot
        for slot in found
        if (slot.place.before, slot.place.nth) == (place.before, place.nth)
        and (slot.place.after != place.after or slot.place.fraction != place.fraction)
    ]
    if place.bar or place.nth or rivals or step.prior < 3 or not place.before:
        return pattern
    head = pattern[: pattern.index(f"({step_guess.DIGITS})")] + f"({step_guess.DIGITS})"
    return head + (r"\s*/\s*[0-9]" if place.fraction else r"(?:[^0-9.]|\.\s|$)")


def _total(step_pattern: str, step: Slot) -> str:
    if step.place.bar:
        return BAR_TOTAL
    head = step_pattern[: step_pattern.index(f"({step_guess.DIGITS})")]
    return rf"{head}[0-9,]+\s*/\s*({step_guess.DIGITS})"


def _epoch(step: Slot, found: list[Slot], own: pl.DataFrame, telling: pl.Series) -> Patterns:
    if re.fullmatch("(?i)epochs?|ep", step.place.before) and not (step.place.nth or step.place.bar):
        return {}
    named = r"(?i)\b(?:epoch|ep)(?:\(train\))?[\s:=#\[(]*([0-9]+)(?:[^0-9.]|\.\s|$)"
    if own.select(TEXT.str.contains(named).mean()).item() > 0.9:
        return {"epoch": named}
    if not (step.gains < 0).any():
        return {}
    if slot := step_guess.epoch_slot(step, found):
        return {"epoch": slot.pattern()}
    if step.prior >= 4.5:
        return {}
    heading = r"(?i)(?:^|[\]:=*-] ?|start\w* )epoch[\s:=#\[(]*([0-9]+)\s*(?:/\s*[0-9]+)?\W*$"
    if telling.str.extract(heading).drop_nulls().n_unique() > 1:
        return {"epoch": heading}
    values = np.array(step.values)
    peaks = Counter(values[:-1][np.diff(values) < 0].tolist())
    return {"epoch": AUTO} if peaks[int(values.max())] >= (2 if step.prior >= 4 else 1) else {}


def _value(name: str, keys: tuple[str, ...], own: pl.DataFrame) -> Patterns:
    """The pattern for the first of `keys` that most step lines have."""
    sample = own["text"][own.height // 2]
    for key in keys:
        free = r"(?<![\w/.])(?<!val )(?<!test )(?<!eval )(?<!valid )(?<!best )"
        if found := re.search(rf"{free}({key}){_SEPARATOR}{NUMBER}", sample, re.IGNORECASE):
            pattern = rf"(?:^|[^\w/.]){re.escape(found[1])}{_SEPARATOR}({NUMBER})"
            if own.select(number(pattern).is_not_null().mean()).item() > 0.5:
                return {name: pattern.replace("\\ ", " ")}
    return {}


def _clock(step: Slot, own: pl.DataFrame) -> Patterns:
    """A time that grows with the steps, else the time of one step."""
    if step.place.bar:
        return {"elapsed": BAR_ELAPSED}
    sample = own["text"][own.height // 2]
    spelt = rf"{_SEPARATOR}({_CLOCK}|{_WITH_UNIT}|[0-9]+(?:\.[0-9]+)?)"
    keys = re.findall(r"(?i)\b(\w*(?:time|elapsed|wall|dt)\w*)" + _SEPARATOR + r"\d", sample)
    keys = [key for key in keys if not re.search("(?i)eta|remain|left|data|stamp", key)]
    rising = np.diff(step.values) > 0
    for pattern in (_TIME_OF_DAY, *(rf"\b{key}{spelt}" for key in keys)):
        if re.search(r"\(ms\)|_ms\b|\(min|\(h", sample) and "ms" not in _found(pattern, sample):
            continue
        gained = np.diff(own.select(seconds_in(pattern)).to_series().to_numpy())[rising]
        if len(gained) > 2 and (gained >= 0).mean() > 0.95 and (gained > 0).mean() > 0.1:
            return {"elapsed": pattern}
    each = r"(?i)\b(?:dt|(?:step|iter|batch)_time|time/(?:step|iter))" + _SEPARATOR
    for pattern in (
        rf"{each}({_WITH_UNIT})",
        r"([0-9]+(?:\.[0-9]+)? ?(?:ms|s|sec))/(?:it|iter|step|batch)\b",
        r"\btime ([0-9]+\.[0-9]+ms)\b",
    ):
        if own.select(TEXT.str.contains(pattern).mean()).item() > 0.9:
            return {"duration": pattern}
    return {}


def _found(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def _launch(head: list[str], step_pattern: str) -> str | None:
    """The log's first words in its own voice, which the next launch will print again."""
    frame = pl.DataFrame({"text": head}, schema={"text": pl.String}).select(
        TEXT.str.head(300), stamp=TEXT.str.extract(STAMP, 0), step=TEXT.str.contains(step_pattern)
    )
    spoken: list[tuple[bool, int, str]] = []
    for text, stamp, is_step in frame.iter_rows():
        if is_step:
            break
        if (stamp and re.search("[A-Za-z]{3} ", stamp)) or stamp_origin.is_script(text, stamp):
            continue
        message = re.split(r" - |\] |\| |\t|INFO:? ", text.partition(stamp)[2] if stamp else text)[
            -1
        ]
        words = re.search(r"[^\W\d_]+(?:[ _][^\W\d_]+){1,3}", message)
        if words and len(words[0]) >= 10 and not re.search("(?i)warn|import|nohup", text):
            spoken.append((not stamp, len(spoken), words[0]))
    return min(spoken)[2] if spoken else None
