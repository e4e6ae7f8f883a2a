"""One seed's run: an installation, its traffic, what goes wrong, and then the verdict."""

import asyncio
from datetime import UTC, datetime
from random import Random
from unittest.mock import patch

from structlog.testing import capture_logs

from tests.simulation import programs
from tests.simulation.cases import CaseWorld, judge_cases, some_escalations
from tests.simulation.history import MARKER
from tests.simulation.judge import judge
from tests.simulation.loop import run
from tests.simulation.mishaps import Mishaps
from tests.simulation.world import DAY, HOUR, PRIORITIES, World
from waybill.adapters.providers import mime
from waybill.domain.commands import CASE_ACTIONS, Action

_KINDS = ("iresendly", "resend", "smtp", "postmark")
_CORRECTIONS = [action for action in Action if action not in CASE_ACTIONS]


def play(seed):
    """Raises if a guarantee is broken. Gives the world as it ended."""
    # An email's Date is read from the real clock, and a seed must decide every byte.
    with patch.object(mime, "formatdate", return_value="Fri, 15 Jan 2027 07:00:00 GMT"):
        return run(Story(seed).play())


class Story:
    def __init__(self, seed):
        self._seed = seed
        self._chance = Random(f"story {seed}")
        self._forms = []
        self._has_cases = seed % 3 == 0

    async def play(self):
        chance = self._chance
        self._world = world = self._install()
        mishaps = Mishaps(world, chance)
        # Each run has only some kinds of trouble, so that the rare ones are not drowned by the rest.
        troubles = [*mishaps.kinds, self._pause, self._resume, self._command, self._command, self._reload]
        troubles = chance.sample(troubles, chance.randint(2, len(troubles)))
        troubles += [self._respond] * (len(troubles) // 3 + 1) * self._has_cases
        traffic = [self._submit, self._submit, self._submit, self._repeat, self._odd_form, self._send]
        with capture_logs() as logs:
            for _ in range(chance.randint(1, 3)):
                world.start_worker()
            for _ in range(chance.randint(10, 40)):
                await chance.choice(troubles)()
                if chance.random() < 0.7:
                    await chance.choice(traffic)()
                await asyncio.sleep(chance.choice((0, 0.005, 0.05, 0.3, 1, 4)) * chance.random())
            await mishaps.end()
            for queue in world.settings.queues:
                await world.resume(queue)
            await (judge_cases if self._has_cases else judge)(world)
            world.fingerprint = world.history.trace.hexdigest()
        assert MARKER not in repr(logs), "content in a log line"
        return world

    def _install(self):
        chance = self._chance
        kinds = [chance.choice(_KINDS) for _ in range(chance.randint(1, 2))]
        queues = {
            name: {
                "max_attempts": chance.choice((2, 5, 20, 20)),
                "max_age": chance.choice(("3m", "24h", "24h", "72h")),
                "objective": chance.choice(("5m", "4h")),
                "fallback": "spare" if len(kinds) == 2 and chance.random() < 0.7 else "",
                "prefer_duplicate": chance.random() < 0.3,
            }
            for name in PRIORITIES
        }
        world = (CaseWorld if self._has_cases else World)(
            self._seed,
            shards=chance.choice((1, 2, 2, 3, 4)),
            kinds=kinds,
            queues=queues | programs.QUEUES,
            retry={"max_delay": chance.choice(("20s", "30m"))},
            content_retention=chance.choice(("24h", "14d")),
        )
        if self._has_cases:
            world.configure(**some_escalations(chance))
        if chance.random() < 0.15:
            world.configure(providers={"main": {"daily_quota": 2_000, "daily_reserve": 10}})
        world.skew_ms = chance.choice((3, 3, 50, 2_000))
        for service in world.services.values():
            service.max_batch = min(service.max_batch, chance.choice((3, 100, 100)))
            service.account.configure(rate=chance.choice((None, 2, 10, 25)))
            service.cryptic = chance.random() < 0.5
            limits = {"connections": chance.choice((1, 2, 4, 16))} | chance.choice(
                ({}, {}, {}, {"rate": "300/m"})
            )
            world.configure(providers={service.name: limits})
        return world

    def _queue(self):
        settings = self._world.settings
        return self._chance.choice([name for name in settings.queues if settings.takes_forms(name)])

    async def _submit(self):
        total = self._chance.choice((1, 1, 1, 2, 4, 9))
        if self._chance.random() < 0.01 and self._world.main.max_batch == 100:
            total = 250
        queue = self._queue()
        await self._accept(*(self._world.form(queue) for _ in range(total)))

    async def _send(self):
        await programs.send(self._world, self._chance.choice((1, 1, 5)))

    async def _repeat(self):
        if self._forms:
            await self._accept(self._chance.choice(self._forms))

    async def _odd_form(self):
        chance, world = self._chance, self._world
        ahead = chance.choice((0.2, 3, 40, HOUR, 3 * DAY)) * (1 + chance.random())
        options = chance.choice(
            (
                {"key": f"{MARKER}-{chance.randrange(3)}"},
                {"suspect": "honeypot"},
                {"files": [world.files.add("photo.jpg", "image/jpeg", b"\xff\xd8\xff")]},
                {"send_at": datetime.fromtimestamp(world.now() / 1_000 + ahead, UTC)},
            )
        )
        await self._accept(world.form(self._queue(), **options))

    async def _accept(self, *forms):
        self._forms += forms[:2]
        await self._world.accept([self._world.writer.pin("contact", form) for form in forms])

    async def _pause(self):
        until = self._chance.choice((0, 0, self._world.now() + 5_000))
        await self._world.pause(self._queue(), until)

    async def _resume(self):
        for queue in self._world.settings.queues:
            await self._world.resume(queue, self._chance.choice((0.0, 5.0, 50.0)))

    async def _command(self):
        chance, world = self._chance, self._world
        parked = [each for each, track in world.history.tracks.items() if track.is_parked]
        pool = chance.choice((parked, list(world.acknowledged), list(world.acknowledged)[-8:]))
        targets = chance.sample(pool, min(len(pool), chance.choice((1, 4, 100))))
        action, details = chance.choice([*_CORRECTIONS, Action.REPLAY, Action.SEND_AGAIN]), {}
        if action == Action.REASSIGN:
            queue = self._queue()
            details = {"queue": queue, "owner": f"{queue}-team", "recipients": (f"{queue}@example.com",)}
        elif action == Action.REPLAY and chance.random() < 0.6:
            details = {"templates": dict.fromkeys(world.settings.queues, world.revision)}
        if action in (Action.DISCARD, Action.REPLAY, Action.REASSIGN) and chance.random() < 0.5:
            tracks = world.history.tracks
            details["seen"] = tuple(len(tracks[each].steps) if each in tracks else 0 for each in targets)
        if targets:
            await world.command(action.value, targets, **details)

    async def _respond(self):
        """Mostly to a recent email, so that some answers meet their deadline."""
        chance, world = self._chance, self._world
        if recent := list(world.history.tracks)[-chance.choice((3, 10, 1_000)) :]:
            action = chance.choice([*sorted(CASE_ACTIONS), Action.ACKNOWLEDGE, Action.ACKNOWLEDGE])
            for _ in range(chance.choice((1, 1, 2))):
                await world.respond(action, *chance.sample(recent, min(len(recent), chance.choice((1, 3)))))

    async def _reload(self):
        chance, world = self._chance, self._world
        queue = chance.choice([*PRIORITIES, "parking"])
        world.configure(queues={queue: {"owner": f"{queue}-heirs", "to": [f"{queue}-heirs@example.com"]}})
        for node in world.nodes:
            if not node.process.dead:
                node.at_step(chance.randrange(6), node.reload)
