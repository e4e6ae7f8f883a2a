"""Who receives a reassigned delivery: its row in the new queue's sheet, or else that queue's own `to`."""

from contextlib import suppress

from msgspec.structs import replace

from waybill.admin.contents import Kept, Requests, in_lanes
from waybill.admin.desk import Desk
from waybill.config.taxonomy import sheets_of
from waybill.domain.commands import Command
from waybill.domain.routing import sheet_recipients
from waybill.domain.submission import read_form
from waybill.errors import SubmissionError
from waybill.schemas import topics
from waybill.schemas.clickhouse import Row


class Addresser:
    """For one command. It reads content only if the new queue has a sheet for the delivery's form."""

    def __init__(self, desk: Desk, command: Command, requests: Requests) -> None:
        self._desk = desk
        self._command = command
        self._requests = requests
        self._sheets = {form: sheets_of(desk.settings, form, command.queue) for form in desk.settings.forms}
        self._in_lanes: dict[int, dict[str, tuple[str, ...]]] = {}

    async def command_for(self, row: Row) -> Command:
        sheets = self._sheets.get(row["form"])
        if sheets is None or not sheets.rules:
            return self._command
        if kept := await self._requests.find(row):
            recipients = self._recipients(kept)
        else:
            recipients = (await self._of_open(row["shard"])).get(row["id"], ())
        return replace(self._command, recipients=recipients or self._command.recipients)

    async def _of_open(self, shard: int) -> dict[str, tuple[str, ...]]:
        """For those that `requests` has let go. Lanes have no index, so they are read once for all."""
        if shard not in self._in_lanes:
            lanes = topics.lanes(self._desk.control.board.queues)
            self._in_lanes[shard] = {
                kept.event.delivery_id: recipients
                async for kept in in_lanes(self._desk.log, shard, lanes)
                if (recipients := self._recipients(kept))
            }
        return self._in_lanes[shard]

    def _recipients(self, kept: Kept) -> tuple[str, ...]:
        if sheets := self._sheets.get(kept.event.form):
            with suppress(SubmissionError):  # an erased form is empty
                answers = read_form(kept.content.fields, kept.content.files).answers
                return sheet_recipients(sheets, answers, max(self._command.at, kept.event.send_at))
        return ()
