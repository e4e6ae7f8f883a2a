"""Answers from the audit store. `Audit` is the way in.

Its names load at first use, so that a command which only prints a `timeline` starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from waybill.audit.filters import Filters
    from waybill.audit.references import AmbiguousError
    from waybill.audit.service import Audit
    from waybill.audit.why import NotFoundError

__all__ = ["AmbiguousError", "Audit", "Filters", "NotFoundError"]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("waybill.audit.service"), name)
