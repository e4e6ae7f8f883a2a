"""Visitors who try again, at either intake, until their form is acknowledged."""

import asyncio
import random
import time
from contextlib import contextmanager, suppress
from itertools import count

import aiohttp

from tests.support.waiting import wait_until

_CATEGORIES = ["repair"] * 50 + ["leasing"] * 30 + ["parking"] * 12 + ["emergency"] * 5 + ["billing"] * 3
_CONNECTIONS = 48


class Load:
    def __init__(self, intakes, per_second, seed):
        self.acknowledged = {}
        """From each form's number to its reference."""
        self.enough = False
        self._intakes, self._per_second = intakes, per_second
        self._chance = random.Random(seed)
        self._numbers = count()
        self._next_at = 0
        self._held, self._posting = False, 0

    @contextmanager
    def held(self):
        """No form is on its way meanwhile."""
        self._held = True
        try:
            wait_until(lambda: not self._posting, 180)
            yield
        finally:
            self._held = False

    def run(self):
        async def post_all():
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
                await asyncio.gather(*(self._visit(session) for _ in range(_CONNECTIONS)))

        asyncio.run(post_all())

    async def _visit(self, session):
        while not self.enough:
            self._next_at = max(self._next_at + 1 / self._per_second, time.monotonic() - 5)
            await asyncio.sleep(self._next_at - time.monotonic())
            self._posting += 1
            if not self._held:
                await self._submit(session, next(self._numbers))
            self._posting -= 1

    async def _submit(self, session, number):
        form = {"category": self._chance.choice(_CATEGORIES), "message": f"chaos-{number}-form"}
        self.acknowledged[number] = await self._post(session, form, {"Idempotency-Key": str(number)})

    async def _post(self, session, form, headers):
        for _ in range(2_000):
            url = f"{self._chance.choice(self._intakes)}/forms/contact"
            with suppress(aiohttp.ClientError, TimeoutError):
                async with session.post(url, data=form, headers=headers) as reply:
                    if reply.status == 202:
                        return (await reply.json())["id"]
                    assert reply.status == 503, await reply.text()
            await asyncio.sleep(0.1)
        raise AssertionError("no intake came back")
