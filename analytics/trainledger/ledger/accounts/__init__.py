"""Runs to entries: every second in one account, checked against what else the logs say."""
