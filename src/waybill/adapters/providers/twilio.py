"""SMS through Twilio's Messages API. It has no idempotency keys, and takes one number in each request."""

import hmac
import re
import time
from base64 import b64encode
from collections.abc import Sequence
from urllib.parse import parse_qs, parse_qsl, urlencode

import msgspec
from pydantic import field_validator

from waybill.adapters.providers.email_parts import Files
from waybill.adapters.providers.feedback import verify_equal
from waybill.adapters.providers.http import HttpReply
from waybill.adapters.providers.http_provider import (
    FORM,
    HttpProvider,
    basic_auth,
    failure,
    is_success,
    read_json,
)
from waybill.config.providers import ProviderSettings
from waybill.domain.content import Email
from waybill.domain.events import Reason
from waybill.domain.feedback import Callback, NoWebhookSecretError, Report
from waybill.domain.notices import inert, notice_text
from waybill.domain.replies import Processed, Refusal, Reply, Verdict
from waybill.domain.tokens import token

_MAX_SUBJECT = 80
_MAX_TEXT = 400  # with the subject and the link, well inside Twilio's 1,600 even if all of it is emoji
# The account, its balance, or the number that it sends from. Other 400s are about one recipient.
_ACCOUNT_CODES = (20003, 20005, 21212, 21603, 21606, 21659, 21660, 21701, 21703, 21704, 30002)
_QUEUE_IS_FULL = 21611
_FEEDBACK = {"delivered": "delivered", "undelivered": "bounced", "failed": "failed"}


class Settings(ProviderSettings):
    addressed_by = "phone"
    defaults = {"url": "https://api.twilio.com", "max_email_size": 0}
    send_route = "/2010-04-01"
    login = "account_sid and api_key"

    account_sid: str
    """`twilio`: the account, `AC` and 32 digits. Its auth token is `api_key`."""
    feedback_url: str = ""
    """`twilio`: where Twilio reports delivery, like `https://forms.example.com/webhooks/NAME`."""

    @field_validator("sender")
    @classmethod
    def _sender(cls, sender: str) -> str:
        sender = re.sub(r"[ ()-]", "", sender) if sender.startswith("+") else sender.strip()
        if not re.fullmatch(r"\+[1-9][0-9]{6,14}|MG[0-9a-f]{32}|[A-Za-z0-9 ]{1,11}", sender):
            raise ValueError(
                "write it like +447700900123, or give a sender name or a messaging service's SID"
            )
        return sender

    @field_validator("account_sid")
    @classmethod
    def _account_sid(cls, sid: str) -> str:
        if not re.fullmatch(r"AC\w{1,32}", sid := sid.strip(), re.ASCII):
            raise ValueError("it starts with AC; copy the Account SID from Twilio's console")
        return sid

    @field_validator("feedback_url")
    @classmethod
    def _feedback_url(cls, url: str) -> str:
        if url and not re.fullmatch(r"https?://[^\s?#@]+/webhooks/[\w-]+", url):
            raise ValueError("write it like https://forms.example.com/webhooks/NAME")
        return url


class _Frozen(msgspec.Struct):
    to: tuple[str, ...]
    form: dict[str, str]


class _Answer(msgspec.Struct):
    """A message, an account or an error."""

    sid: str = ""
    status: str | int = ""
    code: int | None = None


class Provider(HttpProvider[Settings]):
    def freeze(self, emails: Sequence[Email]) -> bytes:
        (email,), settings = emails, self.settings
        source = "MessagingServiceSid" if re.fullmatch(r"MG.{32}", settings.sender) else "From"
        form = {source: settings.sender, "Body": render_body(settings, email)}
        if settings.feedback_url:
            form["StatusCallback"] = (
                f"{settings.feedback_url}?{urlencode({'delivery_id': email.delivery_id})}"
            )
        return msgspec.json.encode(_Frozen(email.to, form))

    async def send(self, key: str, body: bytes, count: int, files: Files) -> Reply:
        """Until one number has the text, a refusal of the whole stops it, and it can all be tried again."""
        frozen = msgspec.json.decode(body, type=_Frozen)
        sids, refused = [], {}
        for number in frozen.to:
            outcome = await self._text(number, frozen.form)
            if isinstance(outcome, str):
                sids.append(outcome)
            elif sids or outcome.reason is Reason.REJECTED:
                refused[number] = outcome
            else:
                return Reply(outcome)
        doubt = next((refusal for refusal in refused.values() if refusal.in_doubt), None)
        if doubt or not sids:
            nobody = Refusal(reason=Reason.REJECTED, error_name="no_recipient", ours=True)
            return Reply(doubt or next(iter(refused.values()), nobody))
        return Reply(
            Processed(verdicts=(Verdict(True, sids[0], refused_recipients=tuple(refused)),), status=201)
        )

    async def _text(self, number: str, form: dict[str, str]) -> str | Refusal:
        reply = await self._ask("POST", "/Messages.json", urlencode({"To": number, **form}).encode())
        if isinstance(reply, Refusal):
            return reply
        answer = read_json(reply, _Answer) or _Answer()
        return token(answer.sid) if is_success(reply) and answer.sid else _failure(reply, answer)

    async def _try_key(self) -> Refusal | None:
        reply = await self._ask("GET", ".json")
        if isinstance(reply, Refusal):
            return reply
        answer = read_json(reply, _Answer) or _Answer()
        if not (is_success(reply) and answer.sid):
            return _failure(reply, answer)
        suspended = Refusal(reason=Reason.ACCOUNT_FAULT, error_name=token(str(answer.status)))
        return None if answer.status == "active" else suspended

    async def _ask(self, method: str, route: str, body: bytes = b"") -> HttpReply | Refusal:
        sid = self.settings.account_sid
        headers = {**FORM, "authorization": basic_auth(sid, self._key)}
        return await self._call(method, f"/2010-04-01/Accounts/{sid}{route}", headers, body)


def _failure(reply: HttpReply, answer: _Answer) -> Refusal:
    if answer.code == _QUEUE_IS_FULL:
        return failure(reply, str(answer.code), Reason.RATE_LIMITED)
    reason = Reason.ACCOUNT_FAULT if answer.code in _ACCOUNT_CODES else None
    refusal = failure(reply, None if answer.code is None else str(answer.code), reason)
    return msgspec.structs.replace(refusal, one_mailbox=refusal.reason is Reason.REJECTED)


def render_body(_: Settings, email: Email) -> str:
    """Waybill's link is the only one in it."""
    assert email.variables is not None
    link = email.variables["ack_url"]
    lines = [inert(email.subject)[:_MAX_SUBJECT], notice_text(email.variables, _MAX_TEXT)]
    return "\n".join([*lines, f"Acknowledge: {link}"] if link else lines)


def read_feedback(settings: Settings, callback: Callback) -> list[Report]:
    """Twilio signs the URL that it was given and the sorted fields, with the account's auth token."""
    if not (settings.feedback_url and settings.api_key):
        raise NoWebhookSecretError("api_key" if settings.feedback_url else "feedback_url")
    fields = sorted(parse_qsl(callback.body.decode(errors="replace"), keep_blank_values=True))
    signed = f"{settings.feedback_url}?{callback.query}" + "".join(name + value for name, value in fields)
    digest = hmac.digest(
        settings.api_key.get_secret_value().encode(), signed.encode(errors="replace"), "sha1"
    )
    verify_equal(callback.headers.get("x-twilio-signature", ""), b64encode(digest).decode())
    status, sid = (dict(fields).get(name, "") for name in ("MessageStatus", "MessageSid"))
    if status not in _FEEDBACK:
        return []
    delivery_id = parse_qs(callback.query).get("delivery_id", [""])[0]
    return [Report(delivery_id, f"{token(sid)}-{status}", time.time(), sid, _FEEDBACK[status], ())]
