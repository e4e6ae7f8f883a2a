"""Warnings that any visitor can cause, and so must not be able to fill the log with."""

from time import monotonic

import structlog

from waybill.producers.endpoint.visitors import Limiter

_WARNED = Limiter()

logger = structlog.get_logger()


def warn_seldom(event: str, **about: str) -> None:
    """The same one at most once a minute."""
    if not _WARNED.wait_ms(repr((event, about)).encode(), 1, int(monotonic() * 1_000)):
        logger.warning(event, **about)
