"""The embedded broker: one Kafka node on a loopback port, which asks for a login."""

import re
import secrets
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from waybill.embedded.address import BrokerAddress, find_broker, record_broker
from waybill.embedded.claims import LOOPBACK, free_ports, is_port_free
from waybill.embedded.jar_lock import MAVEN_CENTRAL
from waybill.embedded.jars import fetch_jars
from waybill.embedded.node import Node, java_path, new_cluster_id
from waybill.embedded.properties import Ports, node_properties
from waybill.errors import UnavailableError

_USERNAME = "waybill"
_HEAP_MB = 384
_READY_TIMEOUT_S = 120


class Chosen(NamedTuple):
    """What the settings fix, so that other programs can connect. The rest is generated."""

    port: int = 0
    username: str = ""
    password: str = ""


_NOTHING = Chosen()


class Broker:
    """Hand `command()` to a supervisor, or use it as a context manager that runs the process itself."""

    def __init__(self, data_dir: Path, repository: str = MAVEN_CENTRAL, chosen: Chosen = _NOTHING) -> None:
        self._chosen = chosen
        self._data_dir = data_dir
        self._repository = repository

    def prepare(self) -> BrokerAddress:
        """Fetch the jars, write the settings and make the storage. Later calls give the same address."""
        return self._prepared[1]

    @property
    def address(self) -> BrokerAddress:
        return self.prepare()

    @property
    def pid(self) -> int:
        return self._node.pid

    def command(self) -> list[str]:
        return self._node.command()

    def is_ready(self) -> bool:
        return self._node.is_ready()

    def wait_ready(
        self, timeout: float = _READY_TIMEOUT_S, is_running: Callable[[], bool] | None = None
    ) -> None:
        """Whoever runs `command()` passes `is_running`, to hear at once if the broker dies as it starts."""
        self._node.wait_ready(timeout, is_running)

    def start(self) -> None:
        """Start the process and wait until it serves."""
        self._node.start()
        try:
            self.wait_ready()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self._node.stop()

    def kill(self) -> None:
        self._node.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def _node(self) -> Node:
        return self._prepared[0]

    @cached_property
    def _prepared(self) -> tuple[Node, BrokerAddress]:
        java_path()  # before a download that would be of no use
        jars = fetch_jars(self._repository)
        last, chosen = _last_run(self._data_dir), self._chosen
        username = chosen.username or _USERNAME
        password = chosen.password or last.password or secrets.token_hex(24)
        free = free_ports(2)
        port = chosen.port or last.port or free[0]
        ports = Ports(port, controller=next(other for other in reversed(free) if other != port))
        node = Node(self._data_dir / "kafka", jars, port, _HEAP_MB)
        node.configure(node_properties(0, [ports], username, password))
        node.format(new_cluster_id())
        address = BrokerAddress(f"{LOOPBACK}:{port}", username, password)
        record_broker(self._data_dir, address)
        return node, address


def _last_run(data_dir: Path) -> Chosen:
    """What can be used again, so that clients which outlived it reconnect. A password that has been taken out
    of the settings cannot."""
    try:
        last = find_broker(data_dir)
    except UnavailableError:
        return _NOTHING
    is_generated = re.fullmatch("[0-9a-f]{48}", last.password)
    return Chosen(last.port if is_port_free(last.port) else 0, password=last.password if is_generated else "")
