"""Why a request is refused, and how a script is told."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from waybill.errors import SubmissionError, TooLargeError, UnknownFormError

Headers = Sequence[tuple[str, str]]


class Problem(Exception):
    """The detail is for the visitor. It may quote a field's name, so it is never logged."""

    def __init__(
        self, status: int, detail: str, *, code: str = "", field: str | None = None, headers: Headers = ()
    ) -> None:
        super().__init__(status)
        self.status = status
        self.detail = detail
        self.code = code or HTTPStatus(status).name
        self.field = field
        self.headers = headers

    def encode(self) -> bytes:
        """RFC 9457, with the `errors` that Formspree's clients read."""
        error = {"code": self.code, "message": self.detail} | ({"field": self.field} if self.field else {})
        title = HTTPStatus(self.status).phrase
        return msgspec.json.encode(
            {
                "type": "about:blank",
                "title": title,
                "status": self.status,
                "detail": self.detail,
                "errors": [error],
            }
        )


def refused(error: SubmissionError) -> Problem:
    if isinstance(error, UnknownFormError):
        return Problem(404, str(error), code="FORM_NOT_FOUND")
    return Problem(413 if isinstance(error, TooLargeError) else 400, str(error), field=error.field)


def unavailable() -> Problem:
    """The cause is for the operator's log. The write may have landed, and a repeat of it is harmless."""
    return Problem(
        503, "We cannot take this just now. Send it again in a moment.", headers=[("retry-after", "5")]
    )
