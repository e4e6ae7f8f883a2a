"""What only one process may hold: a data folder, a port."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from waybill.errors import SettingsError, WaybillError

LOOPBACK = "127.0.0.1"


@contextmanager
def claim_folder(data_dir: Path) -> Iterator[None]:
    """Hold the folder for the length of the block. The system lets go of it when the process dies."""
    lock = FileLock(data_dir / "up.lock", timeout=0)
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise WaybillError(
            f"Waybill is already running in {data_dir}. "
            "Stop that `waybill up` first, or give this one a data_dir of its own."
        ) from None
    except OSError as error:
        raise SettingsError(
            f"Cannot write to {data_dir}: {error.strerror}. Set data_dir to a folder that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()


def check_port_free(listen: str, setting_name: str) -> None:
    """Refuse a well-formed `host:port` that cannot be listened on, naming the setting that it came from."""
    host, _, port = listen.rpartition(":")
    try:
        _listen(host.strip("[]"), int(port)).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WaybillError(
                f"{listen} is already in use. "
                f"Stop the program that has it, or set {setting_name} to another port."
            ) from None
        raise SettingsError(
            f"Cannot listen on {listen}: {error.strerror}. Set {setting_name} to another address."
        ) from None


def is_port_free(port: int) -> bool:
    try:
        _listen(LOOPBACK, port).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A broker takes seconds to start listening. Meanwhile a closed connection (`TIME_WAIT`) keeps the system
    from giving its port to another program, but not from a server that asks for it by number."""
    with _listen(LOOPBACK, 0) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def free_ports(count: int) -> list[int]:
    """Loopback ports that are free now, all different."""
    return [free_port() for _ in range(count)]


def _listen(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
