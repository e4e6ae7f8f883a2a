"""A real Postfix with its stock limits. It listens on loopback, and relays only to a server of the test's."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import missing, program
from tests.support.waiting import wait_until
from waybill.embedded.claims import free_ports

_MAIN = """\
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
daemon_directory = {folder}/lib/sbin
meta_directory = {folder}
shlib_directory = no
import_environment = MAIL_CONFIG LD_LIBRARY_PATH
maillog_file_prefixes = {folder}
maillog_file = {folder}/data/log
mail_owner = nobody
setgid_group = mail
default_privs = daemon
myhostname = mail.example.test
mydestination =
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
relayhost = [127.0.0.1]:{sink}
"""
_MASTER = """\
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
smtp unix - - n - - smtp
proxymap unix - - n - - proxymap
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""
_QUEUES = (
    "incoming",
    "active",
    "deferred",
    "defer",
    "bounce",
    "trace",
    "hold",
    "corrupt",
    "private",
    "public",
)


@contextmanager
def postfix(sink_port, **settings):
    """Yields its URL. Keywords are lines of main.cf. The package need only be unpacked."""
    libraries = Path(program("postfix")).resolve().parents[1] / "lib/postfix"
    if os.getuid() != 0:
        missing("Postfix starts only as root, though it handles mail as nobody")
    # Not pytest's directory, which `nobody` cannot enter.
    with tempfile.TemporaryDirectory() as temporary:
        folder, (port,) = Path(temporary), free_ports(1)
        _lay_out(folder, libraries)
        more = "".join(f"{name} = {value}\n" for name, value in settings.items())
        (folder / "main.cf").write_text(_MAIN.format(folder=folder, sink=sink_port) + more)
        (folder / "master.cf").write_text(_MASTER.format(port=port))
        command = [folder / "lib/sbin/master", "-c", folder]
        with subprocess.Popen(command, env={"LD_LIBRARY_PATH": str(folder / "lib")}) as master:
            try:
                wait_until(lambda: master.poll() is not None or _listens(port), timeout=20)
                assert master.poll() is None, "Postfix did not start"
                yield f"smtp://127.0.0.1:{port}"
            finally:
                master.terminate()  # it passes this on to its daemons
                for log in folder.glob("data/log"):
                    print(log.read_text()[-3000:])


def _lay_out(folder, libraries):
    folder.chmod(0o755)
    shutil.copytree(libraries, folder / "lib")
    (folder / "queue/pid").mkdir(parents=True)
    for own in ("data", *(f"queue/{name}" for name in _QUEUES)):
        (folder / own).mkdir()
        shutil.chown(folder / own, "nobody")


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
