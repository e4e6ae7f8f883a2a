"""Gathers a case file's forms, a page at a time, and streams the zip. The API and the console both call it."""

import math
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from starlette.responses import Response, StreamingResponse

from waybill.admin.case_file import page
from waybill.admin.case_file.archive import Entry, safe_name, zipped
from waybill.admin.case_file.case import Case, Upload, case_of, rule_definition
from waybill.admin.case_file.emails import emails_sent
from waybill.admin.case_file.revisions import Revisions
from waybill.admin.content_lookup import Kept, rows_of
from waybill.admin.content_viewing import file_parts, read_many, why_missing
from waybill.admin.context import AdminContext
from waybill.admin.legal_holds import holds
from waybill.admin.selection import Selection, checked_filters
from waybill.audit import Filters, NotFoundError
from waybill.audit.export import started
from waybill.audit.wording import iso
from waybill.config.receipt_content import receipt_content
from waybill.domain.content import Content, Field, File
from waybill.domain.events import TO_VISITOR
from waybill.domain.file_types import is_executable, shown_name
from waybill.errors import SettingsError
from waybill.schemas.clickhouse import Row

T = TypeVar("T")

FORMS_PER_PAGE = 250
_RUNS_IN_A_BROWSER = (".htm", ".html", ".mht", ".mhtml", ".shtml", ".svg", ".svgz", ".xht", ".xhtml", ".xml")


class Manifest(Struct, kw_only=True):
    made_at: str
    made_by: str
    office_timezone: str
    filters: dict[str, str]
    access_request: bool
    forms: int
    pages: int


async def case_file(context: AdminContext, selection: Selection, actor: str) -> Response:
    """A linked delivery stands for its whole case. Each form's reading is on record before it is sent."""
    if selection.is_everything:
        raise SettingsError("Name the forms: give their ids, or at least one filter such as a date.")
    await context.control_state()
    filters = await checked_filters(context, selection, looking=True)
    ids = await _first_deliveries(context, filters)
    if not ids:
        raise NotFoundError("No form matches, so there is no case file.")
    writer = _Writer(context, _manifest(context, selection, actor, len(ids)))
    made_at = datetime.fromisoformat(writer.manifest.made_at).astimezone(writer.office)
    _, pieces = await started(zipped(writer.entries(ids), made_at))
    headers = {
        "content-disposition": f'attachment; filename="case-file-{made_at:%Y-%m-%d-%H%M}.zip"',
        "x-waybill-forms": str(len(ids)),
    }
    return StreamingResponse(pieces, headers=headers, media_type="application/zip")


async def _first_deliveries(context: AdminContext, filters: Filters) -> list[str]:
    """In format 1, a forward of a forward names only its parent, so this may take more than one step."""
    firsts: set[str] = set()
    followed: set[str] = set()
    while filters.ids != ():
        parents: set[str] = set()
        async for row in context.audit.find(filters):
            (parents if row["case_id"] else firsts).add(row["case_id"] or row["id"])
        filters = Filters(ids=tuple(parents - firsts - followed))
        followed |= parents
    return sorted(firsts)


def _manifest(context: AdminContext, selection: Selection, actor: str, forms: int) -> Manifest:
    filters = selection.filters
    given = msgspec.structs.asdict(filters) | {"sent from": selection.email, "words": selection.text}
    named = {name: str(value) for name, value in given.items() if value and name not in ("ids", "zone")}
    named.pop("audit_fields", None)
    return Manifest(
        made_at=iso(context.clock.now()),
        made_by=actor,
        office_timezone=context.settings.office.timezone,
        filters=named | dict(filters.audit_fields),
        access_request=bool(selection.email),
        forms=forms,
        pages=math.ceil(forms / FORMS_PER_PAGE),
    )


class _Writer:
    """Gives the entries of one zip. It holds only one page of forms at a time."""

    def __init__(self, context: AdminContext, manifest: Manifest) -> None:
        self.manifest = manifest
        self.office = ZoneInfo(manifest.office_timezone)
        self._context = context
        # The settings name every member of staff and may quote other people's forms.
        self._revisions = Revisions(context.audit, with_settings=not manifest.access_request)

    async def entries(self, ids: list[str]) -> AsyncIterator[Entry]:
        for start in range(0, len(ids), FORMS_PER_PAGE):
            async for entry in self._page(ids[start : start + FORMS_PER_PAGE], start):
                yield entry
        for entry in self._revisions.entries():
            yield entry
        yield "manifest.json", _json(self.manifest)

    async def _page(self, ids: list[str], start: int) -> AsyncIterator[Entry]:
        context = self._context
        rows = await rows_of(context, ids)
        cases = [case_of(stories, self.office) for stories in await _stories(context, ids)]
        held, kept = await holds(context), await self._read(cases, rows)
        for number, case in enumerate(cases, start + 1):
            folder = f"forms/{safe_name(number, case.id)}"
            await self._revisions.load(case.deliveries)
            case.legal_hold = msgspec.to_builtins(_first_in(held, case))
            if not self.manifest.access_request:
                case.rule_definition = rule_definition(
                    case.rule, self._revisions.settings(case.deliveries[0])
                )
            if form := _first_in(kept, case):
                async for entry in self._content(case, form.content, folder):
                    yield entry
            else:
                case.content_missing = why_missing(self._context, rows[case.id])
            yield f"{folder}/case.json", _json(case)
        number = start // FORMS_PER_PAGE + 1
        shown: dict[str, Any] = {"manifest": self.manifest, "revisions": self._revisions.paths()}
        yield page.page_name(number), page.render(self.office, number=number, cases=cases, **shown)

    async def _read(self, cases: list[Case], firsts: dict[str, Row]) -> dict[str, Kept]:
        """A forward has a retention of its own, so it may have the words after the first has lost them."""
        context, actor = self._context, self.manifest.made_by
        kept = await read_many(context, firsts.values(), actor)
        linked = [story for case in cases if case.id not in kept for story in case.deliveries[1:]]
        others = await rows_of(context, [story["id"] for story in linked if story["cause"] not in TO_VISITOR])
        return kept | await read_many(context, others.values(), actor)

    async def _content(self, case: Case, content: Content, folder: str) -> AsyncIterator[Entry]:
        """Adds it to the case, and gives the files that the case then names."""
        case.fields = _written(content, with_bcc=not self.manifest.access_request)
        case.files_not_received = content.not_received
        for number, file in enumerate(content.files, 1):
            path = ""
            if parts := await file_parts(self._context, file):
                yield (path := f"{folder}/files/{_file_name(number, file)}"), parts
            case.files.append(
                Upload(filename=shown_name(file), size=file.size, sha256=file.sha256, path=path)
            )
        for story in case.deliveries:
            source = content
            if story["cause"] in TO_VISITOR:
                source = receipt_content(
                    self._context.settings, case.deliveries[0]["queue"], content.reply_to
                )
            case.emails += emails_sent(self._context, story, source, self._revisions.settings(story))
        for number, email in enumerate(case.emails, 1):
            if email.html:
                email.path = f"{folder}/email-{number}.html"
                yield email.path, f"<!doctype html>{page.POLICY}{email.html}".encode()


def _first_in(by_delivery: Mapping[str, T], case: Case) -> T | None:
    return next((by_delivery[each["id"]] for each in case.deliveries if each["id"] in by_delivery), None)


def _written(content: Content, *, with_bcc: bool) -> tuple[Field, ...]:
    """A program's email has no fields, and may never have been sent."""
    if (message := content.message) is None:
        return content.fields
    parts = {
        "From": message.sender,
        "To": ", ".join(message.to),
        "Cc": ", ".join(message.cc),
        "Bcc": ", ".join(message.bcc) if with_bcc else "",
        "Subject": content.subject,
        "Text": message.text or message.html,
    }
    return tuple(Field(name, value) for name, value in parts.items() if value)


async def _stories(context: AdminContext, ids: list[str]) -> list[list[Row]]:
    """For each case, what `why` says of its first delivery and then of each linked one."""
    firsts = await context.audit.stories(ids)
    wanted = [link["id"] for first in firsts for link in first["linked"]]
    linked = {story["id"]: story for story in await context.audit.stories(wanted)}
    return [[first, *(linked[link["id"]] for link in first["linked"])] for first in firsts]


def _file_name(number: int, file: File) -> str:
    """What would run when it is opened gets an ending that nothing opens."""
    name = safe_name(number, shown_name(file))
    return f"{name}.unsafe" if is_executable(file) or name.lower().endswith(_RUNS_IN_A_BROWSER) else name


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"
