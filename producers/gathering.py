"""Doing for many callers at once what would cost each of them as much alone."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_WAIT_S = 0.02
_CROWD = 8
_CROWD_WAIT_S = 0.008


class Gatherer(Generic[T, R]):
    """Takes together all that come while the last lot is being handled. A lone caller never waits.

    Just after a crowd has been answered, the next lot waits a moment for as many more to come. Otherwise
    the callers would take turns in two halves, and each half would pay for a flush.
    """

    def __init__(self, handle: Callable[[list[T]], Awaitable[Sequence[R | Exception]]]) -> None:
        """`handle` gives each item's result or error. What it raises is every item's error."""
        self._handle = handle
        self._items: list[T] = []
        self._answers: list[asyncio.Future[R]] = []
        self._turns: set[asyncio.Task[None]] = set()
        self._expected = 0
        self._expected_by = 0.0
        self._all_here = asyncio.Event()

    def add(self, item: T) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        if not self._items:
            turn = loop.create_task(self._take_turn(after=set(self._turns)))
            self._turns.add(turn)
            turn.add_done_callback(self._turns.discard)
        self._items.append(item)
        self._answers.append(answer := loop.create_future())
        if len(self._items) >= self._expected:
            self._all_here.set()
        return answer

    async def _take_turn(self, after: set[asyncio.Task[None]]) -> None:
        if after:  # not for long, or in an outage each lot would wait out the deadline of the one before
            await asyncio.wait(after, timeout=_MOST_WAIT_S)
        await self._wait_for_crowd()
        items, answers, self._items, self._answers = self._items, self._answers, [], []
        try:
            results = await self._handle(items)
        except Exception as error:
            results = [error] * len(items)
        if len(items) + len(self._items) >= _CROWD:
            self._expect(len(items))
        for answer, result in zip(answers, results, strict=True):
            if answer.done():  # its caller has gone
                continue
            if isinstance(result, Exception):
                answer.set_exception(result)
            else:
                answer.set_result(result)

    def _expect(self, more: int) -> None:
        self._expected = len(self._items) + more
        self._expected_by = asyncio.get_running_loop().time() + _CROWD_WAIT_S
        self._all_here.clear()

    async def _wait_for_crowd(self) -> None:
        if asyncio.get_running_loop().time() < self._expected_by:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._expected_by):
                    await self._all_here.wait()
