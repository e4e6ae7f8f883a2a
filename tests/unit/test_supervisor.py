import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.support.processes import has_ended
from tests.support.waiting import wait_until
from waybill.embedded.claims import check_port_free, claim_folder, free_port
from waybill.embedded.supervisor import Supervisor, restart_delay_s
from waybill.errors import SettingsError, WaybillError

# Writes what happens to it in a journal. A "stubborn" one outlasts SIGTERM, and a worker will not stop
# until its fellow has been told to.
CHILD = """
note() { echo "$0 $1" >> "$JOURNAL"; }
stop() {
    note stopping
    case $0 in
        stubborn) return;;
        worker*) until [ "$(grep -c 'worker. stopping' "$JOURNAL")" = 2 ]; do sleep 0.02; done;;
    esac
    note stopped
    exit 0
}
trap stop TERM
trap 'note reloaded' HUP
trap 'note interrupted' INT
sleep 600 &
note started
while :; do wait; done
"""

PARENT = """
import sys
from pathlib import Path
from waybill.embedded.claims import claim_folder
from waybill.embedded.supervisor import Supervisor

folder, child, *names = sys.argv[1:]
with claim_folder(Path(folder)), Supervisor(grace_s=600) as supervisor:
    for name in names:
        worker = name.startswith("worker")
        supervisor.start(name, ["sh", "-c", child, name], group="roles" if worker else None, reloads=worker)
    print(flush=True)
    supervisor.run()
"""


class Journal:
    def __init__(self, path):
        path.touch()
        self.path = path
        self.env = {"JOURNAL": str(path)}

    def lines(self):
        return self.path.read_text().splitlines()

    def wait_for(self, *lines):
        wait_until(lambda: set(lines) <= set(self.lines()))


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@contextmanager
def up(journal, *names):
    """A supervisor in a process group of its own, as a shell would start it, and all its descendants."""
    command = [sys.executable, "-c", PARENT, journal.path.parent, CHILD, *names]
    env = os.environ | journal.env
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            parent.stdout.readline()
            journal.wait_for(*(f"{name} started" for name in names))
            yield parent, psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()


def wait_all_ended(processes):
    assert processes
    wait_until(lambda: all(has_ended(process.pid) for process in processes))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_roles_stop_together_and_before_the_broker(journal, number):
    with up(journal, "broker", "worker1", "worker2") as (parent, descendants):
        os.killpg(parent.pid, number)
        parent.wait(60)
        wait_all_ended(descendants)
    lines = journal.lines()
    assert lines[-2:] == ["broker stopping", "broker stopped"]
    assert {"worker1 stopped", "worker2 stopped"} <= set(lines)
    assert not [line for line in lines if "interrupted" in line]


def test_killing_the_parent_ends_children_and_grandchildren_and_frees_the_folder(journal):
    with up(journal, "broker", "stubborn") as (parent, descendants):
        assert [process for process in descendants if process.ppid() != parent.pid]
        with pytest.raises(WaybillError, match=r"already running in .*Stop that `waybill up`"):
            claim_folder(journal.path.parent).__enter__()
        parent.kill()
        parent.wait()
        wait_all_ended(descendants)
    with claim_folder(journal.path.parent):
        pass


def test_a_second_ctrl_c_does_not_wait_for_the_grace_period(journal):
    with up(journal, "broker", "stubborn") as (parent, descendants):
        parent.send_signal(signal.SIGINT)
        journal.wait_for("stubborn stopping")
        parent.send_signal(signal.SIGINT)
        parent.wait(60)
        wait_all_ended(descendants)


def test_sighup_reaches_only_the_children_that_reload(journal):
    with up(journal, "broker", "worker1", "worker2") as (parent, _):
        parent.send_signal(signal.SIGHUP)
        journal.wait_for("worker1 reloaded", "worker2 reloaded")
        parent.terminate()
        assert parent.wait(60) == 0
    assert "broker reloaded" not in journal.lines()


def test_a_child_that_outlasts_the_grace_period_is_killed(journal):
    with Supervisor(grace_s=0.2) as supervisor:
        supervisor.start("stubborn", ["sh", "-c", CHILD, "stubborn"], journal.env)
        pid = supervisor.pid("stubborn")
        journal.wait_for("stubborn started")
    assert has_ended(pid)


def test_a_child_that_dies_is_restarted_and_what_it_left_behind_ends(journal):
    with Supervisor() as supervisor:
        supervisor.start("intake", ["sh", "-c", CHILD, "intake"], journal.env)
        journal.wait_for("intake started")
        left_behind = psutil.Process(supervisor.pid("intake")).children()
        supervisor.signal(signal.SIGKILL, ["intake"])
        wait_until(lambda: supervisor.poll() or journal.lines().count("intake started") == 2)
        assert supervisor.is_running("intake")
        wait_all_ended(left_behind)


def test_wrong_settings_in_a_child_end_the_start(journal):
    with (
        pytest.raises(SettingsError, match="admin stopped because a setting is wrong"),
        Supervisor() as supervisor,
    ):
        supervisor.start("broker", ["sh", "-c", CHILD, "broker"], journal.env)
        journal.wait_for("broker started")
        supervisor.start("admin", ["sh", "-c", "exit 2"])
        wait_until(supervisor.poll)
    assert journal.lines()[-1] == "broker stopped"


def test_restarts_slow_down_to_a_limit_and_speed_up_after_a_healthy_run():
    delays = [0]
    for _ in range(9):
        delays.append(restart_delay_s(delays[-1], lived_s=1))
    assert delays[1:] == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]
    assert restart_delay_s(10, lived_s=3600) == 0.1


def test_signal_handlers_are_put_back():
    before = signal.getsignal(signal.SIGHUP)
    with Supervisor():
        assert signal.getsignal(signal.SIGHUP) != before
    assert signal.getsignal(signal.SIGHUP) == before


def test_a_data_folder_that_cannot_be_made_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SettingsError, match="Set data_dir"), claim_folder(tmp_path / "file" / "data"):
        pass


def test_a_port_in_use_names_the_setting_to_change():
    port = free_port()
    check_port_free(f"127.0.0.1:{port}", "intake.listen")
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(WaybillError, match=rf"127\.0\.0\.1:{port} is already in use.*set intake\.listen"),
    ):
        check_port_free(f"127.0.0.1:{port}", "intake.listen")
