"""Turning a submission into its record on `requests`: all that is fixed at acceptance is fixed here."""

import re
import ssl
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Struct, json, msgpack
from msgspec.structs import replace

from waybill.config.linking import linked, watched_by
from waybill.config.load import settings_revision
from waybill.config.queues import QueueSettings
from waybill.config.settings import Settings
from waybill.config.taxonomy import route_to, routing_of
from waybill.domain.content import MAX_REQUEST_BYTES, Content, File, Request
from waybill.domain.control import SigningKey, TemplateRevision
from waybill.domain.events import OVER_RATE_LIMIT, SPAM_CHECK_UNAVAILABLE, Cause, DeliveryRequested
from waybill.domain.form_fields import flatten, is_text, text_bytes
from waybill.domain.form_reading import read_form
from waybill.domain.hazards.detector import Verdict
from waybill.domain.ids import RANDOM_BYTES, new_id, new_reference
from waybill.domain.mailboxes import mailbox
from waybill.domain.routing import REVIEW, Answers, Route, Routing, route_given, verdicts
from waybill.domain.spelling import did_you_mean, fold
from waybill.domain.submission import Receipt, Submission, check_files
from waybill.errors import SubmissionError, TooLargeError, UnknownFormError, WaybillError
from waybill.ports import Write
from waybill.schemas import codec, topics

MAX_KEY_LENGTH = 256
MAX_AUDIT_VALUE_LENGTH = 100
MAX_DAYS_AHEAD = 30

_is_contact = re.compile(r"mail|phone|mobile|^tel|^(?:unit|flat|apartment)").search


class Checked(Struct, frozen=True, gc=False):
    """A submission that has passed every check, and is yet to be routed."""

    content: Content
    answers: Answers
    at: int
    send_at: int
    asked_for: float  # its send time as given, even once that has passed
    suspect: str
    keyed: bool
    identity: bytes  # what makes another a repeat of it: its key, or else its text
    by_hand: bool
    source: str
    verdict: Verdict | None = None  # on its hazards, if it has been judged already


class Pinned(NamedTuple):
    request: Request
    key: bytes  # the same for a repeat
    size: int  # a little over that of its record
    urgent: bool = False  # an emergency, to be sent now
    shard_key: bytes = b""  # the same for one visitor's forms, so that one worker sees them in order
    on_shard: int | None = None  # that of the case which it joins

    @property
    def value(self) -> bytes:
        return codec.encode(self.request)

    @property
    def receipt(self) -> Receipt:
        return Receipt(self.request.event.delivery_id, self.request.event.queue)

    @property
    def goes_first(self) -> bool:
        return self.urgent and not self.request.event.suspect

    @property
    def id(self) -> str:
        return self.request.event.delivery_id

    def shard(self, shards: int) -> int:
        return topics.shard_of(self.shard_key or self.key, shards) if self.on_shard is None else self.on_shard

    def write(self, shards: int) -> Write:
        """As a record of its own."""
        return Write(topics.REQUESTS, self.shard(shards), self.value, self.key)


class _Form(NamedTuple):
    routing: Routing
    audit_fields: dict[str, str]  # from the folded name to the one in the settings
    receipt: bool


class Pinner:
    """One revision of the settings and templates. It does no I/O."""

    def __init__(
        self,
        settings: Settings,
        templates: Mapping[str, TemplateRevision],
        random: Callable[[int], bytes] = ssl.RAND_bytes,  # `os.urandom` would give up the GIL for each form
    ) -> None:
        self.settings = settings
        self.templates = templates
        self.revision = settings_revision(settings)
        self._random = random
        self._forms = {
            name: _Form(
                routing_of(settings, name), {fold(field): field for field in form.audit_fields}, form.receipt
            )
            for name, form in settings.forms.items()
        }
        self._queues = {
            name: _pinned_by(name, queue, templates, self.revision.revision, settings.office.timezone)
            for name, queue in settings.queues.items()
        }

    def new_signing_key(self) -> SigningKey:
        return SigningKey(self._random(4).hex(), self._random(32))

    def check_form(self, form: str) -> None:
        if form not in self._forms:
            raise UnknownFormError(f"There is no form named {form[:64]!r}. {did_you_mean(form, self._forms)}")

    def pin(self, form: str, submission: Submission, now: int) -> Pinned:
        return self.pin_all(form, [self.check(form, submission, now)])[0]

    def check(
        self,
        form: str,
        submission: Submission,
        now: int,
        *,
        imported_as: str | None = None,
        by_hand: bool = False,
    ) -> Checked:
        """Raises `SubmissionError`. Its files must be in the store already.

        A file's row has no key but its fields, which count as one under the label `imported_as`. A form
        that was sent `by_hand` is not part of a batch that its producer may send again whole.
        """
        self.check_form(form)
        fields = flatten(submission.fields)
        text = text_bytes(fields)
        files = _stored(submission) if submission.files else ()
        content, answers, honeypot = read_form(fields, files, submission.not_received)
        send_at = send_time(submission.send_at, now) if submission.send_at else 0
        suspect = "honeypot" if honeypot else _spam_check(submission.suspect)
        if imported_as is not None:
            # Not the text as it came: a row is the same after its columns are moved, respelt or padded.
            keyed, identity = True, json.encode(("row", form, imported_as, honeypot, answers), order="sorted")
        elif submission.key is not None and (client_key := _client_key(submission.key)):
            keyed, identity = True, f"key\0{form}\0{client_key}".encode()
        else:
            # A spam check's token differs each time that the same form is sent, so controls are left out.
            shown = text if content.fields == tuple(fields) else text_bytes(content.fields)
            keyed, identity = False, shown
        asked_for = submission.send_at.timestamp() if submission.send_at else 0
        source = "" if imported_as is None else "import"
        return Checked(content, answers, now, send_at, asked_for, suspect, keyed, identity, by_hand, source)

    def judged(self, form: str, checked: Checked) -> Checked:
        """For a form that is pinned twice, as when its text decides what becomes of its files."""
        return replace(checked, verdict=verdicts(self._forms[form].routing, [checked.answers])[0])

    def pin_all(self, form: str, forms: Sequence[Checked]) -> list[Pinned]:
        """Looking for hazards in many forms at once is several times quicker than in each alone."""
        found = iter(verdicts(self._forms[form].routing, [c.answers for c in forms if c.verdict is None]))
        return [self._pin(form, checked, checked.verdict or next(found)) for checked in forms]

    def _pin(self, form: str, checked: Checked, verdict: Verdict) -> Pinned:
        routing, audit_fields, receipt = self._forms[form]
        content, answers, keyed, suspect = checked.content, checked.answers, checked.keyed, checked.suspect
        chosen = route_given(verdict, routing, answers, checked.send_at or checked.at)
        if suspect == SPAM_CHECK_UNAVAILABLE and chosen.urgent:
            suspect = ""
        if suspect and not self.settings.provider_for(chosen.queue).is_email:  # it must not page or text
            review = route_to(self.settings, REVIEW, chosen.rule)
            chosen = replace(chosen, queue=review.queue, recipients=review.recipients)
        key = digest(checked.identity) if keyed else _content_key(form, suspect, checked)
        visitor = b"" if keyed else _visitor(form, content, answers)
        event = self.event(
            chosen,
            checked.at,
            form=form,
            send_at=checked.send_at,
            suspect=suspect,
            quarantined=bool(suspect) and not chosen.urgent,
            audit_fields=_audited(audit_fields, answers) if audit_fields else {},
            reference=new_reference(key),
            source=checked.source,
            receipt=receipt,
        )
        request = Request(event, content, keyed, visitor if checked.by_hand else b"")
        # One shard counts a mailbox's receipts, however its address is spelt.
        shard_key = (
            mailbox(content.reply_to).encode() if receipt and visitor and content.reply_to else visitor
        )
        return Pinned(request, key, size_of(request), chosen.urgent and not checked.send_at, shard_key)

    def forward(
        self,
        original: DeliveryRequested,
        content: Content,
        queue: str,
        now: int,
        to: tuple[str, ...] = (),
        round: int = 0,
        shard: int | None = None,
    ) -> Pinned:
        """A new delivery of the same content, for `to` or else the queue's own recipients. `shard` is the
        original's, whose owner keeps the case.

        Forwarding it to that queue again within 24 hours, in the same `round`, is a repeat.
        """
        if queue not in self._queues:
            raise WaybillError(f"There is no queue named {queue!r}. {did_you_mean(queue, self._queues)}")
        if content.message:
            raise WaybillError(
                "An email from the send API names its own recipients, and cannot be forwarded."
            )
        chosen = route_to(self.settings, queue, "forwarded", to)
        event = linked(
            replace(original, suspect="", settings_revision=self.revision.revision),
            Cause.FORWARD,
            chosen,
            self.settings.queues[chosen.queue],
            delivery_id=new_id(now, self._random(RANDOM_BYTES)),
            at=now,
            template_revision=self._queues[chosen.queue].template_revision,
        )
        request = Request(event, content, keyed=True)
        identity = f"forward\0{original.delivery_id}\0{queue}" + (f"\0{round}" if round else "")
        return Pinned(request, digest(identity.encode()), size_of(request), chosen.urgent, on_shard=shard)

    def event(self, chosen: Route, now: int, **own: Any) -> DeliveryRequested:
        """With a new id, all that its route and queue decide, and the fields that are its `own`."""
        delivery_id = new_id(now, self._random(RANDOM_BYTES))
        return replace(
            self._queues[chosen.queue],
            delivery_id=delivery_id,
            delivery_key=delivery_id,
            at=now,
            recipients=chosen.recipients,
            rule=chosen.rule,
            hazard=chosen.hazard,
            possible_hazard=chosen.possible_hazard,
            **own,
        )


def _pinned_by(
    name: str, queue: QueueSettings, templates: Mapping[str, TemplateRevision], revision: str, timezone: str
) -> DeliveryRequested:
    """What every delivery to this queue has in common."""
    event = DeliveryRequested(
        delivery_id="",
        delivery_key="",
        at=0,
        form="",
        recipients=(),
        rule="",
        queue=name,
        owner=queue.owner,
        settings_revision=revision,
        template_revision=templates[queue.template].revision,
        timezone=timezone,
    )
    return watched_by(queue, event)


def send_time(when: datetime, now: int) -> int:
    """In milliseconds, rounded up; 0 for a time that has come."""
    if not isinstance(when, datetime) or when.utcoffset() is None:
        raise SubmissionError("send_at must be a datetime with a time zone.", "send_at")
    at = -(-round(when.timestamp() * 1_000_000) // 1_000)
    if at > now + MAX_DAYS_AHEAD * 86_400_000:
        raise SubmissionError(f"The send time can be {MAX_DAYS_AHEAD} days ahead at most.", "send_at")
    return at if at > now else 0


def size_of(request: Request) -> int:
    size = len(msgpack.encode(request))  # longer than the Avro, since it names each field, and far quicker
    if size > MAX_REQUEST_BYTES:
        raise TooLargeError(f"The form comes to more than {MAX_REQUEST_BYTES // 1024} KiB.")
    return size


def digest(identity: bytes) -> bytes:
    return sha256(identity).digest()[:16]


def _content_key(form: str, suspect: str, checked: Checked) -> bytes:
    is_spam = suspect not in ("", OVER_RATE_LIMIT)  # the second tap may be the one that passes the limit
    content = checked.content
    hashes = ",".join([file.sha256 for file in content.files])
    about = f"content\0{form}\0{is_spam}\0{checked.asked_for}\0{hashes}\0{content.subject}\0"
    return digest(about.encode() + checked.identity)


def _visitor(form: str, content: Content, answers: Answers) -> bytes:
    who = content.reply_to or content.reply_name
    who = who or next((values[0] for name, values in answers.items() if _is_contact(name)), "")
    return digest(f"visitor\0{form}\0{who.lower()}".encode()) if who else b""


def _client_key(key: object) -> str:
    text = str(key).strip()
    if len(text) > MAX_KEY_LENGTH or not is_text(text):
        raise SubmissionError(f"The idempotency key must be text of {MAX_KEY_LENGTH} characters at most.")
    return text


def _spam_check(name: object) -> str:
    """A record is encoded with its batch, so a value that cannot be must be refused before that."""
    if not name:
        return ""
    if not isinstance(name, str) or len(name) > MAX_AUDIT_VALUE_LENGTH or not is_text(name):
        raise SubmissionError(
            f"suspect must be the name of a spam check, in {MAX_AUDIT_VALUE_LENGTH} characters at most.",
            "suspect",
        )
    return str.__str__(name)


def _stored(submission: Submission) -> tuple[File, ...]:
    files = tuple(file for file in submission.files if isinstance(file, File))
    if len(files) != len(submission.files):
        raise TypeError("a submission's files must be stored before it is pinned")
    check_files(len(files), sum(file.size for file in files))
    return files


def _audited(names: Mapping[str, str], answers: Answers) -> dict[str, str]:
    return {
        name: ", ".join(answers[folded])[:MAX_AUDIT_VALUE_LENGTH]
        for folded, name in names.items()
        if folded in answers
    }
