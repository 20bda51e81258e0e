"""Gives each server a go or no-go, from the results of tests run before a launch."""

from trainledger.diagnosis.preflight.reading import read_results
from trainledger.diagnosis.preflight.verdicts import PreflightReport, ServerVerdict, judge

__all__ = ["PreflightReport", "ServerVerdict", "judge", "read_results"]
