"""deploy/waybill.service, as systemd itself reads it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "deploy" / "waybill.service"

pytestmark = pytest.mark.skipif(
    not shutil.which("systemd-analyze") and not os.environ.get("CI"), reason="systemd is not installed"
)


def analyze(tmp_path, *arguments):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/waybill/bin", str(Path(sys.executable).parent)))
    return subprocess.run(["systemd-analyze", *arguments, unit], capture_output=True, text=True)


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    done = analyze(tmp_path, "verify")
    assert done.returncode == 0, done.stderr
    assert UNIT.name not in done.stderr  # an unknown setting is only a warning


def test_systemd_rates_its_exposure_at_2_of_10_or_less(tmp_path):
    done = analyze(tmp_path, "security", "--offline=true", "--threshold=20")
    assert done.returncode == 0, done.stdout + done.stderr
