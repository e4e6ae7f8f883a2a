"""The sandbox as a webhook's receiver and as Twilio. What they take is shown in the inbox, as an email is."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec
from standardwebhooks.webhooks import Webhook

from waybill.sandbox.messages import Reply, Request, json_reply
from waybill.sandbox.settings import AccountSettings

_MAX_TEXT_LENGTH = 1_600
_is_number = re.compile(r"\+[1-9][0-9]{6,14}").fullmatch


class Taken(NamedTuple):
    delivery_id: str | None
    shown: dict[str, Any]  # in the shape of an email


class Answer(NamedTuple):
    reply: Reply
    taken: tuple[Taken, ...] = ()
    drops_repeats: bool = False


Face = Callable[[Request, AccountSettings, str], Answer]
"""Another service beside the email API. Its last argument is an unused id."""


def receive_webhook(request: Request, settings: AccountSettings, _: str) -> Answer:
    if request.method != "POST":
        return Answer(Reply(405))
    if not _has_key(request, settings, f"Bearer {settings.api_key}") or not _is_signed(request, settings):
        return Answer(Reply(401))
    try:
        payload = msgspec.json.decode(request.body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return Answer(Reply(400, body=b"invalid_payload"))
    shown = {
        "from": "webhook",
        "to": request.path,
        "subject": f"[Webhook] {request.path.removeprefix('/hooks/')}",
        "text": msgspec.json.format(request.body).decode(),
        "payload": payload,
    }
    return Answer(
        Reply(200, body=b"ok"), (Taken(request.headers.get("webhook-id"), shown),), drops_repeats=True
    )


def _has_key(request: Request, settings: AccountSettings, expected: str) -> bool:
    return not settings.revoked and (
        settings.api_key is None or request.headers.get("authorization") == expected
    )


def _is_signed(request: Request, settings: AccountSettings) -> bool:
    if settings.hook_secret is None:
        return True
    webhook_id, timestamp = (request.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp"))
    if not re.fullmatch(r"[0-9]{1,10}", timestamp):
        return False
    at, body = datetime.fromtimestamp(int(timestamp), UTC), request.body.decode(errors="replace")
    return (
        Webhook(settings.hook_secret).sign(webhook_id, at, body)
        in request.headers.get("webhook-signature", "").split()
    )


def be_twilio(request: Request, settings: AccountSettings, new_id: str) -> Answer:
    account, route = re.split(r"(?=[./])|$", request.path.removeprefix("/2010-04-01/Accounts/"), maxsplit=1)
    if not _has_key(
        request, settings, f"Basic {b64encode(f'{account}:{settings.api_key}'.encode()).decode()}"
    ):
        return _twilio_error(401, 20003, "Authenticate")
    if (request.method, route) == ("GET", ".json"):
        return Answer(
            json_reply(200, {"sid": account, "status": "suspended" if settings.suspended else "active"})
        )
    if (request.method, route) != ("POST", "/Messages.json"):
        return _twilio_error(404, 20404, "The requested resource was not found")
    form = dict(parse_qsl(request.body.decode(errors="replace")))
    return _refused_text(form, settings) or _taken_text(form, account, f"SM{new_id.replace('-', '')}")


def _refused_text(form: Mapping[str, str], settings: AccountSettings) -> Answer | None:
    if settings.suspended:
        return _twilio_error(401, 20005, "Account not active")
    if not (form.get("From") or form.get("MessagingServiceSid")):
        return _twilio_error(400, 21603, "A 'From' or 'MessagingServiceSid' parameter is required")
    if form.get("From") in settings.refused_addresses:
        return _twilio_error(400, 21606, "The 'From' number is not a message-capable number of this account")
    if not _is_number(form.get("To", "")) or form["To"] in settings.refused_addresses:
        return _twilio_error(400, 21211, "The 'To' number is not a valid phone number")
    if not form.get("Body"):
        return _twilio_error(400, 21602, "Message body is required")
    if len(form["Body"].encode("utf-16-le")) > 2 * _MAX_TEXT_LENGTH:
        return _twilio_error(400, 21617, "The message body exceeds the 1600 character limit")
    return None


def _taken_text(form: Mapping[str, str], account: str, sid: str) -> Answer:
    sender = form.get("From") or form["MessagingServiceSid"]
    message = {"sid": sid, "account_sid": account, "status": "queued", "to": form["To"], "body": form["Body"]}
    subject = f"[SMS] {form['Body'].splitlines()[0]}"
    delivery_id = dict(parse_qsl(urlsplit(form.get("StatusCallback", "")).query)).get("delivery_id")
    shown = {"from": sender, "to": form["To"], "subject": subject, "text": form["Body"]}
    return Answer(json_reply(201, message), (Taken(delivery_id, shown),))


def _twilio_error(status: int, code: int, message: str) -> Answer:
    return Answer(json_reply(status, {"code": code, "message": message, "status": status}))


FACES: Mapping[str, Face] = {"/hooks/": receive_webhook, "/2010-04-01/Accounts/": be_twilio}
"""By the start of the path."""
