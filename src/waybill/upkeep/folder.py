"""The data folder as a whole: where things are in it, and keeping every role out while it is handled."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from waybill.config.settings import Settings
from waybill.embedded.claims import check_port_free, claim_folder
from waybill.errors import SettingsError, WaybillError

LOG = "kafka/data"
UPLOADS = "files"
IMPORTS = "imports"
TOKENS = ("admin-token", "tokens.json")


def has_log(data_dir: Path, topic_prefix: str) -> bool:
    return (data_dir / LOG / f"{topic_prefix}control-0").is_dir()


def require_log(settings: Settings) -> None:
    if not has_log(settings.data_dir, settings.kafka.topic_prefix):
        raise WaybillError(f"There is no log in {settings.data_dir}. Check data_dir and kafka.topic_prefix.")


def require_no_roles(settings: Settings) -> None:
    """A role that `waybill run` started outlives its broker, and would carry on from its own memory."""
    advice = "is still running. Stop every `waybill run` first."
    for lock in (*settings.data_dir.glob("index/*/lock"), *settings.data_dir.glob("clickhouse/lock")):
        try:
            with FileLock(lock, timeout=0):
                pass
        except Timeout:
            raise WaybillError(f"The process that holds {lock} {advice}") from None
    try:
        with suppress(SettingsError):  # the address is another machine's
            check_port_free(settings.intake.listen, "intake.listen")
    except WaybillError:
        raise WaybillError(f"Something listens on {settings.intake.listen}, so intake {advice}") from None


@contextmanager
def claimed(data_dir: Path) -> Iterator[None]:
    if data_dir.exists() and os.geteuid() == 0 != data_dir.stat().st_uid:
        raise WaybillError(
            f"Run this as the owner of {data_dir}, who could not use the files that root makes."
        )
    with ExitStack() as held:
        try:
            held.enter_context(claim_folder(data_dir))
        except SettingsError:
            raise
        except WaybillError:
            raise WaybillError(f"Waybill is running in {data_dir}. Stop `waybill up` first.") from None
        yield


@contextmanager
def at_rest(data_dir: Path) -> Iterator[None]:
    """Also takes Kafka's own lock, which a broker holds for a moment after `up` is killed."""
    with claimed(data_dir), ExitStack() as held:
        try:
            with suppress(FileNotFoundError):
                lock = held.enter_context(open(data_dir / LOG / ".lock", "rb+"))
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WaybillError(
                f"Kafka is still running in {data_dir}. Try again once it has ended."
            ) from None
        yield


@contextmanager
def explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise WaybillError(f"{failure}: {error.strerror or error}{where}.") from None
