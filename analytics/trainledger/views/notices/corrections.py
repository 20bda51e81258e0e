"""The wording of notices about corrections and stored files."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {}
