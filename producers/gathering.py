"""Doing for many callers at once what would cost each of them as much alone."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_WAIT_S = 0.02


class Gatherer(Generic[T, R]):
    """Takes together all that come while the last lot is being handled. A lone caller never waits."""

    def __init__(self, handle: Callable[[list[T]], Awaitable[Sequence[R | Exception]]]) -> None:
        """`handle` gives each item's result or error. What it raises is every item's error."""
        self._handle = handle
        self._items: list[T] = []
        self._answers: list[asyncio.Future[R]] = []
        self._turns: set[asyncio.Task[None]] = set()

    def add(self, item: T) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        if not self._items:
            turn = loop.create_task(self._take_turn(after=set(self._turns)))
            self._turns.add(turn)
            turn.add_done_callback(self._turns.discard)
        self._items.append(item)
        self._answers.append(answer := loop.create_future())
        return answer

    async def _take_turn(self, after: set[asyncio.Task[None]]) -> None:
        if after:  # not for long, or in an outage each lot would wait out the deadline of the one before
            await asyncio.wait(after, timeout=_MOST_WAIT_S)
        items, answers, self._items, self._answers = self._items, self._answers, [], []
        try:
            results = await self._handle(items)
        except Exception as error:
            results = [error] * len(items)
        for answer, result in zip(answers, results, strict=True):
            if answer.done():  # its caller has gone
                continue
            if isinstance(result, Exception):
                answer.set_exception(result)
            else:
                answer.set_result(result)
