"""Erasing one person's content. The audit trail stays whole, since it never held any."""

import asyncio
from collections import Counter
from collections.abc import Collection
from typing import Literal, NamedTuple

from msgspec import Struct

from waybill.admin.contents import Kept, Sender, written_by
from waybill.admin.desk import ChangedError, Desk, checked_note
from waybill.admin.file_deletion import named_by_others
from waybill.admin.operations.forward import no_forwards
from waybill.admin.shard_commands import Order, progress
from waybill.audit import Filters
from waybill.audit.id_ranges import chunks
from waybill.audit.wording import iso
from waybill.domain.commands import Action
from waybill.domain.content import Content
from waybill.domain.control import LinksRevoked
from waybill.domain.events import Erased, Reason, State
from waybill.errors import SettingsError
from waybill.journal import event_writes
from waybill.ports import Place
from waybill.schemas import topics
from waybill.schemas.clickhouse import Row, query
from waybill.shard_state.open_work import kept_work

_PATIENCE_MS = 30_000
_WRITTEN_WITHIN_MS = 10_000
_SEGMENT_AGES = 3  # for a file to be closed, passed by the checkpoint and deleted
_BROKER_DELETES_MS = 600_000  # a cluster as it ships looks for files to delete every five minutes
_EMBEDDED_DELETES_MS = 10_000
_DOUBT = "the provider may have taken an attempt that it did not confirm"


class Unstoppable(Struct, frozen=True):
    """An email that erasure cannot withdraw."""

    id: str
    recipients: tuple[str, ...]
    cause: Literal["in_flight", "shared"]  # the latter: in doubt, in one request with other people's


class Receipt(Struct, kw_only=True):
    dry_run: bool
    may_still_go: list[Unstoppable] = []
    deliveries: list[str] = []
    states: dict[str, int] = {}
    """How many of them are in each state: afterwards, unless it is a dry run."""
    erased_before: list[str] = []
    """Theirs too, and counted in nothing else. They are on disk until `gone_by`."""
    files: int = 0
    applied: bool = True
    """False while no worker has withdrawn them. The command waits in Kafka, and none is sent meanwhile."""
    gone_by: str | None = None
    delayed_by: list[str] = []
    beyond_reach: list[str] = []


class _Theirs(NamedTuple):
    """What Kafka holds of one person. A repeat goes under the id of its first."""

    shards: dict[str, int]
    files: dict[str, set[str]]
    stored_by: int  # when the last of it was written to `requests`


async def erase(
    desk: Desk,
    email: str,
    actor: str,
    reason: str,
    *,
    dry_run: bool = False,
    seen: Collection[str] | None = None,
) -> Receipt:
    """With `seen`, the deliveries of a dry run, it erases nothing if the person has more by now."""
    sender, note = Sender(email), checked_note(reason)
    if sender.address in note.lower() or sender.typed in note.lower():
        raise SettingsError("The audit keeps the reason for ever, so leave the address out of it.")
    await desk.control_state()
    began = desk.clock.now()
    shards, files_of, stored_by = await _find(desk, sender)
    if not shards:
        return Receipt(dry_run=dry_run)
    before = {row["id"]: row async for row in desk.audit.find(Filters(ids=tuple(shards))) if row["erased"]}
    fresh = [key for key in sorted(shards) if key not in before]
    if seen is not None and not {*fresh} <= {*seen}:
        raise ChangedError(
            "That address has more forms than in the preview, so nothing was erased. Look again."
        )
    # An earlier erasure may have been cut short, so what it left undone is done now.
    undone = {key: shard for key, shard in shards.items() if key not in before or _is_kept(before[key])}
    if dry_run:
        going = await _unstoppable(desk, shards)
        stuck = {each.id for each in going}
        applied = not any(_awaits_withdrawal(row) for key, row in before.items() if key not in stuck)
    else:
        async with no_forwards(desk, shards, began):
            await _revoke_links(desk, [key for key in shards if files_of[key]])
            applied = not undone or await _withdraw(desk, undone, before, actor, note)
        going = await _unstoppable(desk, undone)
    files: set[str] = set().union(*files_of.values())
    files -= await named_by_others(desk, files, shards)
    if not dry_run:
        files = {sha256 for sha256 in files if await desk.files.delete(sha256, stored_before=began)}
    rows = [row async for row in desk.audit.find(Filters(ids=tuple(shards)))]
    return Receipt(
        dry_run=dry_run,
        may_still_go=going,
        deliveries=fresh,
        states=dict(Counter(row["state"] for row in rows if row["id"] not in before)),
        erased_before=list(before),
        files=len(files & {sha256 for key in fresh for sha256 in files_of[key]}),
        applied=applied,
        gone_by=iso(await _gone_by(desk, sorted(shards), stored_by)),
        delayed_by=_delays(desk, rows, going),
        beyond_reach=await _copies(desk, rows),
    )


async def _find(desk: Desk, sender: Sender) -> _Theirs:
    found = [
        kept._replace(content=Content(files=kept.content.files)) async for kept in written_by(desk, sender)
    ]
    firsts = await desk.audit.firsts({kept.event.delivery_id for kept in found})
    shards, files = {}, {}
    for kept in found:
        key = firsts.get(kept.event.delivery_id, kept.event.delivery_id)
        shards[key], files[key] = kept.shard, {file.sha256 for file in kept.content.files}
    return _Theirs(shards, files, await _stored_by(desk, found))


async def _stored_by(desk: Desk, found: list[Kept]) -> int:
    """Retention runs from a record's writing, which after a move is long after its form's acceptance."""
    now = desk.clock.now()
    likely = min(now, max((kept.event.at for kept in found), default=0) + _WRITTEN_WITHIN_MS)
    for shard, last in {kept.shard: kept.offset for kept in found if kept.offset is not None}.items():
        if await desk.log.offset_at(Place(topics.REQUESTS, shard), likely) <= last:
            return now
    return likely


def _is_kept(row: Row) -> bool:
    return row["state"] not in (State.SENT, State.DISCARDED)


def _awaits_withdrawal(row: Row) -> bool:
    """An unknown outcome loses its content, but stays parked."""
    return _is_kept(row) and row["reason"] != Reason.OUTCOME_UNKNOWN


async def _unstoppable(desk: Desk, shards: dict[str, int]) -> list[Unstoppable]:
    """Read from the workers' own records, since the audit may not show the latest attempt yet."""
    partitions = [*topics.TIERS_MS, *map(topics.doubt, desk.control.state.queues)]
    found: dict[str, Unstoppable] = {}
    for shard in set(shards.values()):
        async for batch in kept_work(desk.log, shard, partitions):
            theirs = [member.pinned for member in batch.members if member.pinned.delivery_id in shards]
            others = [m for m in batch.members if m.pinned.delivery_id not in shards and not m.erased]
            in_flight = not batch.members[0].next_attempt_at
            if batch.frozen and (in_flight or others):
                cause: Literal["in_flight", "shared"] = "in_flight" if in_flight else "shared"
                found |= {p.delivery_id: Unstoppable(p.delivery_id, p.recipients, cause) for p in theirs}
    return [found[key] for key in sorted(found)]


async def _revoke_links(desk: Desk, ids: list[str]) -> None:
    """A file that another form also names stays in the store, where a link in old mail would find it."""
    if fresh := [LinksRevoked(key) for key in ids if key not in desk.control.state.revoked_links]:
        await desk.control.publish(fresh)


async def _withdraw(
    desk: Desk, shards: dict[str, int], before: Collection[str], actor: str, note: str
) -> bool:
    """Waits until the audit shows the erasure, since that is what stops the content being shown."""
    order = Order(desk, Action.ERASE, actor, note)
    command = order.command
    marks = [
        write
        for shard in {shards[key] for key in shards if key not in before}
        for write in event_writes(
            [
                Erased(delivery_id=key, ref=command.command_id, at=command.at, actor=actor, note=note)
                for key in shards
                if shards[key] == shard and key not in before
            ],
            shard,
        )
    ]
    for delivery_id, shard in shards.items():
        await order.add(delivery_id, shard)
    await order.send()
    if marks:  # only now, so that no crash leaves a form that is shown as erased and is still sent
        await desk.log.append(marks)
    return await _shown(desk, order, tuple(shards))


async def _shown(desk: Desk, order: Order, ids: tuple[str, ...]) -> bool:
    deadline = desk.clock.elapsed() + _PATIENCE_MS
    while True:
        result = await progress(desk, order.command.command_id, order.parts)
        rows = [row async for row in desk.audit.find(Filters(ids=ids))]
        marked = rows and all(row["erased"] for row in rows)
        if result.done and marked:
            return True
        if desk.clock.elapsed() > deadline or (marked and not await desk.workers()):
            return result.done
        await asyncio.sleep(0.2)


async def _gone_by(desk: Desk, ids: list[str], stored_by: int) -> int:
    """A record goes with its file, and in a delay tier that file waits for the last record in it."""
    settings, waited = desk.settings, 0
    for some in chunks(ids):
        [longest] = await desk.store.rows("scan", query("longest_delay"), {"ids": some})
        waited = max(waited, longest["ms"])
    tiers_clear_at = desk.clock.now() + max(
        (ms for ms in topics.TIERS_MS.values() if ms <= waited), default=0
    )
    last_needed = max(tiers_clear_at, stored_by + settings.content_retention)
    deletes = _BROKER_DELETES_MS if settings.kafka.bootstrap_servers else _EMBEDDED_DELETES_MS
    return last_needed + _SEGMENT_AGES * settings.kafka.segment_age + deletes


def _delays(desk: Desk, rows: list[Row], going: list[Unstoppable]) -> list[str]:
    control_state, now = desk.control.state, desk.clock.now()
    delays = [
        f"The {queue} queue is paused now. Its files stay on disk until its backlog has gone."
        for queue in sorted({row["queue"] for row in rows})
        if control_state.pause(queue, now)
    ]
    if going:
        delays.append(
            "An email that may still go stays on disk until the provider has taken it, or it is parked."
        )
    return [*delays, "A pause or a hold that keeps a backlog waiting, or any time with no worker running."]


async def _copies(desk: Desk, rows: list[Row]) -> list[str]:
    doubted = {
        row["delivery_id"]
        for some in chunks([row["id"] for row in rows])
        for row in await desk.store.rows("scan", query("ever_in_doubt"), {"ids": some})
    }
    reached = {address for row in rows if row["state"] == State.SENT for address in row["recipients"]}
    perhaps = {address for row in rows if row["id"] in doubted for address in row["recipients"]} - reached
    providers = sorted({row["provider"] for row in rows if row["attempt_count"]})
    return [
        *([f"The mailboxes {', '.join(sorted(reached))}."] if reached else []),
        *([f"Perhaps the mailboxes {', '.join(sorted(perhaps))}: {_DOUBT}."] if perhaps else []),
        *(f"The provider {provider}, which was offered the email." for provider in providers),
        "Any backup made before now.",
    ]
