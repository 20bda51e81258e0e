"""Why each attempt stopped, and whether the run was healthy while it ran."""

from trainledger.diagnosis.diagnosing import Explained, conclude, explain

__all__ = ["Explained", "conclude", "explain"]
