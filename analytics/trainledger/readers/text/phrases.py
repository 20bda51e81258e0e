"""Finds events such as saves and resumes by a profile's patterns, or by the phrases in
common use.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import polars as pl

from trainledger.readers.text import bars
from trainledger.readers.text.grammar import GOOD_ENDS, TEXT, Hint, MatchedEvent
from trainledger.records import Ending, Event, Setting
from trainledger.units import DAY, HOUR, MINUTE

KINDS = {
    "launch": Event.LAUNCH,
    "resume": Event.RESTORE_END,
    "saved": Event.SAVE_END,
    "save": Event.SAVE_START,
    "evaluation": Event.WORK_END,
    "finish": Event.END,
}
"""The first of these patterns that matches a line decides. A finish may share its line."""

_STATE = r"(?:checkpoint|ckpt|model|snapshot|weights|state|network|\.pth?\b|\.safetensors)"
_BARE_END = r"(?:^\W*|[\]|>-] |INFO\W+)(?:all )?(?:done|finished)(?:[.!]|\W*$)"
"""Job scripts say this after a crash too, so it shows no more than a clean exit."""
_EPOCHS_DONE = r"^\s*epochs?: +100%\|"
"""The bar of epochs, around those of their batches."""
USUAL = {
    "resume": r"(?i)\bresum(?:ed|ing)\b|\bresume (?:from|training|checkpoint)\b"
    r"|\b(?:restored|restoring|continuing|continue training) .*(?:step|iter|epoch|checkpoint|ckpt)"
    r"|\bloading checkpoint\b\S* \S*(?:step|iter|epoch)[-_=]?[0-9]"
    r"|\bloaded .*(?:checkpoint|ckpt|successfully).*\b(?:step|iter|epoch)|(?:恢复|继续)训练",
    "saved": rf"(?i)\b(?:saved|stored)\b.*{_STATE}|{_STATE}.*\bsaved\b|\b(?:finished|done) saving"
    r"|\bwrote (?:checkpoint|snapshot)|checkpoint\w* (?:written|complete|done)"
    "|保存.*(?:模型|检查点)|(?:模型|检查点).*保存",
    "save": rf"(?i)\b(?:saving|writing|dumping)\b.*{_STATE}|{_STATE}.*\bsaving\b"
    rf"|\bsave (?:the |best )*{_STATE}s?(?: (?:to|at|in)\b|\W*$)"
    r"|\b(?:snapshott|checkpoint)ing (?:to|at)\b",
    "evaluation": r"(?i)(?:\b|_)(?:val|valid|validation|eval|evaluation|test|dev)[^a-z].*"
    r"(?:loss|ppl|acc[a-z]*|iou|bleu|map\b|psnr|f1|error|total time)[^a-z]*[0-9]"
    r"|\b(?:validating|evaluating|(?:running|start\w*) (?:validation|evaluation))\b"
    r"|\b(?:validation|evaluation) (?:took|(?:done|finished|completed) in) "
    r"|\bon the .*test images|验证集",
    "finish": r"(?i)\b(?:training|fine-?tuning|optimization) (?:is |has |was |successfully )?"
    r"(?:complete|finished|done|ended|took)"
    r"|\b(?:finish(?:ed)?|complet(?:ed|ing)|done|end(?: of)?) training"
    r"|\btotal (?:train|training|running)(?: and \w+)? time"
    r"|\btraining time [0-9]+(?::| day)|\b[0-9]+ epochs completed in"
    r"|\bearly.?stop(?:ping|ped)?(?: triggered| (?:at|after|due to|because) |[.!]*$)"
    rf"|\bstopping.early\b|训练(?:完成|结束)|{_EPOCHS_DONE}|{_BARE_END}",
}
"""The phrases that most trainers use for each event."""

# One of these is in every line that a usual pattern matches, and they are quicker to look for.
_CLUES = (
    "(?i)resum|restor|continu|loaded|sav[ei]|stored|writing|wrote|dumping|snapshot|checkpoint"
    "|val|test|dev|training|train time|running time|tuning|optimization|completed"
    "|done|finished|early|: +100%|保存|训练|验证"
)
_DENIAL = re.compile(
    r"(?<![\w/.-])(?:no|not|cannot|fail\w*|skip\w*|will|would|unable|tokenizer|config\w*|if|def"
    r"|every|remov\w+|delet\w+)(?![\w/.-])|print\w*\(|Warning: |resum\w+\W+(?:none|false)"
    r"|\.(?:png|jpe?g|pdf|csv|jsonl?|txt|html|ya?ml|onnx)\b\W*$|^\s*(?:File \"|#[^#]*$)",
    re.IGNORECASE,
)
_BESIDE_A_FINISH = ("saved", "save", "evaluation")
_EARLY_STOP = re.compile(r"(?i)early.?stop(?:ping|ped)? triggered")
_OF_AN_EPOCH = re.compile(r"(?i)\b(?:epoch|fold|round|stage|task|layer)\b")
_PATH = re.compile(
    r"""(?<![\w/.~-])[\w.~-]*(?:/[\w.=+@-]+)+/?|[\w.=-]+\.(?:pth?|ckpt|tar|bin|h5|safetensors)\b"""
)
_ONE_CHECKPOINT = re.compile(
    r"\.[a-z]\w*(?:-\d+)?$|(?:checkpoint|ckpt|step|iter|epoch)\D?\d|^\d+$|^(?:best|last|latest|final)"
)
_NAMES = {"evaluation": "evaluation", "finish": Ending.COMPLETED.value}
_NAMES_TRAINING = re.compile(r"(?i)training|tuning")
_UNIT = r"(?:global[ _]?)?(?:step|iter|iteration|update|batch)"
_NAMED_STEP = re.compile(
    rf"(?<![a-z])(?:{_UNIT}s?|ba)[\s:=_#'\"-]{{0,4}}(\d{{1,3}}(?:,\d{{3}})+|\d{{1,15}})(?![\d,]*\.\d)"
    rf"|(?<![\w.])(\d{{1,15}}) {_UNIT}s\b"
    r"|(?:checkpoint|ckpt|model|state)s?[-_/](\d{1,15})(?![\w-])",
    re.IGNORECASE,
)
_NAMED_EPOCH = re.compile(r"(?i)(?<![a-z])epoch[\s:=_-]{0,2}(\d{1,9})")
_TOOK = re.compile(
    r"\b(?:in|took|taking|time:?) +(?:(?P<seconds>\d{1,9}(?:\.\d+)?) ?s(?:ec|\b)"
    r"|(?P<whole_minutes>\d{1,9}(?:\.\d+)?) min(?:utes|s)?\W*$"
    r"|(?P<whole_hours>\d{1,9}(?:\.\d+)?) h(?:ours|rs)\W*$"
    r"|(?:(?P<days>\d{1,4}) days?, )?(?P<hours>\d{1,4}):(?P<minutes>\d\d):(?P<rest>\d\d))"
)
_TIMED_EVALUATION = re.compile(r"(?i)total time|(?:validation|evaluation) (?:took|\w+ in) ")


def find_events(
    lines: pl.DataFrame, patterns: Mapping[str, str], guessed: bool
) -> list[MatchedEvent]:
    """Returns the events in a frame of `line` and `text`.

    Patterns run in Polars, in linear time.
    """
    given = {name: patterns[name] for name in KINDS if patterns.get(name)}
    if not given:
        return []
    matches = {name: TEXT.str.contains(pattern) for name, pattern in given.items()}
    own = [match for name, match in matches.items() if given[name] != USUAL.get(name)]
    if given.get("evaluation") == USUAL["evaluation"]:  # A bar states its own length.
        matches["evaluation"] &= ~TEXT.str.contains(bars.DRAWING)
    lines = lines.filter(pl.any_horizontal(TEXT.str.contains(_CLUES), *own))
    found = lines.filter(pl.any_horizontal(*matches.values())).select(
        "line",
        TEXT.str.head(2000),
        name=pl.coalesce(pl.when(match).then(pl.lit(name)) for name, match in matches.items()),
        stated=pl.coalesce(
            pl.when(matches[name]).then(TEXT.str.extract(pattern, 1).fill_null(""))
            for name, pattern in given.items()
        )
        .str.replace_all(",", "")
        .cast(pl.Int64, strict=False),
        finishes=matches.get("finish", pl.lit(False)),
    )
    return [
        event
        for line, text, first, stated, finishes in found.iter_rows()
        for name in (first, *["finish"] * (finishes and first in _BESIDE_A_FINISH))
        if name == "launch" or not _is_negated(text, name, given[name])
        for event in _events_on_line(line, text, name, stated, guessed)
    ]


def drop_routine_finishes(events: list[MatchedEvent], steps: pl.DataFrame) -> None:
    """Demotes every finish whose words also appear where training went on."""
    ends = [m for m in events if m.name in GOOD_ENDS and m.hint == Hint.GUESSED]
    if not ends:
        return
    step = steps["step"].to_numpy()
    places = steps["line"].to_numpy().searchsorted([event.line for event in ends]).tolist()
    went_on = Counter(
        event.value
        for event, at in zip(ends, places, strict=True)
        if 0 < at < len(step) and step[at] > step[at - 1]
    )
    for event, at in zip(ends, places, strict=True):
        is_bare = event.name == Ending.CLEAN_EXIT
        if went_on[event.value] > (not is_bare) or (is_bare and not 0 < at == len(step)):
            event.kind, event.name, event.duration_s = Event.ALIVE, None, None


def _is_negated(text: str, name: str, pattern: str) -> bool:
    """Returns whether a usual phrase is about something that did not happen, or has yet to."""
    if pattern != USUAL.get(name):
        return False
    if name == "finish" and (_EARLY_STOP.search(text) or re.match(_EPOCHS_DONE, text, re.I)):
        return False
    if name == "finish" and _OF_AN_EPOCH.search(text[-60:]) and "early" not in text.lower():
        return True
    return bool(_DENIAL.search(text))


def _events_on_line(
    line: int, text: str, name: str, stated: int | None, guessed: bool
) -> Iterator[MatchedEvent]:
    event = MatchedEvent(KINDS[name], _NAMES.get(name), step=stated, line=line)
    yield event
    if name in ("saved", "resume", "finish") or _TIMED_EVALUATION.search(text):
        event.duration_s = _seconds_taken(text)
    if name not in ("resume", "save", "saved"):
        event.hint = Hint.GUESSED if guessed or name != "launch" else None
        if name == "finish":
            if re.search(_BARE_END, text, re.IGNORECASE) and not _NAMES_TRAINING.search(text):
                event.name = Ending.CLEAN_EXIT
            event.value = " ".join(re.findall(r"[^\W\d]+", text)[-8:])
        return
    if stated is None:
        event.hint = Hint.GUESSED
        named = list(_NAMED_STEP.finditer(text))
        if name == "resume":  # Its epochs may be its steps. If not, the number will not fit.
            named = named or list(_NAMED_EPOCH.finditer(text))
        if named:
            event.step = int(next(filter(None, named[-1].groups())).replace(",", ""))
    event.value = _checkpoint_path(text)
    if name != "resume" and (folder := _folder_of(event.value or "")):
        yield MatchedEvent(Event.SETTING, Setting.CHECKPOINT_DIR, folder, hint=Hint.WEAK, line=line)


def _seconds_taken(text: str) -> float | None:
    if not (took := _TOOK.search(text)):
        return None
    units = {"seconds": 1, "days": DAY, "hours": HOUR, "minutes": MINUTE, "rest": 1}
    units |= {"whole_hours": HOUR, "whole_minutes": MINUTE}
    return sum(float(took[part] or 0) * unit for part, unit in units.items())


def _checkpoint_path(text: str) -> str | None:
    """Returns the last path on a line.

    Dates, fractions and the logger's source file do not count.
    """
    paths = [path.rstrip("./") for path in _PATH.findall(text)]
    paths = [path for path in paths if re.search("[A-Za-z]{3}", path) and not path.endswith(".py")]
    return paths[-1] if paths else None


def _folder_of(path: str) -> str:
    """Returns the folder that holds all the checkpoints, given a path that may name one of them."""
    parts = path.split("/")
    if _ONE_CHECKPOINT.search(parts[-1]):
        parts.pop()
    if parts and re.fullmatch(r"(?:checkpoint|ckpt|(?:global_)?step|iter|epoch)\D?\d+", parts[-1]):
        parts.pop()
    return "" if parts == ["."] else "/".join(parts)
