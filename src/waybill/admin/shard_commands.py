"""Sending a command to the shards' owners, and hearing what they did with it."""

import os
from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.context import AdminContext
from waybill.admin.site import Site
from waybill.domain.commands import MAX_TARGETS, Action, Command
from waybill.domain.ids import RANDOM_BYTES, new_id, time_of
from waybill.ports import Write
from waybill.schemas import codec, topics
from waybill.schemas.clickhouse import query

_EXAMPLES = 20


class CommandProgress(Struct, kw_only=True):
    done: bool
    applied: int
    refused: dict[str, int]
    """Counts, by the `Objection` for which the owner left them alone."""
    examples: dict[str, str]
    """The first few of those, by id."""


class Destination(NamedTuple):
    queue: str = ""
    owner: str = ""
    recipients: tuple[str, ...] = ()


class CommandWriter:
    """One command, written a part at a time as its targets are found, so that its size costs no memory."""

    def __init__(
        self, site: Site, action: Action, actor: str, note: str, templates: dict[str, str] | None = None
    ) -> None:
        now = site.clock.now()
        self.command = Command(
            command_id=new_id(now, os.urandom(RANDOM_BYTES)),
            at=now,
            action=action.value,
            actor=actor,
            note=note,
            targets=(),
            templates=templates or {},
        )
        self.parts = 0
        self._site = site
        self._targets: dict[tuple[int, Destination], dict[str, int | None]] = defaultdict(dict)
        self._counts: Counter[int] = Counter()

    async def add(
        self, delivery_id: str, shard: int, to: Destination | None = None, seen: int | None = None
    ) -> None:
        """`seen` is the last step that the author saw: give it for every target, or for none."""
        self._targets[shard, to or Destination()][delivery_id] = seen
        self._counts[shard] += 1
        if self._counts[shard] == MAX_TARGETS:
            await self.send()

    async def send(self) -> None:
        writes = [
            Write(topics.COMMANDS, shard, codec.encode(self._part(part, to, targets)))
            for part, ((shard, to), targets) in enumerate(self._targets.items(), start=self.parts)
        ]
        if writes:
            await self._site.writer.open()  # the revisions that it names are on `control` first
            await self._site.log.append(writes)
        self.parts += len(writes)
        self._targets.clear()
        self._counts.clear()

    def _part(self, part: int, to: Destination, targets: dict[str, int | None]) -> Command:
        seen = tuple(step for step in targets.values() if step is not None)
        return replace(self.command, part=part, targets=tuple(targets), seen=seen, **to._asdict())


async def progress(context: AdminContext, command_id: str, parts: int) -> CommandProgress:
    """A part that was written twice is judged by its first result."""
    results = {result.part: result for result in reversed(await context.audit.command_results(command_id))}
    refused = {target: why for result in results.values() for target, why in result.refused.items()}
    done, applied = len(results) >= parts, sum(result.applied for result in results.values())
    if not done:
        parameters = {"command_id": command_id, "since": time_of(command_id) - 60_000}
        applied = (await context.store.rows("scan", query("applied_so_far"), parameters))[0]["applied"]
    return CommandProgress(
        done=done,
        applied=applied,
        refused=dict(Counter(refused.values())),
        examples={target: refused[target] for target in sorted(refused)[:_EXAMPLES]},
    )
