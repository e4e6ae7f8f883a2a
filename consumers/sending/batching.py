"""Renders deliveries and freezes them as one request, whose bytes and key then never change."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import lz4.frame
from msgspec import Struct
from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.ready_work import Source
from waybill.consumers.shard.clock import ShardTime
from waybill.domain import attempts
from waybill.domain.attaching import Terms
from waybill.domain.content import Content, Email
from waybill.domain.events import Feedback, Reason
from waybill.domain.outcomes import park
from waybill.domain.suppression import OUTSIDE_ADDRESS, addresses_of, without_suppressed
from waybill.domain.work import MAX_BATCH_BYTES, Decision, Delivery, DeliveryBatch, FrozenRequest
from waybill.rendering import Draft, Renderer, RenderError
from waybill.schemas import topics

_MAX_BODY_BYTES = topics.MAX_RECORD_BYTES - 2 * MAX_BATCH_BYTES

_renderer = lru_cache(maxsize=256)(Renderer)


class Prepared(NamedTuple):
    """A request to make, if any of the deliveries could go in one, and what became of the others."""

    attempt: Decision | None
    others: list[Decision]
    body: bytes = b""  # the request's, uncompressed


class _Drafted(Struct):
    renderer: Renderer
    content: Content  # less any recipients that are suppressed
    draft: Draft


class Batcher:
    def __init__(self, worker: str, shard: int, config: LiveConfig, time: ShardTime) -> None:
        self._worker = worker
        self._shard = shard
        self._config = config
        self._time = time

    def prepare(self, source: Source, batch: DeliveryBatch, at: int, *, probe: bool) -> Prepared:
        """A batch in doubt goes again as the request that it was."""
        members = batch.members
        others: list[Decision] = []
        if batch.frozen:
            frozen: FrozenRequest | None = replace(batch.frozen, worker=self._worker, attempted_at=at)
            body = lz4.frame.decompress(batch.frozen.body)
        else:
            members, emails, others = self._render(source, members)
            frozen, body, count = self._freeze(source, members, emails, at)
            if frozen is None:
                others.append(park(members[:1], Reason.TEMPLATE_ERROR, self._time.now(), "too_large"))
            others.append(Decision([], DeliveryBatch(members[count:])))
            members = members[:count]
        if frozen is None or not members:
            return Prepared(None, others)
        moves = self._fail_over(members, source)
        attempt = attempts.attempt(moves.kept.members, replace(frozen, probe=probe))
        return Prepared(Decision([*moves.events, *attempt.events], attempt.kept), others, body)

    def _render(
        self, source: Source, members: Sequence[Delivery]
    ) -> tuple[tuple[Delivery, ...], list[Email], list[Decision]]:
        """Gives those that it rendered, their emails, and what became of the rest."""
        control_state, rendered, emails, others = self._config.control_state, [], [], []
        terms = Terms(
            max_email_bytes=source.traits.max_email_bytes,
            public_url=source.setup.settings.public_url,
            keys=control_state.signing_keys,
            shard=self._shard,
            now=self._time.now(),
            is_email=source.traits.is_email,
            redirect_to=source.setup.settings.redirect_all_to,
        )
        now = self._time.now()
        # Drafting them all and then finishing them all takes a fifth less time than doing each in turn.
        for member, drafted in [(member, self._draft(source, member)) for member in members]:
            if isinstance(drafted, Reason):
                others.append(park([member], drafted, now))
            elif (email := _finish(member, drafted, terms)) is None:
                others.append(park([member], Reason.TEMPLATE_ERROR, now))
            else:
                if drafted.content is not member.content:
                    others.append(_left_out(member, drafted.content, now))
                rendered.append(member)
                emails.append(email)
        return tuple(rendered), emails, others

    def _draft(self, source: Source, member: Delivery) -> _Drafted | Reason:
        control_state = self._config.control_state
        content: Content | None = member.content
        if control_state.suppressions and member.goes_outside:
            content = without_suppressed(member.content, control_state, source.setup.staff)
        if content is None:
            return Reason.SUPPRESSED
        template = control_state.templates.get(member.pinned.template_revision)
        if template is None:
            return Reason.UNKNOWN_TEMPLATE
        try:
            renderer = _renderer(template)
            return _Drafted(renderer, content, renderer.draft(member.pinned, content))
        except RenderError:
            return Reason.TEMPLATE_ERROR

    def _freeze(
        self, source: Source, members: Sequence[Delivery], emails: list[Email], at: int
    ) -> tuple[FrozenRequest | None, bytes, int]:
        """As many from the front as fit in a record, their body and their number. Even one may not fit."""
        count = len(emails)
        while count:
            body = source.setup.providers[source.provider].freeze(emails[:count])
            if len(compressed := lz4.frame.compress(body)) <= _MAX_BODY_BYTES:
                frozen = FrozenRequest(
                    provider=source.provider,
                    endpoint=source.traits.endpoint,
                    request_key=attempts.request_key(members[:count]),
                    body=compressed,
                    worker=self._worker,
                    attempted_at=at,
                    frozen_at=self._time.steady(),
                    keyed=bool(source.traits.key_memory_ms),
                    files=emails[0].files,
                    lists_files=True,
                )
                return frozen, body, count
            count //= 2
        return None, b"", 1

    def _fail_over(self, members: tuple[Delivery, ...], source: Source) -> Decision:
        if not source.moved_from:
            return Decision([], DeliveryBatch(members))
        return attempts.fail_over(
            members, source.moved_from, source.provider, source.moved_for, self._time.now()
        )


def _finish(member: Delivery, drafted: _Drafted, terms: Terms) -> Email | None:
    if member.link_files:
        terms = replace(terms, max_email_bytes=0)
    try:
        return drafted.renderer.finish(drafted.draft, member.pinned, drafted.content, terms, member.reissued)
    except RenderError:
        return None


def _left_out(member: Delivery, content: Content, now: int) -> Decision:
    """Records that an email goes to only some of its recipients."""
    remark = Feedback(
        delivery_id=member.pinned.delivery_id,
        ref="suppressed",
        at=now,
        provider="waybill",
        provider_message_id="",
        feedback="suppressed",
        recipients=(OUTSIDE_ADDRESS,) * (len(addresses_of(member.content)) - len(addresses_of(content))),
    )
    return Decision([remark], DeliveryBatch(()))
