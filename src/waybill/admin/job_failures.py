"""What the admin role's own jobs cannot do. One that lasts is an alert, and shows on `/readyz`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from waybill.errors import WaybillError

WEBHOOK, MAIL, HEARTBEAT = TELLING = ("webhook", "mail", "heartbeat")

logger = structlog.get_logger()


class JobFailures:
    def __init__(self) -> None:
        self.causes: dict[str, str] = {}  # by job, until it next succeeds

    def relay(self, name: str, cause: str) -> None:
        """For a job that logs its own failures. An empty cause means that it works."""
        self.causes.pop(name, None)
        if cause:
            self.causes[name] = cause

    @contextmanager
    def job(self, name: str) -> Iterator[None]:
        """Ends the block at any error, even a bug: no job may take the others, and the alerts, down with it."""
        try:
            yield
        except Exception as error:
            cause = _cause(error)
            if self.causes.get(name) != cause:
                logger.warning("admin_job_failed", job=name, cause=cause, at=_where(error))
            self.causes[name] = cause
        else:
            if self.causes.pop(name, None):
                logger.info("admin_job_recovered", job=name)


def _cause(error: Exception) -> str:
    """The text of an unexpected error could quote a visitor."""
    match error:
        case WaybillError():
            return str(error)
        case TimeoutError():
            return "It got no answer in time."
        case OSError():
            return f"{error.strerror or type(error).__name__}."
        case _:
            return f"A fault in Waybill: {type(error).__name__}."


def _where(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{frame.filename}:{frame.lineno}"
