"""Dates, years and time zones: reading them, and putting every file on one clock."""
