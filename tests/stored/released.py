"""The last release, installed from this repository's history with the dependencies that it locked."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import program

COMMIT = "411de1e"
_ROOT = Path(__file__).parents[2]


def install(folder):
    """Gives its command."""
    source = subprocess.run([program("git"), "archive", COMMIT], cwd=_ROOT, capture_output=True)
    if source.returncode:
        pytest.skip(f"this copy has no history back to {COMMIT}")
    subprocess.run(["tar", "-x"], input=source.stdout, cwd=folder, check=True)
    options = [
        "--quiet",
        "--frozen",
        "--no-default-groups",
        "--no-compile-bytecode",
        "--python",
        sys.executable,
    ]
    environment = os.environ | {"UV_PROJECT_ENVIRONMENT": str(folder / ".venv"), "VIRTUAL_ENV": ""}
    subprocess.run([program("uv"), "sync", *options], cwd=folder, env=environment, check=True)
    return ["env", "-u", "PYTHONPATH", str(folder / ".venv/bin/waybill")]
