"""The wording of notices about how a log divides into launches."""

from trainledger.views.notices.wording import Wording

WORDINGS: dict[str, Wording] = {}
