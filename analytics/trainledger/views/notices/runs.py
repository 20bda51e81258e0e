"""The wording of notices about a run's books."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {
    "stamped_steps": Wording(
        "its steps carry timestamps, and the books agree with the logs' other figures."
    ),
    "jobs_alone": Wording(
        "it is made from scheduler rows alone. A job that was cut off is assumed to lose half of "
        "a {interval_s:duration} checkpoint interval, and all its other time to be productive, "
        "so goodput is an upper bound.",
        "Add the jobs' logs.",
    ),
}
