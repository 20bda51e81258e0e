"""The wording of notices about a trainer's console output."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {}
