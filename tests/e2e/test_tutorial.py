"""The tutorial's commands, as they are printed but for the ports."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.programs import program
from tests.support.site import Site

FIRST, *REST = re.findall(
    r"```sh\n(.*?)```", (Path(__file__).parents[2] / "docs/tutorial.md").read_text(), re.DOTALL
)


def shell(script, folder, environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_tutorial_does_what_it_says(tmp_path, sandbox, kafka_settings):
    program("curl")
    assert "are valid" in shell(FIRST, tmp_path, dict(os.environ))
    with Site(tmp_path / "acme", sandbox.url, kafka_settings) as site:
        site.up()

        def run(script):
            script = script.replace("http://127.0.0.1:8080", site.intake).replace(
                "http://127.0.0.1:8025", sandbox.url
            )
            script = script.replace(
                "sleep 6", 'until waybill why "$id" 2>&1 | grep -q ^Sent; do sleep 0.5; done'
            )
            return shell(script, site.folder, site.environment)

        posted, throttled, routed = REST
        site.story(re.search(r'"id":"(\w+)"', run(posted))[1], state="sent")
        assert re.search("leasing-team.*429.*accepted by the provider", run(throttled), re.DOTALL)
        assert "on-call@example.com" in run(routed)
        assert len(sandbox.emails) == 2
