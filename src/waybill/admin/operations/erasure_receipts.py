"""An erasure's receipt: what it says, and opening it again. It names deliveries, and never the person."""

from typing import Literal

import msgspec
from msgspec import Struct

from waybill.admin.context import AdminContext
from waybill.admin.deletion_checks import ids_from
from waybill.audit import NotFoundError
from waybill.audit.id_ranges import chunks
from waybill.audit.references import printable
from waybill.config.retention import requests_kept_ms
from waybill.domain.events import ErasureRecorded, State
from waybill.domain.ids import normalise_reference
from waybill.journal import record_events
from waybill.schemas import topics
from waybill.schemas.clickhouse import Row, query
from waybill.shard_state.open_work import kept_work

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
    receipt_id: str = ""
    """A dry run has none."""
    at: str = ""
    actor: str = ""
    reason: str = ""
    may_still_go: list[Unstoppable] = []
    deliveries: list[str] = []
    states: dict[str, int] = {}
    """How many of them are in each state: afterwards, unless it is a dry run."""
    erased_before: list[str] = []
    """Theirs too, and counted in nothing else. They are on disk until `gone_by`."""
    held: list[str] = []
    """Theirs too, and under a legal hold. They are erased when it is released."""
    mentions: list[str] = []
    """Other forms that have the address in them. They are left for a person to judge."""
    files: int = 0
    applied: bool = True
    """False while no worker has withdrawn them. The command waits in Kafka, and none is sent meanwhile."""
    gone_by: str | None = None
    delayed_by: list[str] = []
    beyond_reach: list[str] = []


async def record(context: AdminContext, issued: Receipt, at: int) -> None:
    event = ErasureRecorded(
        at=at,
        receipt_id=issued.receipt_id,
        actor=issued.actor,
        note=issued.reason,
        held=tuple(issued.held),
        receipt=msgspec.json.encode(issued).decode(),
    )
    await record_events(context.log, [event])


async def receipts(context: AdminContext, only: str = "") -> list[Receipt]:
    """Newest first."""
    rows = await context.store.rows("scan", query("erasure_receipts"), {"id": only})
    return [msgspec.json.decode(row["receipt"], type=Receipt) for row in rows]


async def receipt(context: AdminContext, receipt_id: str) -> Receipt:
    wanted = normalise_reference(printable(receipt_id))
    for found in await receipts(context, wanted) if wanted else []:
        return found
    raise NotFoundError(f"There is no erasure receipt {wanted!r}. `waybill erasures` lists them.")


async def unstoppable(context: AdminContext, shards: dict[str, int]) -> list[Unstoppable]:
    """Read from the workers' own records, since the audit may not show the latest attempt yet."""
    partitions = [*topics.TIERS_MS, *map(topics.doubt, context.control.state.queues)]
    found: dict[str, Unstoppable] = {}
    for shard in set(shards.values()):
        async for batch in kept_work(context.log, shard, partitions):
            theirs = [member.pinned for member in batch.members if member.pinned.delivery_id in shards]
            others = [m for m in batch.members if m.pinned.delivery_id not in shards and not m.erased]
            in_flight = not batch.members[0].next_attempt_at
            if batch.frozen and (in_flight or others):
                cause: Literal["in_flight", "shared"] = "in_flight" if in_flight else "shared"
                found |= {p.delivery_id: Unstoppable(p.delivery_id, p.recipients, cause) for p in theirs}
    return [found[key] for key in sorted(found)]


async def gone_by(context: AdminContext, ids: list[str]) -> int:
    """Kafka deletes a record with its file, and in a delay tier that file waits for the last record in it."""
    settings, waited = context.settings, 0
    for some in chunks(ids):
        [longest] = await context.store.rows("scan", query("longest_wait"), {"ids": some})
        waited = max(waited, longest["ms"])
    in_a_tier = topics.TIERS_MS[topics.tier_for(waited)] if waited else 0
    deletes = _BROKER_DELETES_MS if settings.kafka.bootstrap_servers else _EMBEDDED_DELETES_MS
    needed = max(in_a_tier, requests_kept_ms(settings))
    return context.clock.now() + needed + _SEGMENT_AGES * settings.kafka.segment_age + deletes


async def delays(
    context: AdminContext, going: list[Unstoppable], held: list[str], store_fault: str
) -> list[str]:
    causes = {
        f"A legal hold keeps {len(held):,} of the deliveries. They are erased when it is released.": held,
        "An email that may still go stays on disk until the provider has taken it, or it is parked.": going,
        f"The erasure finishes by itself once the store is back. {store_fault}": store_fault,
        "No worker is running, and only a worker deletes from Kafka.": not await context.workers(),
    }
    return [sentence for sentence, applies in causes.items() if applies]


async def beyond_reach(context: AdminContext, rows: list[Row]) -> list[str]:
    doubted = await ids_from(context, "ever_in_doubt", [row["id"] for row in rows])
    reached = {address for row in rows if row["state"] == State.SENT for address in row["recipients"]}
    perhaps = {address for row in rows if row["id"] in doubted for address in row["recipients"]} - reached
    providers = sorted({row["provider"] for row in rows if row["attempt_count"]})
    set_aside = sorted(context.data_dir.glob("replaced-*"))
    return [
        *([f"The mailboxes {', '.join(sorted(reached))}."] if reached else []),
        *([f"Perhaps the mailboxes {', '.join(sorted(perhaps))}: {_DOUBT}."] if perhaps else []),
        *(f"The provider {provider}, which was offered the email." for provider in providers),
        *(f"The log that a restore set aside in {old}, until you delete it." for old in set_aside),
        "Any backup made before the date above.",
    ]
