"""The quick set of seeds, a crash at every step, and proof that the judge can fail."""

import asyncio
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.simulation.history import BrokenGuaranteeError
from tests.simulation.judge import judge
from tests.simulation.loop import run
from tests.simulation.story import play
from tests.simulation.world import HOUR, World
from waybill.consumers import shard_loop
from waybill.consumers.sending import batching, in_flight
from waybill.domain import lifecycle
from waybill.domain.events import Deferred
from waybill.domain.work import FrozenRequest
from waybill.sandbox import Fault


@pytest.mark.parametrize("seed", [*range(30), 161, 851, 1332, 1458, 1475, 1968])
def test_the_guarantees_hold(seed):
    play(seed)


def test_a_seed_decides_everything():
    command = [sys.executable, "-m", "tests.simulation", "--only", "5"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env={"PYTHONHASHSEED": "1"})
    assert output.split()[-1].decode() == play(5).fingerprint != play(0).fingerprint


async def interrupt(provider, step, how):
    """Gives whether the worker got as far as that step."""
    world = World(shards=1, kinds=[provider], retry={"base_delay": "100ms"})
    world.main.account.script(Fault(status=429), Fault("drop", accept=True))
    ids = await world.submit(3)
    await world.command("discard", ids[:1])
    node = world.start_worker()
    action = node.kill if how == "killed" else lambda: node.freeze(26 * HOUR if how == "long frozen" else 9)
    node.at_step(step, action, lambda name: (how, name) != ("long frozen", "before send"))
    tracks = world.history.tracks
    await world.until(
        lambda: not node.process.trap or (tracks and not any(t.is_open for t in tracks.values()))
    )
    reached, node.process.trap = not node.process.trap, None
    world.start_worker()
    await world.finished(ids)
    if node.process.frozen:
        await world.loop.doze(26 * HOUR if how == "long frozen" else 9, wakings=1)
        await asyncio.sleep(4)
    await judge(world)
    return reached


@pytest.mark.parametrize(
    ("provider", "how"),
    [("iresendly", "killed"), ("smtp", "killed"), ("iresendly", "long frozen")],
)
def test_a_worker_can_stop_before_or_after_any_call_to_a_port(provider, how):
    steps = next(step for step in count() if not run(interrupt(provider, step, how)))
    assert steps > 60


def new_key_on_retry(monkeypatch):
    def refrozen(value, **changes):
        if isinstance(value, FrozenRequest) and "attempted_at" in changes:
            changes["request_key"] = f"{value.request_key[:60]}-{changes['attempted_at']}"
        return replace(value, **changes)

    monkeypatch.setattr(batching, "replace", refrozen)


def regrouping_after_doubt(monkeypatch):
    monkeypatch.setattr(
        shard_loop, "apply_steps", lambda members, steps, _: lifecycle.apply_steps(members, steps)
    )


def sending_before_the_commit(monkeypatch):
    add = in_flight.InFlight.add

    def add_and_send(self, *details):
        add(self, *details)
        call = self.open[-1]
        call.task = asyncio.create_task(self._call(call))

    monkeypatch.setattr(in_flight.InFlight, "add", add_and_send)


def evolving_wrongly(monkeypatch, change):
    def evolve(delivery, event, rightly=lifecycle.evolve):
        after = rightly(delivery, event)
        return change(after) if isinstance(event, Deferred) else after

    monkeypatch.setattr(lifecycle, "evolve", evolve)


def an_early_retry(monkeypatch):
    evolving_wrongly(monkeypatch, lambda member: replace(member, next_attempt_at=member.next_attempt_at - 50))


def a_change_that_no_event_records(monkeypatch):
    evolving_wrongly(monkeypatch, lambda member: replace(member, max_batch=7))


@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        (new_key_on_retry, "accepted twice"),
        (regrouping_after_doubt, "doubt slipped"),
        (sending_before_the_commit, "a request without a committed attempt"),
        (an_early_retry, "early"),
        (a_change_that_no_event_records, "a snapshot is not its events"),
    ],
)
def test_a_mistake_put_in_on_purpose_is_caught(monkeypatch, mistake, rule):
    mistake(monkeypatch)
    assert any(rule in rules_broken(seed) for seed in range(30))


def rules_broken(seed):
    try:
        play(seed)
    except BrokenGuaranteeError as broken:
        return broken.rules
    return ()
