"""The wording of notices about dates and time zones."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {}
