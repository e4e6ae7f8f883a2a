"""`waybill sandbox` as a process, and what it says about wrong options."""

import subprocess
import sys

import httpx
import pytest

from tests.support.sandbox import an_email
from waybill.cli.sandbox import sandbox
from waybill.errors import SettingsError

RUN = "import typer; from waybill.cli.sandbox import sandbox; typer.run(sandbox)"


def test_it_serves_a_fault_file_takes_any_key_and_stops_cleanly(tmp_path):
    faults = tmp_path / "faults.json"
    faults.write_text('[{"status": 503}]\r\n', encoding="utf-8-sig")
    command = [sys.executable, "-c", RUN, "--listen", "127.0.0.1:0", "--faults", str(faults)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            replies = [httpx.post(f"{url}/emails", json=an_email(), trust_env=False) for _ in range(2)]
        finally:
            process.terminate()
    assert [reply.status_code for reply in replies] == [503, 200]
    assert (replies[1].headers["ratelimit-limit"], process.returncode) == ("10", 0)


@pytest.mark.parametrize("listen", ["8025", "localhost", "localhost:99999", ":80"])
def test_a_wrong_address_is_explained(listen):
    with pytest.raises(SettingsError, match="HOST:PORT"):
        sandbox(listen=listen)


@pytest.mark.parametrize(("text", "cause"), [(None, "No such file"), ("[", "line 1"), ('[{"x": 1}]', "`x`")])
def test_a_wrong_fault_file_is_named_with_its_cause(tmp_path, text, cause):
    path = tmp_path / "faults.json"
    if text:
        path.write_text(text)
    with pytest.raises(SettingsError, match=rf"faults\.json.*{cause}"):
        sandbox(listen="127.0.0.1:0", faults=path)
