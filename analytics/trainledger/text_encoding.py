"""Detects the encoding of a text file, for logs, tables and settings alike."""

import codecs
import re
from functools import lru_cache

_CANDIDATES = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_DETECTION_BYTES = 4096

TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
"""An ANSI sequence that sets a colour or moves the cursor."""

STRAY_BYTES = "trainledger-windows-1252"
"""The `errors` handler that reads bytes that are not UTF-8 as Windows-1252.

A detector takes a UTF-8 log with one torn character for Windows-1252, and cannot know what will
follow an ASCII beginning. So both are decoded as UTF-8 with this handler, and how a line reads
never depends on the rest of a growing log.
"""


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(STRAY_BYTES, _as_windows_1252)


def detect(head: bytes) -> str:
    """Returns the codec for a file that starts with `head`: UTF-8, or a UTF-16 or UTF-32 one."""
    size = min(len(head), _DETECTION_BYTES) // 2 * 2  # A file may be cut inside a UTF-16 unit.
    return _detect(head[:size])


@lru_cache(maxsize=4)  # An import asks twice of each file.
def _detect(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_CANDIDATES, preemptive_behaviour=False).best()
    return best.encoding if best and best.encoding != "cp1252" else "utf_8"


def decode(content: bytes) -> str:
    """Returns the text of a whole file, without its byte order mark."""
    return content.decode(detect(content), STRAY_BYTES).removeprefix("\ufeff")
