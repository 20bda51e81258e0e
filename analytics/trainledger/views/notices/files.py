"""The wording of notices about tables, exports and structured logs."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {}
