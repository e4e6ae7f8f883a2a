"""Why a request is refused, and how a script is told."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from waybill.errors import SubmissionError, TooLargeError, UnknownFormError

Headers = Sequence[tuple[str, str]]

UNCONFIRMED = "UNCONFIRMED"


class Problem(Exception):
    """The detail may quote a field's name, so it is never logged. Where it is written for a developer,
    `advice` is what a page tells the visitor."""

    def __init__(
        self,
        status: int,
        detail: str,
        *,
        code: str = "",
        field: str | None = None,
        headers: Headers = (),
        advice: str = "",
    ) -> None:
        super().__init__(status)
        self.status = status
        self.detail = detail
        self.code = code or HTTPStatus(status).name
        self.field = field
        self.headers = headers
        self.advice = advice or detail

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
    """Nothing was written. The cause is for the operator's log."""
    return Problem(
        503, "We cannot take this just now. Send it again in a moment.", headers=[("retry-after", "5")]
    )


def unconfirmed() -> Problem:
    """A write that was not acknowledged may still land."""
    detail = (
        "It may have reached us, but we could not confirm that. Send it again in a moment: "
        "if nothing in it has changed, it is delivered only once."
    )
    return Problem(503, detail, code=UNCONFIRMED, headers=[("retry-after", "5")])
