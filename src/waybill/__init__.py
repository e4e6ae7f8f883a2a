"""Contact forms to email: nothing lost, nothing sent twice, every wait explained.

The library's names load at first use, so that a command which needs none of them starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from waybill.errors import (
    SettingsError,
    SubmissionError,
    TooLargeError,
    UnavailableError,
    UnknownFormError,
    WaybillError,
)

if TYPE_CHECKING:
    from waybill.domain.send_contract import EmailError
    from waybill.domain.submission import Receipt, Submission, Upload
    from waybill.producers.publisher import AsyncPublisher, IncompleteError, Publisher

__all__ = [
    "AsyncPublisher",
    "EmailError",
    "IncompleteError",
    "Publisher",
    "Receipt",
    "SettingsError",
    "Submission",
    "SubmissionError",
    "TooLargeError",
    "UnavailableError",
    "UnknownFormError",
    "Upload",
    "WaybillError",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'waybill' has no attribute {name!r}")
        plain = name in ("Receipt", "Submission", "Upload")
        module = "waybill.domain.submission" if plain else "waybill.producers.publisher"
        return getattr(import_module(module), name)
