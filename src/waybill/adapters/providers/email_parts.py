"""The parts of an email, read alike whether it tells staff of a form or a program wrote it."""

from collections.abc import Sequence
from email.utils import parseaddr

from waybill.domain.content import Email, File

Files = Sequence[tuple[File, bytes]]


def cc_of(email: Email) -> tuple[str, ...]:
    return email.message.cc if email.message else ()


def bcc_of(email: Email) -> tuple[str, ...]:
    return email.message.bcc if email.message else ()


def reply_to_of(email: Email) -> tuple[str, ...]:
    return email.message.reply_to if email.message else (email.reply_to,) * bool(email.reply_to)


def headers_of(email: Email) -> dict[str, str]:
    return {each.name: each.value for each in email.message.headers} if email.message else {}


def tags_of(email: Email) -> dict[str, str]:
    """Feedback returns them. An alert is no delivery, so feedback about it is ignored."""
    own = {"delivery_id": email.delivery_id} if email.delivery_id else {}
    return {**own, **{tag.name: tag.value for tag in email.message.tags}, **own} if email.message else own


def envelope_of(email: Email) -> list[str]:
    """Each recipient's bare address, once."""
    if not email.message:
        return list(email.to)
    return list(dict.fromkeys(parseaddr(each)[1] for each in email.to + cc_of(email) + bcc_of(email)))


def attachments_of(email: Email, files: Files) -> list[tuple[File, bytes, str]]:
    """Each with the id by which the HTML shows it inline, if it has one."""
    ids = iter(email.message.content_ids if email.message else ())
    return [(file, content, next(ids, "")) for file, content in files]
