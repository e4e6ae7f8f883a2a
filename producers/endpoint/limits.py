"""Limits on a body as it arrives. Those on the form that it decodes to are the domain's."""

from waybill.domain.form_fields import MAX_FIELDS, MAX_TEXT_BYTES
from waybill.domain.submission import MAX_FILE_BYTES, MAX_FILES
from waybill.producers.endpoint.problems import Problem

MAX_TEXT_BODY_BYTES = 4 * MAX_TEXT_BYTES
"""Escaping triples text at most."""
MAX_MULTIPART_BYTES = MAX_FILE_BYTES + 2 * MAX_TEXT_BODY_BYTES
MAX_PARTS = 2 * MAX_FIELDS
FILES_TOO_BIG = "FILES_TOO_BIG"


def too_much_text() -> Problem:
    return Problem(413, f"The form is too large: its text can come to {MAX_TEXT_BYTES // 1024} KiB at most.")


def too_many_fields() -> Problem:
    return Problem(413, f"The form has more than {MAX_FIELDS} fields.")


def files_too_large() -> Problem:
    detail = f"The files are too large: together they can come to {MAX_FILE_BYTES // 1_000_000} MB at most."
    return Problem(413, detail, code=FILES_TOO_BIG)


def no_files() -> Problem:
    detail = "We cannot take files just now. Send the form without them, or try again later."
    return Problem(503, detail, code="FILES_UNAVAILABLE", headers=[("retry-after", "5")])


def too_many_files() -> Problem:
    return Problem(
        413, f"There are too many files: a form can have {MAX_FILES} at most.", code="TOO_MANY_FILES"
    )
