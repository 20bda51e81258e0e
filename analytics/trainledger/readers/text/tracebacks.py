"""Tells a traceback that ended its process from one that was only printed."""

import re

from trainledger.readers.text.grammar import Mark
from trainledger.records import Ending, Event

LITERAL = "Traceback (most recent call last)"

_HARMLESS = re.compile(
    rb"Exception ignored|--- Logging error ---|Error in atexit|Exception in callback"
    rb"|exception was never retrieved|Original Traceback"
)
_IN_A_WORKER = re.compile(rb"\(\S[^\n]* pid=\d+|Exception in thread|Process \S+-\d[\d:]*:")
_HYDRA = b"Error executing job with overrides"
"""Hydra leaves the outer frames out of a fatal traceback."""
_FRAME = re.compile(
    rb'File "(?P<path>[^"\n]*)", line \d+, in (?P<function>[\w<>]+)'
    rb"|(?P<rich>\S*):\d+ in\b[\s\xe2\x94\x82]*(?P<inside>[\w<>]+)"
)
_OUTERMOST = (b"<module>", b"main", b"_run_module_as_main")
_LIBRARY = re.compile(rb"-packages/(?!.*(?:__main__|launch\w*|run|cli|train\w*)\.py)")
_EXCEPTION = re.compile(
    rb"(?:^|[:)\]] |[:m\]])(?P<name>[A-Za-z_][\w.]*(?:Error|Exception|Interrupt|Exit)\w*)"
    rb"(?P<message>[:(][^\n]{0,200}|\s*$)",
    re.MULTILINE,
)
_FIRST_FRAME_BYTES = 3000


def classify(mark: Mark, above: bytes, below: bytes) -> None:
    """Completes the `END` that a traceback's first line gave, from the text around that line.

    `above` is the two lines before it and its own prefix. An uncaught exception's name becomes
    the mark's `value`. A traceback that cannot end a process becomes a sign of life.
    """
    mark.value = None
    if _HARMLESS.search(above):
        mark.kind, mark.name, mark.hint = Event.ALIVE, None, None
        return
    if _IN_A_WORKER.search(above) or not (_HYDRA in above or _is_outermost(below)):
        return
    raised = _EXCEPTION.search(below, below.find(b"\n") + 1)
    mark.value = raised["name"].decode() if raised else "Exception"
    by_signal = raised is not None and b"got signal: 2" in raised["message"]
    if by_signal or mark.value == "KeyboardInterrupt":
        mark.name = Ending.CANCELLED


def _is_outermost(below: bytes) -> bool:
    """Whether the first frame is the program's own. A handler's traceback starts further in."""
    frame = _FRAME.search(below, 0, _FIRST_FRAME_BYTES)
    if frame is None:
        return True
    function, path = frame["function"] or frame["inside"], frame["path"] or b""
    return function in _OUTERMOST and not _LIBRARY.search(path)
