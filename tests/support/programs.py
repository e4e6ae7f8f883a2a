"""Programs that some tests need, and that a fresh clone may lack."""

import os
import shutil

import pytest


def missing(reason):
    """Skips the test, except in CI, where nothing may go untested."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(*names):
    """The path of the first of these on PATH."""
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} is not on PATH")
