"""Notices as sentences. A command names its flags in them, and a page its own controls."""

from trainledger.views.notices.lists import (
    about_file,
    about_run,
    general,
    of_analysis,
    of_files,
    of_runs,
    sentences,
)
from trainledger.views.notices.single import WORDINGS, capitalised, remedy, statement
from trainledger.views.notices.trust import (
    TRUST_MEANINGS,
    trust_explanation,
    trust_fields,
    trust_sentence,
)

__all__ = [
    "TRUST_MEANINGS",
    "WORDINGS",
    "about_file",
    "about_run",
    "capitalised",
    "general",
    "of_analysis",
    "of_files",
    "of_runs",
    "remedy",
    "sentences",
    "statement",
    "trust_explanation",
    "trust_fields",
    "trust_sentence",
]
