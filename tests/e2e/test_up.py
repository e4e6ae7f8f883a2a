"""`demo` and `up`, with nothing set up beforehand."""

import os
import signal
import socket
import subprocess

import psutil
import pytest

from tests.support.processes import has_ended
from tests.support.site import WAYBILL, Site, child
from tests.support.waiting import wait_until
from waybill.cli.wiring.demo import _logging_to
from waybill.cli.wiring.up import answers
from waybill.embedded.claims import free_ports
from waybill.errors import WaybillError
from waybill.sandbox import Fault


def test_the_demo_explains_a_throttled_form_whatever_the_environment_says(tmp_path, sandbox):
    environment = os.environ | {"WAYBILL_PROVIDERS__MAIN__URL": sandbox.url, "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [*WAYBILL, "demo", "--exit"], env=environment, capture_output=True, text=True, timeout=170
    )
    assert done.returncode == 0, done.stderr
    for words in (
        "maintenance-team",
        "maintenance@example.com",
        "rate_limited",
        "429",
        "accepted by the provider",
        "nobody had acknowledged it",
        "Acknowledged by link",
    ):
        assert words in done.stdout
    assert "ledger: 1." in done.stderr
    assert '"level"' not in done.stdout + done.stderr
    assert not sandbox.requests
    assert not list(tmp_path.glob("waybill-demo-*"))


def test_a_demo_that_fails_shows_what_its_children_logged(tmp_path, capfd):
    def fail():
        with _logging_to(tmp_path / "log"):
            subprocess.run(["sh", "-c", "echo the cause >&2"], check=True)
            assert capfd.readouterr().err == ""
            raise WaybillError("It stopped.")

    with pytest.raises(WaybillError):
        fail()
    assert capfd.readouterr().err == "the cause\n"


@pytest.mark.slow
def test_up_outlives_the_death_of_any_child_and_ctrl_c_ends_them_all(tmp_path, sandbox):
    sandbox.script(Fault("hang", accept=True, seconds=60, containing="in flight"))
    with Site(tmp_path, sandbox.url) as site:
        up = site.up()
        second = site.attempt("up")
        assert (second.returncode, "already" in second.stderr) == (1, True)

        in_flight = site.post("in flight")
        wait_until(lambda: sandbox.emails)
        good = site.config.read_text()
        site.config.write_text("not settings")
        child(up, "worker").kill()
        wait_until(lambda: "not valid TOML" in site.output)
        site.post("while the settings are broken")
        site.config.write_text(good)
        child(up, "admin").kill()
        broker = child(up, "kafka.Kafka")
        broker.suspend()
        refused = site.http.post(f"{site.intake}/forms/contact", data={"message": "while Kafka is down"})
        assert refused.status_code == 503
        assert not site.ready(site.intake)
        health = f"127.0.0.1:{free_ports(1)[0]}"
        extra = site.start("run", "worker", "--health", health)
        wait_until(lambda: answers(health, "/healthz"))
        assert site.http.get(f"http://{health}/readyz").status_code == 503
        site.stop(extra)
        broker.kill()

        wait_until(lambda: site.ready(site.intake) and site.ready(site.admin), 120)
        afterwards = site.post("afterwards")
        story = site.story(in_flight, state="sent")
        site.story(afterwards, state="sent")
        assert [event.get("error_name") for event in story["events"] if event["type"] == "Deferred"] == [
            "interrupted"
        ]
        assert sandbox.deliveries[in_flight] == sandbox.deliveries[afterwards] == 1

        children = [each.pid for each in psutil.Process(up.pid).children(recursive=True)]
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
        wait_until(lambda: all(map(has_ended, children)))
        assert "Traceback" not in site.output
        assert "in flight" not in site.output


def test_a_port_in_use_is_named_before_anything_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with Site(tmp_path, "http://127.0.0.1:1", ADMIN__LISTEN=listen) as site:
            done = site.attempt("up")
    assert (done.returncode, listen in done.stderr, "admin.listen" in done.stderr) == (1, True, True)
    assert not (tmp_path / ".waybill/kafka").exists()


def test_a_live_site_whose_staff_would_have_no_link_to_answer_by_does_not_start(tmp_path):
    with Site(tmp_path, "smtp://127.0.0.1:1", PROVIDERS__MAIN__KIND="smtp") as site:
        for command in ("reload", "up", "run worker", "run intake", "run admin"):
            done = site.attempt(*command.split())
            assert (done.returncode, "needs intake.public_url" in done.stderr) == (2, True)
    assert not (tmp_path / ".waybill/kafka").exists()


def test_with_nothing_running_commands_say_what_to_do(tmp_path):
    with Site(tmp_path, "http://127.0.0.1:1", ADMIN__TOKEN="token") as site:
        projector, status = site.attempt("run", "projector"), site.attempt("status", "--json")
        (tmp_path / ".waybill").mkdir(exist_ok=True)
        reload = site.attempt("reload")
    assert (reload.returncode, "No `waybill up`" in reload.stderr) == (1, True)
    assert not list(tmp_path.glob(".waybill/reload*"))
    assert (projector.returncode, "inside `waybill run admin`" in projector.stderr) == (2, True)
    assert (status.returncode, "waybill up" in status.stderr) == (1, True)


def test_every_command_takes_a_config():
    from typer.main import get_command

    from waybill.cli import app, register_commands

    register_commands()
    commands = get_command(app).commands
    leaves = [
        leaf for command in commands.values() for leaf in getattr(command, "commands", {"": command}).values()
    ]
    assert [leaf.name for leaf in leaves if not any("--config" in p.opts for p in leaf.params)] == []
