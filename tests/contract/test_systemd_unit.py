"""The units in deploy/, as systemd itself reads them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = ("waybill.service", "waybill-backup.service")
UNITS = (*SERVICES, "waybill-backup.timer")

pytestmark = pytest.mark.skipif(
    not shutil.which("systemd-analyze") and not os.environ.get("CI"), reason="systemd is not installed"
)


def analyze(tmp_path, name, *arguments):
    for unit in UNITS:
        text = (DEPLOY / unit).read_text()
        (tmp_path / unit).write_text(text.replace("/opt/waybill/bin", str(Path(sys.executable).parent)))
    return subprocess.run(["systemd-analyze", *arguments, tmp_path / name], capture_output=True, text=True)


@pytest.mark.parametrize("name", UNITS)
def test_systemd_finds_no_fault_in_the_unit(tmp_path, name):
    done = analyze(tmp_path, name, "verify")
    assert done.returncode == 0, done.stderr
    assert name not in done.stderr  # an unknown setting is only a warning


@pytest.mark.parametrize("name", SERVICES)
def test_systemd_rates_its_exposure_at_2_of_10_or_less(tmp_path, name):
    done = analyze(tmp_path, name, "security", "--offline=true", "--threshold=20")
    assert done.returncode == 0, done.stdout + done.stderr
