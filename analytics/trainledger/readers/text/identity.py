"""Finds what tells one experiment from another in any trainer's start-up lines."""

from collections.abc import Sequence

from trainledger.readers.lines import Rows
from trainledger.readers.text.grammar import Mark


def marks(numbers: Rows, texts: Sequence[str]) -> list[Mark]:
    """The settings in `texts`, which are the lines `numbers` of a log."""
    return []
