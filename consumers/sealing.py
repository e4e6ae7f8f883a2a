"""Making one envelope out of what is at the head of a queue."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import lz4.frame
from msgspec.structs import replace

from waybill.consumers.draft import Draft
from waybill.consumers.flights import Flights
from waybill.consumers.lanes import Lane, Lanes
from waybill.consumers.station import Setup, Station
from waybill.domain import envelopes
from waybill.domain.attaching import FileTerms
from waybill.domain.content import Email
from waybill.domain.control import URGENT, QueueDefinition
from waybill.domain.events import Reason
from waybill.domain.outcomes import halved, lapse, park
from waybill.domain.work import MAX_PARCEL_BYTES, Delivery, Parcel, Seal
from waybill.rendering import Renderer, RenderError
from waybill.schemas import topics

_MAX_BODY_BYTES = topics.MAX_RECORD_BYTES - 2 * MAX_PARCEL_BYTES

_renderer = lru_cache(maxsize=256)(Renderer)


class Source(NamedTuple):
    """One queue's ready work for one provider: its envelopes in doubt, its loose deliveries, or its suspects."""

    queue: QueueDefinition
    provider: str
    lanes: tuple[Lane, ...]
    setup: Setup  # as it was when the step began: a reload can come at any `await`
    in_doubt: bool = False
    suspect: bool = False
    moved_from: str = ""  # the held provider that it is failing over from
    moved_for: str = ""

    @property
    def urgent(self) -> bool:
        return self.queue.priority == URGENT

    @property
    def name(self) -> str:
        """For `Blocked`: what keeps a queue's suspects waiting may not apply to the rest."""
        return topics.suspect(self.queue.name) if self.suspect else self.queue.name


class Sealer:
    def __init__(self, station: Station, draft: Draft, lanes: Lanes, flights: Flights) -> None:
        self._station = station
        self._draft = draft
        self._lanes = lanes
        self._flights = flights

    async def sources(self, queue: QueueDefinition) -> list[Source]:
        """What is in doubt goes first, since its key is ageing. Then retries, new work, and suspects."""
        found, setup = [], self._station.setup
        doubt = self._lanes.by_topic[topics.doubt(queue.name)]
        if seal := await self._next_in_doubt(doubt, queue, setup):
            found.append(Source(queue, seal.provider, (doubt,), setup, in_doubt=True))
        due, new = (
            self._lanes.by_topic[topics.due(queue.name)],
            self._lanes.by_topic[topics.queue(queue.name)],
        )
        if await due.head() or await new.head():
            found.append(Source(queue, setup.provider_of(queue), (due, new), setup))
        suspect = self._lanes.by_topic[topics.suspect(queue.name)]
        if await suspect.head():
            ranked = replace(queue, priority=max(queue.priority, URGENT + 1))
            found.append(Source(ranked, setup.provider_of(queue), (suspect,), setup, suspect=True))
        return found

    async def has_more(self, source: Source) -> bool:
        if source.in_doubt:
            seal = await self._next_in_doubt(source.lanes[0], source.queue, source.setup)
            return seal is not None and seal.provider == source.provider
        return any([await lane.head() for lane in source.lanes])

    async def seal(self, source: Source, most: int, at: int, *, probe: bool = False) -> int:
        """Gives the number of emails, which is 0 if all that it took had to go elsewhere."""
        if not await self.has_more(source):
            return 0
        if source.in_doubt:
            envelope = self._lanes.take(source.lanes[0])
            if not envelope.members:  # an erasure has just withdrawn it
                return 0
            assert envelope.seal
            members = list(envelope.members)
            seal: Seal | None = replace(envelope.seal, worker=self._station.worker, attempted_at=at)
        else:
            members, emails = self._render(source, self._screen(await self._gather(source, most)))
            seal = self._freeze(source, members, emails, at) if members else None
        if seal is None:
            return 0
        seal = replace(seal, probe=probe)
        if source.moved_from:
            members = self._fail_over(members, source)
        attempted, events = envelopes.attempt(members, seal)
        self._draft.events += events
        self._flights.add(attempted, seal, source.setup.providers[source.provider])
        return len(attempted)

    async def _next_in_doubt(self, lane: Lane, queue: QueueDefinition, setup: Setup) -> Seal | None:
        """On the way, parks or reissues each envelope that can no longer go safely."""
        time = self._draft.time
        while head := await lane.head():
            if head.seal is None or head.members[0].next_attempt_at > time.now():
                self._lanes.place(self._lanes.take(lane))
            elif any(map(self._may_have_gone, head.members)):
                self._park(self._lanes.take(lane).members, Reason.OUTCOME_UNKNOWN, "restored")
            elif not envelopes.may_resend(head.seal, setup.traits(head.seal.provider), queue, time.steady()):
                self._lanes.record(lapse(self._lanes.take(lane).members, head.seal, queue, time.now()))
                time.wake_in(-1)
            else:
                return head.seal
        return None

    async def _gather(self, source: Source, most: int) -> list[Delivery]:
        members: list[Delivery] = []
        for lane in source.lanes:
            while head := await lane.head():
                count = envelopes.room_for(head.members, members, most)
                if not count:
                    return members
                members += self._lanes.take(lane, count).members
        return members

    def _screen(self, members: list[Delivery]) -> list[Delivery]:
        now, fit = self._draft.time.now(), []
        for member in members:
            if member.next_attempt_at > now:  # it came due by a clock that was ahead of this one
                self._lanes.place(Parcel((member,)))
            elif self._may_have_gone(member):
                self._park([member], Reason.OUTCOME_UNKNOWN, "restored")
            else:
                fit.append(member)
        return fit

    def _may_have_gone(self, member: Delivery) -> bool:
        restored_at, pinned = self._station.board.restored_at, member.pinned
        return bool(restored_at) and max(pinned.at, pinned.send_at, member.released_at) < restored_at

    def _render(self, source: Source, members: list[Delivery]) -> tuple[list[Delivery], list[Email]]:
        board, rendered, emails = self._station.board, [], []
        terms = FileTerms(
            max_email_bytes=source.setup.providers[source.provider].traits.max_email_bytes,
            public_url=source.setup.settings.public_url,
            keys=board.signing_keys,
        )
        for member in members:
            template = board.templates.get(member.pinned.template_revision)
            if template is None:
                self._park([member], Reason.UNKNOWN_TEMPLATE)
                continue
            try:
                own = replace(terms, max_email_bytes=0) if member.link_files else terms
                render = _renderer(template).render
                emails.append(render(member.pinned, member.content, own, possible_repeat=member.reissued))
                rendered.append(member)
            except RenderError:
                self._park([member], Reason.TEMPLATE_ERROR)
        if redirect := self._station.setup.settings.redirect_all_to:
            emails = [replace(email, to=(redirect,)) for email in emails]
        return rendered, emails

    def _freeze(self, source: Source, members: list[Delivery], emails: list[Email], at: int) -> Seal | None:
        provider = source.setup.providers[source.provider]
        body = lz4.frame.compress(provider.freeze(emails))
        if len(body) <= _MAX_BODY_BYTES:
            return Seal(
                provider=source.provider,
                endpoint=provider.traits.endpoint,
                request_key=envelopes.request_key(members),
                body=body,
                worker=self._station.worker,
                attempted_at=at,
                sealed_at=self._draft.time.steady(),
                keyed=bool(provider.traits.key_memory_ms),
                files=emails[0].files,
                lists_files=True,
            )
        if len(members) == 1:
            self._park(members, Reason.TEMPLATE_ERROR, "too_large")
        else:
            self._lanes.place(Parcel(tuple(halved(members))))
        return None

    def _fail_over(self, members: list[Delivery], source: Source) -> list[Delivery]:
        now = self._draft.time.now()
        moves = [
            envelopes.fail_over(m, source.moved_from, source.provider, source.moved_for, now) for m in members
        ]
        self._draft.events += [event for _, event in moves]
        return [member for member, _ in moves]

    def _park(self, members: Sequence[Delivery], reason: Reason, error_name: str = "") -> None:
        self._lanes.record(park(members, reason, self._draft.time.now(), error_name))
