"""What the JSON API's requests may hold."""

from typing import Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from waybill.admin.operations.action_request import ActionRequest, Unusual, Verb, Whose
from waybill.admin.selection import Selection
from waybill.audit import Filters


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Which(_Body):
    """A delivery must meet all that are given. They travel in the body, since one may be an address."""

    ids: list[str] | None = Field(default=None, description="An empty list matches nothing.")
    queue: str = ""
    state: str = ""
    reason: str = Field(default="", description="The reason for its present state.")
    rule: str = ""
    form: str = ""
    feedback: str = ""
    handling: str = Field(default="", description="unacknowledged, acknowledged, closed or to_review.")
    template_revision: str = ""
    possible_hazard: bool = False
    reference: str = Field(default="", description="The visitor's short reference.")
    outcome: str = Field(
        default="",
        description="In the report: met, missed, undecided, withheld, counted, forward, linked or api.",
    )
    counted_in: str = Field(default="", description="The queue that the report counts it under.")
    missed_for: str = Field(default="", description="The cause that the report gives for its miss.")
    audit_fields: dict[str, str] = {}
    since: str = Field(
        default="", description="Of acceptance: a month, a date, an ISO 8601 time, or 24h for that long ago."
    )
    until: str = Field(default="", description="The same. A day, month or year is included to its end.")
    zone: str = "UTC"
    email: str = Field(default="", description="The visitor's address, while their content is kept.")
    text: str = Field(default="", description="Words that its kept content has. The search is recorded.")

    def selection(self, actor: str = "") -> Selection:
        filters = msgspec.convert(self.model_dump(exclude={"email", "text"}), Filters)
        return Selection(filters, self.email, self.text, actor)


class Search(_Body):
    which: Which = Which()
    limit: int | None = Field(default=None, ge=1)
    newest_first: bool = False


class Export(_Body):
    which: Which = Which()
    format: Literal["csv", "jsonl", "parquet"] = "csv"


class Report(_Body):
    which: Which = Which()
    period: str = "month"
    by: str = Field(default="", description="An audit field, such as building, to have lines for.")
    totals: bool = Field(
        default=False, description="Adds lines with an empty queue or period. CSV always has them."
    )
    format: Literal["json", "csv"] = "json"


class Offers(_Body):
    which: Which


class Act(_Body):
    action: Verb
    which: Which
    reason: str = ""
    to: str = Field(default="", description="The queue, for `reassign`.")
    current_template: bool = False
    recipients: Whose | None = Field(
        default=None,
        description="For `replay` and `send_again`. Needed if the settings' recipients have changed.",
    )
    include: list[Unusual] = Field(default=[], description="What filters would otherwise pass over.")
    dry_run: bool = False
    counted_at: str = Field(
        default="",
        description="From the answer to this same request as a dry run, within an hour, to do exactly what it said.",
    )

    def request(self, actor: str) -> ActionRequest:
        options = self.model_dump(include={"action", "to", "current_template", "recipients"})
        return ActionRequest(
            selection=self.which.selection(actor), include=frozenset(self.include), **options
        )


class PauseOrder(_Body):
    reason: str
    lasting: str = Field(default="", description="Such as 2h. Without it, until it is resumed.")
    replace: bool = Field(
        default=False, description="Replace a pause that stands. Without it, that one stays."
    )


class ResumeOrder(_Body):
    rate: float = Field(default=0, description="Emails a second until it has caught up.")
    paused_since: str | None = Field(
        default=None, description="From `status`, to end that pause and no later one."
    )


class Unsuppress(_Body):
    which: str = Field(description="An address, or the id of the delivery whose email came back.")
    reason: str


class Sql(_Body):
    query: str
