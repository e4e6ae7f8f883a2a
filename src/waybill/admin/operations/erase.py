"""Erasing a person's content, by their address or by id. The audit stays whole, since it never held any."""

import asyncio
import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from waybill.admin.content_lookup import Sender, rows_of
from waybill.admin.context import AdminContext, checked_note
from waybill.admin.deletion_checks import until_audit_is_current, whole_cases, with_repeats
from waybill.admin.erasure_search import Found, clear_unreadable, find_person
from waybill.admin.file_deletion import files_only_of, revoke_links
from waybill.admin.legal_holds import holds
from waybill.admin.operations import erasure_receipts
from waybill.admin.operations.erasure_receipts import Receipt as Receipt
from waybill.admin.operations.erasure_receipts import Unstoppable as Unstoppable
from waybill.admin.retention import delete_forms
from waybill.admin.selection import Selection, checked_filters
from waybill.admin.shard_commands import CommandWriter, progress
from waybill.audit import Filters
from waybill.audit.wording import iso
from waybill.domain.commands import Action
from waybill.domain.events import Erased, Reason
from waybill.domain.ids import RANDOM_BYTES, new_id
from waybill.domain.lifecycle import FINAL
from waybill.errors import ChangedError, SettingsError, UnavailableError
from waybill.journal import event_writes
from waybill.schemas.clickhouse import Row, query

_PATIENCE_MS = 30_000


async def erase(
    context: AdminContext,
    email: str,
    actor: str,
    reason: str,
    *,
    ids: Sequence[str] = (),
    dry_run: bool = False,
    seen: Collection[str] | None = None,
) -> Receipt:
    """Takes the forms of that address, those with these ids, and all that is linked to either.

    With `seen`, the deliveries of a dry run, it erases nothing if there are more by now.
    """
    async with context.deleting:
        return await _erase(context, email, actor, reason, ids, dry_run, seen)


async def erase_released(context: AdminContext) -> list[str]:
    """Carries out the erasures that waited for a legal hold which has been released, and gives their receipts.
    The caller holds `context.deleting`."""
    issued = []
    for waiting in await context.store.rows("scan", query("held_erasures")):
        rows = await rows_of(context, waiting["held"])
        if free := [key for key, row in rows.items() if not row["erased"] and not row["legal_hold"]]:
            receipt = await _erase(context, "", waiting["actor"], waiting["note"], free, on_record=True)
            issued.append(receipt.receipt_id)
        if strays := set(waiting["held"]) - rows.keys():  # left by a restore, with no delivery to withdraw
            await delete_forms(context, strays - (await holds(context, strays)).keys(), context.clock.now())
    return issued


async def _erase(
    context: AdminContext,
    email: str,
    actor: str,
    reason: str,
    ids: Sequence[str],
    dry_run: bool = False,
    seen: Collection[str] | None = None,
    on_record: bool = False,
) -> Receipt:
    """A reason that is `on_record` already is not judged again."""
    note, sender = checked_note(reason), Sender(email) if email.strip() else None
    if not sender and not ids:
        raise SettingsError("Name what to erase: give the person's address, or the ids of deliveries.")
    await context.control_state()
    began = context.clock.now()
    await until_audit_is_current(context)
    named = (await checked_filters(context, Selection(Filters(ids=tuple(ids))))).ids or ()
    found = await find_person(context, sender, named)
    if not on_record and any(address in note.lower() for address in found.addresses):
        raise SettingsError("The audit keeps the reason for ever, so leave the address out of it.")
    receipt = Receipt(dry_run=dry_run, at=iso(began), actor=actor, reason=note)
    await _Erasure(context, receipt, began).run(found, seen)
    if not dry_run:
        if sender:
            await clear_unreadable(context, sender)
        receipt.receipt_id = new_id(began, os.urandom(RANDOM_BYTES))
        await erasure_receipts.record(context, receipt, began)
        with suppress(UnavailableError):  # the erasure stands, and its receipt opens a little later
            await until_audit_is_current(context)
    return receipt


class _Erasure:
    """Fills in the receipt as it goes."""

    def __init__(self, context: AdminContext, receipt: Receipt, began: int) -> None:
        self._context = context
        self._receipt = receipt
        self._began = began
        self._store_fault = ""

    async def run(self, found: Found, seen: Collection[str] | None) -> None:
        context, receipt = self._context, self._receipt
        rows = await rows_of(context, await whole_cases(context, found.shards))
        everything = found.shards | {key: row["shard"] for key, row in rows.items()}
        before = {key: row for key, row in rows.items() if row["erased"]}
        # A hold covers its whole case, with whatever has been linked to it since.
        held = {row["case_id"] or key for key, row in rows.items() if row["legal_hold"]}
        receipt.held = [
            key for key, row in rows.items() if (row["case_id"] or key) in held and key not in before
        ]
        receipt.held += await holds(context, everything.keys() - rows.keys())  # forms that a restore left
        shards = {key: shard for key, shard in everything.items() if key not in receipt.held}
        receipt.deliveries, receipt.erased_before = sorted(shards.keys() - before.keys()), list(before)
        receipt.mentions = [key for key in found.mentions if key not in everything]
        if seen is not None and not {*receipt.deliveries} <= {*seen}:
            raise ChangedError(
                "That address has more forms than in the preview, so nothing was erased. Look again."
            )
        if shards:
            await (self._preview(shards, before) if receipt.dry_run else self._apply(shards, before))
            after = list((await rows_of(context, shards)).values())
            receipt.states = dict(Counter(row["state"] for row in after if row["id"] not in before))
            receipt.gone_by = iso(await erasure_receipts.gone_by(context, sorted(shards)))
            receipt.beyond_reach = await erasure_receipts.beyond_reach(context, after)
        if everything:
            receipt.delayed_by = await erasure_receipts.delays(
                context, receipt.may_still_go, receipt.held, self._store_fault
            )

    async def _preview(self, shards: dict[str, int], before: dict[str, Row]) -> None:
        context, receipt = self._context, self._receipt
        receipt.may_still_go = await erasure_receipts.unstoppable(context, shards)
        stuck = {each.id for each in receipt.may_still_go}
        receipt.applied = not any(_awaits_withdrawal(row) for key, row in before.items() if key not in stuck)
        try:
            receipt.files = len(await files_only_of(context, await with_repeats(context, set(shards))))
        except UnavailableError as error:
            self._store_fault = str(error)

    async def _apply(self, shards: dict[str, int], before: dict[str, Row]) -> None:
        context, receipt = self._context, self._receipt
        # An earlier erasure may have been cut short, so what it left undone is done now.
        undone = {
            key: n for key, n in shards.items() if key not in before or before[key]["state"] not in FINAL
        }
        async with context.forwards.barred(shards, self._began):
            await revoke_links(context, undone)
            receipt.applied = not undone or await _withdraw(
                context, undone, before, receipt.actor, receipt.reason
            )
        receipt.may_still_go = await erasure_receipts.unstoppable(context, undone)
        try:
            receipt.files = len(
                await delete_forms(context, await with_repeats(context, set(shards)), self._began)
            )
            await context.archiver.save(hurry=True)
        except UnavailableError as error:
            self._store_fault = str(error)


def _awaits_withdrawal(row: Row) -> bool:
    """An unknown outcome loses its content, but stays parked."""
    return row["state"] not in FINAL and row["reason"] != Reason.OUTCOME_UNKNOWN


async def _withdraw(
    context: AdminContext, shards: dict[str, int], before: Collection[str], actor: str, note: str
) -> bool:
    """Waits until the audit shows the erasure, since that is what stops the content being shown."""
    order = CommandWriter(context, Action.ERASE, actor, note)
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
        await context.log.append(marks)
    return await _shown(context, order, tuple(shards))


async def _shown(context: AdminContext, order: CommandWriter, ids: tuple[str, ...]) -> bool:
    deadline = context.clock.elapsed() + _PATIENCE_MS
    while True:
        result = await progress(context, order.command.command_id, order.parts)
        rows = [row async for row in context.audit.find(Filters(ids=ids))]
        marked = rows and all(row["erased"] for row in rows)
        if result.done and marked:
            return True
        if context.clock.elapsed() > deadline or (marked and not await context.workers()):
            return result.done
        await asyncio.sleep(0.2)
