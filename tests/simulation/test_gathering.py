"""When a lot closes, on virtual time."""

import asyncio

import pytest

from tests.simulation.loop import simulated
from waybill.producers.gathering import Gatherer

FLUSH_S = 0.005


def gathering():
    lots = []

    async def handle(items):
        lots.append(items)
        await asyncio.sleep(FLUSH_S)
        return items

    return Gatherer(handle), lots


async def delay_of(gatherer):
    began = asyncio.get_running_loop().time()
    assert await gatherer.add("form") == "form"
    return asyncio.get_running_loop().time() - began - FLUSH_S


@simulated
async def test_callers_who_keep_coming_back_come_to_share_one_lot():
    gatherer, lots = gathering()

    async def call(number):
        for _ in range(10):
            await asyncio.sleep(number / 10_000)
            assert await gatherer.add(number) == number

    await asyncio.gather(*map(call, range(30)))
    assert [len(lot) for lot in lots[2:-1]] == [30] * 8


@pytest.mark.parametrize(
    ("before", "pause_s", "most_s"), [(0, 0, 0.001), (3, 0, 0.001), (50, 0.02, 0.001), (50, 0, 0.009)]
)
@simulated
async def test_a_caller_waits_only_just_after_a_crowd_and_not_for_long(before, pause_s, most_s):
    gatherer, _ = gathering()
    await asyncio.gather(*map(gatherer.add, range(before)))
    await asyncio.sleep(pause_s)
    assert await delay_of(gatherer) < most_s
    assert await delay_of(gatherer) < 0.001
