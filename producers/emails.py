"""Accepting a sender's emails, for the send API and the library alike."""

import ssl
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from waybill.config.settings import Settings
from waybill.config.taxonomy import route_to
from waybill.domain.attaching import full_type
from waybill.domain.content import File, Request
from waybill.domain.headers import parse_mailbox
from waybill.domain.ids import RANDOM_BYTES, new_id, new_reference
from waybill.domain.messages import Outgoing, read_outgoing
from waybill.domain.routing import Route
from waybill.domain.send_contract import EmailError, check_key, read_members, split_members
from waybill.domain.spelling import did_you_mean
from waybill.domain.submission import Attachment, Receipt, Submission, Upload
from waybill.ports import Clock, Sighting
from waybill.producers.attachments import FileSink, with_stored_files
from waybill.producers.key_claims import KeyClaims
from waybill.producers.pinning import Pinned, digest, size_of
from waybill.producers.request_writer import RequestWriter


class Posted(NamedTuple):
    """One request of the contract."""

    sender: str
    body: bytes
    batch: bool = False
    mode: str = "strict"
    key: str | None = None


class Taken(NamedTuple):
    receipts: list[Receipt]
    errors: list[dict[str, object]] | None  # of a permissive batch
    replayed: bool


class _Sender(NamedTuple):
    route: Route
    domains: frozenset[str]
    max_email_bytes: int


class Emails:
    """Under one revision of the settings."""

    def __init__(self, writer: RequestWriter, claims: KeyClaims, store: FileSink, clock: Clock) -> None:
        self._writer = writer
        self._claims = claims
        self._store = store
        self._clock = clock
        settings = writer.pinner.settings
        self._senders = {name: _sender(settings, name) for name in settings.senders}

    async def accept(self, posted: Posted) -> Taken:
        """Returns once all are durable. After `EmailError` nothing is stored.

        A repeat writes the same requests again, with the same ids, and a worker drops them. So it also
        finishes a first try that was cut short.
        """
        now = self._clock.now()
        key, own = _claim_of(posted, now)
        _refuse_conflict(self._claims.first(key, now) or own, own)
        outgoing, errors = self._read(posted, now)
        await self._writer.open()
        first = await self._claims.claim(key, own) if key else own
        _refuse_conflict(first, own)
        if replayed := first != own:
            await self._writer.refresh()
        # By their places in the batch, since a repeat may pass an email that the first try left out.
        left_out = {error["index"] for error in errors or ()}
        places = [n for n in range(len(outgoing) + len(left_out)) if n not in left_out]
        ids = {n: new_id(first.at, digest(f"{first.delivery_id}\0{n}".encode())) for n in places}
        batch = [
            await self._pinned(posted.sender, email, ids[n], first.at, key and b"%b\0%d" % (key, n))
            for n, email in zip(places, outgoing, strict=True)
            if ids[n] not in self._writer.control_state.revoked_links  # a repeat must not undo an erasure
        ]
        await self._writer.append_with_others(batch)
        queue = self._senders[posted.sender].route.queue
        return Taken([Receipt(each, queue) for each in ids.values()], errors, replayed)

    def _read(self, posted: Posted, now: int) -> tuple[list[Outgoing], list[dict[str, object]] | None]:
        if (sender := self._senders.get(posted.sender)) is None:
            hint = did_you_mean(posted.sender, self._senders)
            raise EmailError(f"There is no sender named {posted.sender[:64]!r}. {hint}", 404, "not_found")
        members = split_members(posted.body, batch=posted.batch)
        return read_members(
            members, posted.mode, lambda raw: read_outgoing(raw, now, sender.domains, sender.max_email_bytes)
        )

    async def _pinned(self, sender: str, email: Outgoing, delivery_id: str, at: int, key: bytes) -> Pinned:
        content = email.content
        if email.uploads:
            stored = await with_stored_files(Submission((), email.uploads), self._store)
            content = replace(content, files=tuple(map(_as_typed, stored.files, email.uploads)))
        own_key = digest(key or delivery_id.encode())
        event = replace(
            self._writer.pinner.event(self._senders[sender].route, at, form=sender, source="api"),
            delivery_id=delivery_id,
            delivery_key=delivery_id,
            reference=new_reference(own_key),
            send_at=email.send_at if email.send_at > at else 0,
            acknowledge_within_ms=0,  # its queue may take forms too
            escalate_to="",
            copy_to=(),
        )
        request = Request(event, content, keyed=bool(key))
        return Pinned(request, own_key, size_of(request))


def _as_typed(file: Attachment, upload: Upload) -> File:
    """The store keeps only the bare type."""
    assert isinstance(file, File)
    return replace(file, content_type=full_type(f"{file.content_type};{upload.content_type}"))


def _sender(settings: Settings, name: str) -> _Sender:
    sender = settings.senders[name]
    route = replace(route_to(settings, sender.queue, f"sender:{name}"), recipients=())
    provider = settings.provider_for(route.queue)
    own_domain = parse_mailbox(provider.sender)[1].partition("@")[2].lower()
    return _Sender(route, frozenset(sender.domains or [own_domain]), provider.max_email_size)


def _claim_of(posted: Posted, now: int) -> tuple[bytes, Sighting]:
    """The key, which is empty if there is none, and this request's claim to it."""
    seed = new_id(now, ssl.RAND_bytes(RANDOM_BYTES))
    if posted.key is None:
        return b"", Sighting(seed, b"", now)
    check_key(posted.key)
    request = sha256(f"{posted.batch}\0{posted.mode}\0".encode(errors="replace"))
    request.update(posted.body)
    key = digest(f"sender\0{posted.sender}\0{posted.key}".encode(errors="surrogatepass"))
    return key, Sighting(seed, request.digest()[:16], now)


def _refuse_conflict(first: Sighting, own: Sighting) -> None:
    if first.digest != own.digest:
        raise EmailError(
            "This idempotency key was used for a different request.", 409, "idempotency_conflict"
        )
