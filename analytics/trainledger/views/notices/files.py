"""The wording of notices about tables, exports and structured logs."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {
    "refused": Wording("{text}", "{remedy}", "{on_page}"),
    "options_ignored": Wording(
        "--timezone, --date-order, --host and --profile apply to files that you name, so they "
        "changed nothing.",
        "To read stored files anew, give them to `trainledger import`.",
    ),
}
