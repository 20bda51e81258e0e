"""Frames with rows for every run, which are rebuilt only for the runs that changed."""
