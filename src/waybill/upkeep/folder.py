"""The data folder as a whole: where things are in it, and keeping every role out while it is handled."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Final

import structlog
from filelock import FileLock, Timeout

from waybill.config.settings import Settings
from waybill.disk import remove_drafts, replacing
from waybill.embedded.claims import check_port_free, claim_folder
from waybill.errors import SettingsError, WaybillError

LOG = "kafka/data"
UPLOADS: Final = "files"
CONTENT: Final = "content"
STORES: Final = (UPLOADS, CONTENT)
"""In each, a file's name is its hash."""
OWNER: Final = "content/owner"
"""Says which log the stores serve."""
IMPORTS = "imports"
TOKENS = ("admin-token", "tokens.json")
REBUILT = ("index", "clickhouse")
STAGED = "restoring"
_BACKUP_UNDER_WAY = "backup-under-way"  # a link to the file that is being written
_BACKUP_LOCK = "backup.lock"
_OURS = (
    "kafka",
    *STORES,
    IMPORTS,
    *TOKENS,
    *REBUILT,
    STAGED,
    "replaced-*",
    "alert*.json",
    "restore.log",
    "up.lock",
)

logger = structlog.get_logger()


def keep_private(data_dir: Path) -> None:
    """Whatever this process and its children make is for their user alone, and so is what earlier ones made.
    The folder's own mode stays, since it may be a home or a mount that holds other things."""
    os.umask(0o077)
    with explained(f"Cannot make what is in {data_dir} private"):
        for path in (path for pattern in _OURS for path in data_dir.glob(pattern)):
            status = path.stat()
            if status.st_mode & 0o077 and status.st_uid == os.geteuid():
                path.chmod(status.st_mode & 0o700)


@contextmanager
def only_backup(data_dir: Path) -> Iterator[None]:
    _require_owner(data_dir)
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(data_dir / _BACKUP_LOCK, timeout=2))
        except Timeout:
            raise WaybillError(f"Another backup of {data_dir} is under way. Wait for it to end.") from None
        _remove_half_backup(data_dir)
        yield


@contextmanager
def writing_backup(data_dir: Path, file: Path) -> Iterator[IO[bytes]]:
    """Notes where it is going, so that half of one can be found and removed."""
    remove_drafts(file)
    note = data_dir / _BACKUP_UNDER_WAY
    try:
        note.symlink_to(file.absolute())
    except OSError as error:  # as on a full disk, when a backup is most wanted
        logger.warning("backup_not_noted", cause=error.strerror)
    try:
        with replacing(file) as target:
            yield target
    finally:
        note.unlink(missing_ok=True)


def remove_leftovers(data_dir: Path) -> None:
    """The copies of content that a killed backup or restore left. The caller holds the folder."""
    with _logged_if_left():
        if (data_dir / STAGED).exists():
            shutil.rmtree(data_dir / STAGED)
        if (data_dir / _BACKUP_UNDER_WAY).is_symlink():
            with suppress(Timeout), FileLock(data_dir / _BACKUP_LOCK, timeout=0):  # unless it still runs
                _remove_half_backup(data_dir)


def _remove_half_backup(data_dir: Path) -> None:
    if (note := data_dir / _BACKUP_UNDER_WAY).is_symlink():
        with _logged_if_left():
            remove_drafts(note.readlink())
            note.unlink()


@contextmanager
def _logged_if_left() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # no reason to refuse forms; the next start tries again
        logger.error("leftovers_not_removed", file=error.filename, cause=error.strerror)


def require_no_half_restore(data_dir: Path) -> None:
    """Between setting the old log aside and moving the new one in, there is none. A broker would start afresh."""
    if (
        (data_dir / STAGED / LOG).exists()
        and not (data_dir / LOG).exists()
        and any(data_dir.glob("replaced-*"))
    ):
        raise WaybillError(
            f"A restore into {data_dir} was interrupted. Run the same `waybill restore` again."
        )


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


def _require_owner(data_dir: Path) -> None:
    if data_dir.exists() and os.geteuid() == 0 != data_dir.stat().st_uid:
        raise WaybillError(
            f"Run this as the owner of {data_dir}, who could not use the files that root makes."
        )


@contextmanager
def claimed(data_dir: Path) -> Iterator[None]:
    _require_owner(data_dir)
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
