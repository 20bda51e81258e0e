"""Notices as the sentences that a command prints."""

from trainledger.books import Analysis, Run
from trainledger.views import notices


def warnings_of(subject):
    """Of an analysis, a run or a source."""
    if isinstance(subject, Analysis):
        return notices.of_analysis(subject)
    if isinstance(subject, Run):
        return notices.of_run(subject, {})
    return notices.of_files([subject])
