"""The wording of notices about a trainer's console output."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {
    "elapsed_time_placed": Wording(
        "its steps carry elapsed time and no date. They were placed from the stamps above them, so "
        "start-up may have been longer than shown."
    ),
    "launches_without_stamps": Wording(
        "its steps carry elapsed time, and some launches have no stamp, so the time between "
        "launches is unknown.",
        "Print `date` at the start of the job script.",
    ),
}
