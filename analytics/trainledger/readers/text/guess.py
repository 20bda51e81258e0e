"""Guesses a profile from the lines of a trainer that has no reader of its own."""

import re
from collections import Counter

import numpy as np
import polars as pl

from trainledger.clocks.timestamp_formats import TIMESTAMP
from trainledger.readers.text import (
    bar_guess,
    bars,
    phrases,
    step_guess,
    table_guess,
    time_guess,
    timestamp_origin,
)
from trainledger.readers.text.grammar import NUMBER, TEXT, number
from trainledger.readers.text.patterns import AUTO, Patterns
from trainledger.readers.text.step_guess import Slot

_STRETCHES, _STRETCH_LINES = 6, 250
_LEAST_LIST = 3
_SEPARATOR = r"""["']?\s*[:=：]?\s*(?:["'(]|\[ ?)?(?:tensor\()?"""  # noqa: RUF001
_HINTS = r"(?i)loss|step|iter|epoch|batch|update|train|\blr\b|tick|[0-9] ?/ ?[0-9]|损失"
_EPOCH = r"(?i)\b(?:epoch|ep)(?:\(train\)| num\w*| no)?[\s:=#\[(_]*"
_NAMED_EPOCH = rf"{_EPOCH}([0-9]+)(?:[^0-9.%]|\.\s|$)"
_HEADING, _STEP_HEADING = (
    rf"(?i)(?:^|[\]:=*#|-] ?|(?:start\w*|INFO)\s+){word}[\s:=#\[(]*([0-9]+)\s*(?:/\s*[0-9]+)?\W*$"
    for word in ("epoch", "(?:step|iter|iteration)")
)
_EPOCH_LINE = (
    r"(?i)(?:^\W*|[\]:=*#>-] ?|(?:start\w*|INFO|[AP]M|[0-9]{2}|training)\s+)"
    r"epoch[\s:=#\[(]*([0-9]+)(?:[^0-9.%]|$)"
)
"""A line that opens with the epoch, whatever follows."""
_LOSS_BELOW = (
    r"(?i)(?:^|[\]|>-] |INFO\W+)\s*(?:(?:average|avg|mean|epoch|train|training)\W{1,2})*"
    rf"(?:train_)?loss{_SEPARATOR}({NUMBER})"
)
_TWO_COUNTS = r"\[ *{}/ *{} *\] ?\[ *[0-9]+/"
"""In `[3/10][20/900]`, the first count is the epoch's."""
_EPOCHS = (
    _TWO_COUNTS.format("[0-9]+", "([0-9]+)"),
    rf"{_EPOCH}[0-9]+\s*(?:/|of)\s*([0-9]+)(?:[^0-9]|$)",
    r"""(?i)(?:^|[^\w -] ?|\s\s|(?:total|max|scheduled|num|of) )"""
    r"""(?:(?:n|num|max|total|train|num_train)_)?"""
    r"""epochs["']?\s*[:=]\s*([0-9]+)(?:\.0)?(?:[^0-9.]|$)""",
)
_KEYS = {
    "loss": (
        r"loss",
        r"(?:train|training|total|avg|lm)[_/ ]?loss",
        r"(?!\w*(?:val|test|dev|best|scale|v_))[\w/.]*"
        r"loss(?![_ ]?scale)[\w/.]*(?: [a-z]{2,5}){0,3}",
        r"trl|nll|xent|ce|cost|损失|train",
    ),
    "grad_norm": (r"(?:grad(?:ient)?[_ ]?|g_?|total_)norm", "norm|grdn"),
    "learning_rate": (r"lr|learning[_ ]rate",),
}


def guess(lines: pl.Series) -> Patterns | None:
    """Returns the patterns that read `lines`, or None if nothing in them counts like a step."""
    lines = lines.str.head(1200)
    candidates = lines.filter(lines.str.contains(_HINTS) & lines.str.contains("[0-9]"))
    is_settings = candidates.str.count_matches(r"[:=] ?(?:None|True|False)\b") >= 4
    candidates = candidates.filter(~candidates.str.contains(bars.DRAWING) & ~is_settings)
    patterns, has_timestamps = _from_lines(candidates)
    if not (has_timestamps or {"elapsed", "time_of_day"} & set(patterns)):
        bar = bar_guess.training_bar(lines)
        if bar and (bar.labelled or not patterns or _is_printed_inside_bar(patterns, bar, lines)):
            patterns = _from_bar(bar, candidates, lines)
    if not (
        patterns := patterns or _from_headings(candidates) or table_guess.table_patterns(lines)
    ):
        return None
    if launch := _launch_pattern(lines.head(200).to_list(), patterns["step"]):
        patterns["launch"] = launch
    return patterns | phrases.USUAL


def _from_lines(candidates: pl.Series) -> tuple[dict[str, str], bool]:
    """Returns the patterns for step lines that are no bars, and whether those lines are
    timestamped.
    """
    texts = _sample_stretches(candidates.filter(~candidates.str.contains(step_guess.HOUSEKEEPING)))
    marked = pl.Series(texts, dtype=pl.String).str.replace(TIMESTAMP, "\x01").to_list()
    found = [slot for slot in step_guess.slots_in(marked) if not _takes_no_time(slot, texts)]
    step = step_guess.best_slot(found, marked)
    if step is None:
        return {}, False
    patterns = {"step": _step_pattern(step, found)}
    step_lines = pl.DataFrame({"text": [texts[row] for row in step.rows]})
    if step_lines.select(TEXT.str.contains(patterns["step"]).mean()).item() < 0.5:
        return {}, False
    any_step = patterns["step"].replace(f"({step_guess.DIGITS})", "[0-9,]+")
    others = [step_guess.HOUSEKEEPING, *[step_guess.EVALUATING] * (not step.place.evaluating)]
    skip = f"(?:{'|'.join(others)}).*{any_step}"
    if candidates.str.contains(skip).any():
        patterns["skip"] = skip
    by_epoch = step.prior == 1
    if not by_epoch:
        patterns |= _epoch_patterns(step, found, step_lines, candidates)
    if step.place.fraction:
        head = patterns["step"][: patterns["step"].index(f"({step_guess.DIGITS})")]
        patterns["total"] = rf"{head}[0-9,]+\s*/\s*({step_guess.DIGITS})"
    if "epoch" in patterns or (by_epoch and "total" not in patterns):
        patterns |= _epoch_count(step_lines["text"], candidates)
    patterns |= _metric_patterns(step_lines)
    has_timestamps = "\x01" in marked[step.rows[-1]]
    if not has_timestamps and len(step.rows) > 1:
        patterns |= time_guess.time_patterns(step_lines, step.values, candidates, by_epoch=by_epoch)
    return patterns, has_timestamps


def _takes_no_time(slot: Slot, texts: list[str]) -> bool:
    """Returns whether a count without a loss is over within a second, like a list of layers."""
    ends = [texts[slot.rows[0]], texts[slot.rows[-1]]]
    first, last = (re.search(r"[0-9]{2}:[0-9]{2}:[0-9]{2}", text[:80]) for text in ends)
    if len(slot.rows) < _LEAST_LIST or not (first and last) or "oss" in ends[0]:
        return False
    return first[0] == last[0]


def _is_printed_inside_bar(patterns: Patterns, bar: bar_guess.Bar, lines: pl.Series) -> bool:
    """Returns whether a bar without a label is the loop that prints the step lines, not a
    validation.
    """
    if "epoch" not in patterns and re.match(r"(?i)\\bep", patterns["step"]):
        return True
    is_step = lines.str.contains(patterns["step"]) & ~lines.str.contains(bars.DRAWING)
    above = np.searchsorted(bar.drawings["row"].to_numpy(), is_step.arg_true().to_numpy()) - 1
    running = (bar.drawings["count"] < 0.9 * bar.drawings["total"]).to_numpy()
    return bool((running[above] & (above >= 0)).mean() > 0.5)


def _from_bar(bar: bar_guess.Bar, candidates: pl.Series, lines: pl.Series) -> dict[str, str]:
    """Returns the patterns for a log whose steps are the drawings of a progress bar."""
    step_lines = bar.drawings.select("text")
    if bar.whole_run and not candidates.str.contains(_NAMED_EPOCH).any():
        return dict(bar.patterns)
    patterns = {"epoch": AUTO}
    for named in (_NAMED_EPOCH, r"^\s*([0-9]+)/[0-9]+ +[0-9.]+G "):
        if step_lines["text"].str.extract(named).is_not_null().sum() > step_lines.height / 2:
            patterns = {"epoch": named}
    if patterns["epoch"] == AUTO and (heading := _epoch_heading(lines, bar.patterns["step"])):
        patterns = {"epoch": heading}
    if patterns["epoch"].startswith("^"):
        patterns["epochs"] = r"^\s*[0-9]+/([0-9]+) +[0-9.]+G "
    else:
        patterns |= _epoch_count(step_lines["text"], candidates)
    return patterns | _metric_patterns(step_lines) | dict(bar.patterns)


def _from_headings(candidates: pl.Series) -> dict[str, str]:
    """Returns the patterns for a loop that heads each step or epoch, and gives its loss below."""
    losses = candidates.str.contains(_LOSS_BELOW).sum()
    for heading in (_STEP_HEADING, _HEADING):
        headings = candidates.filter(candidates.str.contains(heading))
        if headings.str.extract(heading).n_unique() > 1 and losses >= 0.7 * len(headings):
            break
    else:
        return {}
    patterns = {"step": heading, "loss_below": _LOSS_BELOW}
    if heading == _HEADING:
        patterns |= _epoch_count(headings, candidates)
        if candidates.str.contains(time_guess.EPOCH_TIME).any():
            patterns["epoch_time"] = time_guess.EPOCH_TIME
    return patterns


def _epoch_count(step_lines: pl.Series, candidates: pl.Series) -> dict[str, str]:
    for pattern in _EPOCHS:
        if step_lines.str.contains(pattern).any() or candidates.str.contains(pattern).any():
            return {"epochs": pattern}
    return {}


def _sample_stretches(lines: pl.Series) -> list[str]:
    """Samples runs of consecutive lines from all over `lines`, and more where a loss is named."""
    chosen = np.zeros(len(lines), dtype=np.bool_)
    for rows in (np.arange(len(lines)), lines.str.contains("(?i)loss").arg_true().to_numpy()):
        for start in np.linspace(0, max(0, len(rows) - _STRETCH_LINES), _STRETCHES).astype(int):
            chosen[rows[start : start + _STRETCH_LINES]] = True
    return lines.filter(chosen).str.replace_all("[\x00\x01]", "").to_list()


def _step_pattern(step: Slot, found: list[Slot]) -> str:
    """Returns the shortest step pattern. The word after the number is kept only if it is needed."""
    place, pattern = step.place, step.pattern()
    rivals = [
        slot
        for slot in found
        if (slot.place.before, slot.place.nth) == (place.before, place.nth)
        and (slot.place.after != place.after or slot.place.fraction != place.fraction)
    ]
    if place.nth or rivals or step.prior < 3 or not place.before:
        return pattern
    head = pattern[: pattern.index(f"({step_guess.DIGITS})")] + f"({step_guess.DIGITS})"
    return head + (r"\s*/\s*[0-9]" if place.fraction else r"(?:[^0-9.]|\.\s|$)")


def _epoch_patterns(
    step: Slot, found: list[Slot], step_lines: pl.DataFrame, candidates: pl.Series
) -> Patterns:
    """Returns the pattern for the epoch, if the step counts within epochs."""
    for stated in (_NAMED_EPOCH, _TWO_COUNTS.format("([0-9]+)", "[0-9]+")):
        if step_lines.select(TEXT.str.contains(stated).mean()).item() > 0.9:
            return {"epoch": stated}
    if not (step.gains < 0).any():
        return {}
    if slot := step_guess.epoch_slot(step, found):
        return {"epoch": slot.pattern()}
    if step.prior >= 4.5:
        return {}
    if heading := _epoch_heading(candidates, step.pattern()):
        return {"epoch": heading}
    values = np.array(step.values)
    peaks = Counter(values[:-1][np.diff(values) < 0].tolist())
    return {"epoch": AUTO} if peaks[int(values.max())] >= (2 if step.prior >= 4 else 1) else {}


def _epoch_heading(lines: pl.Series, step_pattern: str) -> str | None:
    """Returns the pattern for lines that number each epoch above its steps.

    Some loops do so below them.
    """
    steps = lines.str.contains(step_pattern)
    for pattern in (_HEADING, _EPOCH_LINE):
        epochs = lines.str.extract(pattern).cast(pl.Int64, strict=False)
        known = epochs.drop_nulls()
        gains = known.diff().filter(known.diff() != 0)
        if not gains.len() or (gains == 1).sum() < 0.7 * gains.len():
            continue
        # The first epoch's steps lie under its number, or those of a log that lacks its beginning.
        above = steps.head(epochs.is_not_null().arg_true()[0]).sum()
        if not above or (pattern == _HEADING and known[0] > 1):
            return pattern
    return None


def _metric_patterns(step_lines: pl.DataFrame) -> dict[str, str]:
    return {
        name: found for name, keys in _KEYS.items() if (found := _metric_pattern(keys, step_lines))
    }


def _metric_pattern(keys: tuple[str, ...], step_lines: pl.DataFrame) -> str | None:
    """Returns the pattern for the first of `keys` that most step lines have."""
    sample = step_lines["text"][step_lines.height // 2]
    for key in keys:
        free = r"(?<![\w/.])(?<!val )(?<!test )(?<!eval )(?<!valid )(?<!best )"
        value = rf"(?>{NUMBER})(?!%\|)"  # A bar's label stands before its percentage.
        if found := re.search(rf"{free}({key}){_SEPARATOR}{value}", sample, re.IGNORECASE):
            pattern = rf"(?:^|[^\w/.]){re.escape(found[1])}{_SEPARATOR}({NUMBER})"
            if step_lines.select(number(pattern).is_not_null().mean()).item() > 0.5:
                return pattern.replace("\\ ", " ")
    return None


def _launch_pattern(head: list[str], step_pattern: str) -> str | None:
    """Returns the first words that the trainer itself prints, which the next launch will repeat."""
    frame = pl.DataFrame({"text": head}, schema={"text": pl.String}).select(
        TEXT.str.head(300),
        stamp=TEXT.str.extract(TIMESTAMP, 0),
        step=TEXT.str.contains(step_pattern),
    )
    phrases_found: list[tuple[bool, int, str]] = []
    for text, timestamp, is_step in frame.iter_rows():
        if is_step:
            break
        if re.search(bars.DRAWING, text):
            continue
        if (timestamp and re.search("[A-Za-z]{3} ", timestamp)) or timestamp_origin.is_script(
            text, timestamp
        ):
            continue
        message = re.split(
            r" - |\] |\| |\t|INFO:? ", text.partition(timestamp)[2] if timestamp else text
        )[-1]
        words = re.search(r"[^\W\d_]+(?:[ _][^\W\d_]+){1,3}", message)
        if words and len(words[0]) >= 10 and not re.search("(?i)warn|import|nohup", text):
            phrases_found.append((not timestamp, len(phrases_found), words[0]))
    return min(phrases_found)[2] if phrases_found else None
