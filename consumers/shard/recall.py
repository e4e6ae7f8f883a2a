"""Fetches a form that the shard has finished with, beside its steps, so that a slow store delays no mail."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Protocol

import structlog

from waybill.consumers.shard.requests import find_request, offset_near
from waybill.domain.content import Content, Request
from waybill.domain.events import DeliveryRequested
from waybill.domain.ids import time_of
from waybill.domain.lifecycle import vouched_for
from waybill.domain.work import Delivery
from waybill.errors import WaybillError
from waybill.ports import Log, Place
from waybill.schemas import codec, topics


class _Form(Protocol):
    @property
    def event(self) -> DeliveryRequested: ...

    @property
    def content(self) -> Content: ...


StoredForm = Callable[[str], Awaitable[_Form | None]]
"""Reads the content store, given an id."""

_AT_ONCE = 32
_FAULT_SHOWN_S = 60
_ANSWER_KEPT_S = 30
"""Longer than a timer waits to ask again, or a crowd of them would each push out another's answer."""

logger = structlog.get_logger()


async def nothing_stored(delivery_id: str) -> None:
    """For a worker that has no content store."""


class NotYetError(Exception):
    """Ask again in a moment."""


class Recall:
    def __init__(self, log: Log, store: StoredForm, shard: int) -> None:
        self._fault, self._failed_at = "", 0.0
        self._log = log
        self._store = store
        self._place = Place(topics.REQUESTS, shard)
        self._fetches: dict[str, asyncio.Task[Delivery | None]] = {}

    @property
    def fault(self) -> str:
        """It lapses once nothing is asking, as when the case has been acknowledged meanwhile."""
        is_recent = self._fault and asyncio.get_running_loop().time() - self._failed_at < _FAULT_SHOWN_S
        return self._fault if is_recent else ""

    def take(self, case_id: str, forwards: Sequence[str], stored_to: int) -> Delivery | None:
        """Nothing if it was erased, or it and its forwards have expired. The store has `requests` up to the
        offset `stored_to`."""
        fetch = self._fetches.get(case_id)
        if fetch is None or not fetch.done():
            self._begin(case_id, forwards, stored_to)
            raise NotYetError
        try:
            form, self._fault = self._fetches.pop(case_id).result(), ""
        except Exception as error:  # nothing that is wrong with the store may stop delivery
            cause = error if isinstance(error, WaybillError) else type(error).__name__
            self._report(f"A form cannot be read, to escalate it or send it on. {cause}")
            raise NotYetError from None
        return form

    def close(self) -> None:
        for fetch in self._fetches.values():
            fetch.cancel()

    def _begin(self, case_id: str, forwards: Sequence[str], stored_to: int) -> None:
        if case_id not in self._fetches and len(self._fetches) < _AT_ONCE:
            self._fetches[case_id] = fetch = asyncio.create_task(
                self._first_kept([case_id, *forwards], stored_to)
            )
            fetch.add_done_callback(partial(self._answered, case_id))

    def _answered(self, case_id: str, fetch: asyncio.Task[Delivery | None]) -> None:
        if not fetch.cancelled():
            fetch.exception()  # `take` reports it
            fetch.get_loop().call_later(_ANSWER_KEPT_S, self._drop_unclaimed, case_id, fetch)

    def _drop_unclaimed(self, case_id: str, fetch: asyncio.Task[Delivery | None]) -> None:
        if self._fetches.get(case_id) is fetch:
            del self._fetches[case_id]

    async def _first_kept(self, ids: Sequence[str], stored_to: int) -> Delivery | None:
        for delivery_id in ids:
            if form := await self._fetch(delivery_id, stored_to):
                return form
        return None

    async def _fetch(self, delivery_id: str, stored_to: int) -> Delivery | None:
        """In this order, since a form leaves `requests` only once the store has it. What the store has
        had, it has the last word on: an erased form stays a while on `requests`."""
        near = await offset_near(self._log, self._place, time_of(delivery_id))
        async with aclosing(self._log.reader()) as reader:
            find = partial(find_request, self._log, reader, self._place, delivery_id)
            # An id's time is only a hint, since clocks differ.
            found = (await find(near) if near > stored_to else None) or await find(stored_to)
        request = found or await self._store(delivery_id)
        if request is None or (found and found.lost):
            return None
        # One that was quarantined has been released, or nothing would be owed for it.
        pinned = vouched_for(request.event) if request.event.quarantined else request.event
        return Delivery(pinned, request.content, len(codec.encode(Request(pinned, request.content))))

    def _report(self, fault: str) -> None:
        if fault != self.fault:
            logger.error("recall_failed", shard=self._place.shard, cause=fault)
        self._fault, self._failed_at = fault, asyncio.get_running_loop().time()
