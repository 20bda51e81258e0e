"""What a kill would leave of a workspace."""

import os
import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def copies_before(calls, workspace, folder):
    """Yields a list that gains a copy of the workspace before each of these calls of `os`."""
    copies = []

    def copying(real):
        def call(*arguments, **options):
            copies.append(shutil.copytree(workspace.path, folder / f"crash-{len(copies)}"))
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in calls:
            patch.setattr(os, name, copying(getattr(os, name)))
        yield copies
