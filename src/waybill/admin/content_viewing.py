"""Showing someone a delivery's content. Each reading is on record before anything is shown."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.content_lookup import Kept, content_of, is_retained, shares_a_record, stored_contents
from waybill.admin.context import AdminContext
from waybill.audit import NotFoundError
from waybill.domain.attaching import Terms
from waybill.domain.content import Field, File
from waybill.domain.events import ContentRead, DeliveryRequested, Event, Reason
from waybill.domain.ids import RANDOM_BYTES, new_id
from waybill.domain.lifecycle import FINAL, vouched_for
from waybill.journal import event_writes
from waybill.rendering import Renderer, RenderError
from waybill.schemas.clickhouse import Row

_PART_BYTES = 512 * 1024
_MISSING = "is missing from the content store"


class Reading(Struct, kw_only=True):
    """The form, and the email that its present template revision makes of it."""

    id: str
    fields: tuple[Field, ...]
    files: tuple[File, ...]
    to: tuple[str, ...]
    reply_to: str = ""
    subject: str = ""
    text: str = ""
    html: str = ""
    fault: str = ""  # why it could not be rendered


async def read_content(context: AdminContext, reference: str, actor: str) -> Reading:
    reading, shard = await _look_up(context, reference)
    await _record(context, {reading.id: shard}, actor)
    return reading


async def read_many(context: AdminContext, rows: Iterable[Row], actor: str) -> dict[str, Kept]:
    """For rows of `deliveries`: the content of those that still have it."""
    await context.control_state()
    kept = await stored_contents(context, rows)
    await _record(context, {key: form.shard for key, form in kept.items()}, actor)
    return kept


async def read_again(context: AdminContext, reference: str) -> Reading:
    """For a page whose reading is on record. It is looked up afresh, since it may have been erased."""
    return (await _look_up(context, reference))[0]


async def read_file(
    context: AdminContext, reference: str, number: int, actor: str
) -> tuple[File, AsyncIterator[bytes]]:
    """Files are numbered from 0, as `Reading` lists them."""
    reading, shard = await _look_up(context, reference)
    if not 0 <= number < len(reading.files):
        raise NotFoundError(f"{reading.id} has no such file.")
    file = reading.files[number]
    if (parts := await file_parts(context, file)) is None:
        raise NotFoundError(f"That file of {reading.id} is no longer kept.")
    await _record(context, {reading.id: shard}, actor)
    return file, parts


async def file_parts(context: AdminContext, file: File) -> AsyncIterator[bytes] | None:
    """Nothing if the file has gone."""
    try:
        await context.files.read_part(file.sha256, 0, 1)
    except FileNotFoundError:
        return None
    return _parts(context, file)


async def _parts(context: AdminContext, file: File) -> AsyncIterator[bytes]:
    for start in range(0, file.size, _PART_BYTES):
        yield await context.files.read_part(file.sha256, start, min(_PART_BYTES, file.size - start))


async def _record(context: AdminContext, shards: dict[str, int], actor: str) -> None:
    now = context.clock.now()
    ref = new_id(now, os.urandom(RANDOM_BYTES))
    reads: dict[int, list[Event]] = defaultdict(list)
    for delivery_id, shard in shards.items():
        reads[shard].append(ContentRead(delivery_id=delivery_id, ref=ref, at=now, actor=actor))
    if reads:
        await context.log.append(
            [write for shard, some in reads.items() for write in event_writes(some, shard)]
        )


async def _look_up(context: AdminContext, reference: str) -> tuple[Reading, int]:
    control_state = await context.control_state()
    row = await context.audit.delivery((await context.audit.why(reference))["id"])
    if (kept := await content_of(context, row)) is None:
        raise NotFoundError(f"The content of {row['id']} {why_missing(context, row)}.")
    pinned = as_now_pinned(kept.event, row)
    reading = Reading(
        id=row["id"], fields=kept.content.fields, files=kept.content.files, to=pinned.recipients
    )
    if (template := control_state.templates.get(row["template_revision"])) is None:
        return replace(reading, fault="Its template revision does not exist."), kept.shard
    try:
        email = Renderer(template).render(pinned, kept.content, file_terms(context, row))
    except RenderError as error:
        return replace(reading, fault=str(error)), kept.shard
    shown = replace(reading, reply_to=email.reply_to, subject=email.subject, text=email.text, html=email.html)
    return shown, kept.shard


def why_missing(context: AdminContext, row: Row) -> str:
    """For content that was looked for and not found, as when the store's folder was not kept."""
    should_be_there = is_retained(context, row) and not shares_a_record(row)
    return _MISSING if should_be_there and row["reason"] != Reason.LOST else why_gone(row)


def why_gone(row: Row) -> str:
    if row["erased"]:
        return "was erased"
    if row["reason"] == Reason.LOST:
        return "was lost from a damaged log"
    if row["state"] not in FINAL:
        return _MISSING
    return "has passed content_retention, and is no longer kept"


def as_now_pinned(event: DeliveryRequested, row: Row) -> DeliveryRequested:
    pinned = replace(event, queue=row["queue"], owner=row["owner"], recipients=tuple(row["recipients"]))
    return vouched_for(pinned) if row["was_quarantined"] and row["action_count"] else pinned


def file_terms(context: AdminContext, row: Row) -> Terms:
    settings, queue = context.settings, context.control.state.queues.get(row["queue"])
    named = row["provider"] or (queue.provider if queue else "")
    provider = settings.providers.get(named) or settings.providers[settings.default_provider]
    return Terms(
        max_email_bytes=provider.max_email_size,
        public_url=settings.public_url,
        keys=context.control.state.signing_keys,
        may_answer=False,
        is_email=provider.is_email,
    )
