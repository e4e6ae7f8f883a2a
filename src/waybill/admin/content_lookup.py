"""Finding a delivery's content in the content store. The audit says whether it may still be shown."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from waybill.admin.context import AdminContext
from waybill.admin.site import Site
from waybill.audit import Filters
from waybill.audit.wording import milliseconds
from waybill.content.segment import Kept as Kept
from waybill.content.words import Query
from waybill.domain.content import Content
from waybill.domain.events import TO_VISITOR
from waybill.domain.form_reading import written_from
from waybill.domain.headers import parse_mailbox, visible
from waybill.domain.lifecycle import FINAL
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import Row

_TIME_TO_READ_MS = 7 * 86_400_000


class Sender:
    """A person, by the address that they gave as their own, or that a program wrote to. In a form with no
    field that is known to be for that, it is any field that holds the address alone. A form that only
    mentions it is another's."""

    def __init__(self, typed: str) -> None:
        self.typed = visible(typed).lower()
        self.address = parse_mailbox(typed)[1].lower() or self.typed
        local, _, domain = self.address.rpartition("@")
        if not local or not domain:
            raise SettingsError(f"{typed[:100]!r} is not an email address.")
        self.clue = f"{local}@"  # a domain has two spellings, if it is not ASCII

    def wrote(self, content: Content) -> bool:
        if content.message:
            return any(parse_mailbox(each)[1].lower() == self.address for each in content.message.recipients)
        return written_from(content, self.address)


def retention_of(site: Site, queue: str) -> int:
    """A queue that has left the settings keeps the retention that it had."""
    if named := site.settings.queues.get(queue):
        return named.content_retention or site.settings.content_retention
    known = site.control.state.queues.get(queue)
    return (known.content_retention_ms if known else 0) or site.settings.content_retention


def is_past_retention(site: Site, row: Row, linked: Sequence[Row] = ()) -> bool:
    """Mail that went late leaves its reader time to open its files, or to say "Not ours"."""

    def age(moment: str) -> int:
        return site.clock.now() - milliseconds(datetime.fromisoformat(moment))

    retention = retention_of(site, row["queue"])
    if age(row["accepted_at"]) < retention:
        return False
    read = [row, *(each for each in linked if shares_a_record(each) and each["cause"] not in TO_VISITOR)]
    return all(each["state"] in FINAL for each in (row, *linked)) and all(
        age(each["sent_at"]) >= min(retention, _TIME_TO_READ_MS) for each in read if each["sent_at"]
    )


def is_retained(site: Site, row: Row) -> bool:
    """Deletion comes a little after the time, and nothing is shown in between."""
    return not row["erased"] and (row["legal_hold"] or not is_past_retention(site, row))


async def rows_of(context: AdminContext, ids: Iterable[str]) -> dict[str, Row]:
    """A repeat gives the row of its first."""
    return {row["id"]: row async for row in context.audit.find(Filters(ids=tuple(ids)))}


async def stored_contents(context: AdminContext, rows: Iterable[Row]) -> dict[str, Kept]:
    """For rows of `deliveries`: the content of those that still have it."""
    wanted = await _still_kept(context, [*rows])
    forms = await context.content.read(_stored_under(row) for row in wanted)
    if missing := {_stored_under(row) for row in wanted} - forms.keys():
        await context.archiver.catch_up()
        forms |= await context.content.read(missing)
    return {row["id"]: _as_in(row, form) for row in wanted if (form := forms.get(_stored_under(row)))}


async def _still_kept(context: AdminContext, rows: list[Row]) -> list[Row]:
    """A finished copy or escalation goes by its form's retention, and not by that of its own queue."""
    form_ids = {row["id"]: row["case_id"] for row in rows if shares_a_record(row) and row["state"] in FINAL}
    forms = await rows_of(context, set(form_ids.values())) if form_ids else {}
    return [
        row
        for row in rows
        if not row["erased"] and is_retained(context, forms.get(form_ids.get(row["id"], ""), row))
    ]


async def content_of(context: AdminContext, row: Row) -> Kept | None:
    return (await stored_contents(context, [row])).get(row["id"])


def shares_a_record(row: Row) -> bool:
    """A delivery that a worker linked to a case has no record of its own."""
    return bool(row["case_id"] and row["offset"] < 0)


def _stored_under(row: Row) -> str:
    return str(row["case_id"] if shares_a_record(row) else row["id"])


def _as_in(row: Row, form: Kept) -> Kept:
    if form.event.delivery_id == row["id"]:
        return form
    names = ("case_id", "cause", "forwarded_from", "queue", "owner", "template_revision", "delivery_key")
    pinned = {name: row[name] for name in names}
    event = replace(form.event, delivery_id=row["id"], recipients=tuple(row["recipients"]), **pinned)
    content = Content(reply_to=form.content.reply_to) if row["cause"] in TO_VISITOR else form.content
    return Kept(form.shard, event, content)


async def naming(context: AdminContext, sender: Sender) -> dict[str, Kept]:
    """The forms that may have the address anywhere in them, whether or not they may still be shown."""
    await context.control_state()
    await context.archiver.catch_up()
    return await context.content.read(await context.content.search(Query(sender.clue)))


async def with_linked(context: AdminContext, ids: Iterable[str]) -> set[str]:
    return {
        each for first, linked in (await context.audit.linked_to(ids)).items() for each in (first, *linked)
    }


async def retained(context: AdminContext, ids: Iterable[str]) -> list[str]:
    """Those of the deliveries whose content may still be shown, newest first."""
    rows = context.audit.find(Filters(ids=tuple(ids)), newest_first=True)
    return [row["id"] async for row in rows if is_retained(context, row)]
