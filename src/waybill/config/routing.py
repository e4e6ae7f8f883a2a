"""`[office]`, `[[rules]]` and `[[examples]]`"""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from waybill.config.values import Address, Name, Section, Several
from waybill.domain.office import Office, parse_hours
from waybill.domain.spelling import fold


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write it like America/Chicago") from None
    return name


def _hours(text: str) -> str:
    parse_hours(text)
    return text


def _words(text: str) -> str:
    if not fold(text):
        raise ValueError("it is blank")
    return text


Words = Annotated[str, AfterValidator(_words)]


class OfficeSettings(Section):
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The property's time zone, such as `America/Chicago`. A rule that uses `office` needs it set."""
    hours: Several[Annotated[str, AfterValidator(_hours)]] = ["mon-fri 09:00-17:00"]
    """When the office is open."""
    closed_dates: list[date] = []
    """Days on which it is closed all day."""

    def office(self) -> Office:
        shifts = tuple(shift for text in self.hours for shift in parse_hours(text))
        return Office(ZoneInfo(self.timezone), shifts, frozenset(self.closed_dates))

    def instant(self, when: datetime) -> datetime:
        """A time written without a zone is the property's."""
        return when if when.tzinfo else when.replace(tzinfo=ZoneInfo(self.timezone))


class ConditionSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    equals: Words | None = None
    """The field's whole value, in any case or spacing."""
    one_of: Several[Words] = []
    """Any of these values."""
    keywords: Several[Words] = []
    """Any of these words or phrases, whole, anywhere in the field."""

    @property
    def values(self) -> list[str]:
        return [self.equals] if self.equals else self.one_of

    @model_validator(mode="after")
    def _tests_one_thing(self) -> Self:
        if sum(map(bool, (self.equals, self.one_of, self.keywords))) != 1:
            raise ValueError("give exactly one of equals, one_of and keywords")
        return self


class RuleSettings(Section):
    name: Name
    """`why` shows it as `rule:NAME`."""
    queue: str
    """Where a form goes when every condition below holds."""
    to: Several[Address] = Field(default=[], max_length=50)
    """Recipients in place of the queue's."""
    keywords: Several[Words] = []
    """Any of these words or phrases, whole, in any field."""
    unless: Several[Words] = []
    """None of these words or phrases is in what the visitor wrote."""
    hazards: bool = False
    """The built-in detector finds a hazard, such as gas, fire or a flood, in what the visitor wrote."""
    when: dict[str, ConditionSettings] = {}
    """A condition for each field named."""
    office: Literal["open", "closed"] | None = None
    """Only during office hours, or only outside them."""
    forms: Several[str] = []
    """Only for these forms."""
    sheet: Path | None = None
    """A CSV file with recipients for each value of the field `by`. The rule applies only to values that have a row."""
    by: Words | None = None
    """With `sheet`: the form's field that picks the row, such as the building."""
    by_column: Words | None = None
    """With `sheet`: the column of that field's values, if its heading is not `by`."""
    to_column: Words | None = None
    """With `sheet`: the column of addresses."""

    _rows: dict[str, list[str]] = PrivateAttr(default={})

    @property
    def rows(self) -> dict[str, list[str]]:
        """What `sheet` held when the settings were loaded."""
        return self._rows

    def with_rows(self, rows: dict[str, list[str]]) -> Self:
        rule = self.model_copy()
        rule._rows = rows
        return rule

    @model_serializer(mode="wrap")
    def _with_its_model(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        """Another model routes otherwise, so it must make another revision of the settings."""
        from waybill.config.hazards import model_revision

        pinned = {"hazard_model": model_revision()} if self.hazards and not info.exclude_unset else {}
        return {**dump(self), **pinned}

    @model_validator(mode="after")
    def _has_a_whole_sheet(self) -> Self:
        needed = (self.sheet, self.by, self.to_column)
        if (any(needed) or self.by_column) and not all(needed):
            raise ValueError("sheet, by and to_column go together; give all three")
        if self.sheet and self.keywords:  # every row would search the whole form again
            raise ValueError("with a sheet, name the field to search, as in when.message.keywords")
        if self.sheet and self.unless:
            raise ValueError("a rule with a sheet cannot have unless; put a rule for those words before it")
        if self.sheet and self.to:
            raise ValueError("give to or sheet, not both; a later rule can take the values that have no row")
        return self

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.keywords or self.hazards or self.when or self.office or self.forms or self.sheet):
            raise ValueError("it would take every form; give it keywords, hazards, when, office or forms")
        return self


class ExampleSettings(Section):
    fields: dict[str, Any]
    """A form as someone might fill it in."""
    form: str = ""
    """The form's name. The default is the first."""
    at: datetime | None = None
    """When it arrives. Without this, the example must hold with the office both open and closed."""
    queue: str
    """The queue that must own it."""
    rule: str = ""
    """The rule that must choose it, as `why` shows it."""
    to: Several[Address] = []
    """Addresses that must be among its recipients."""

    def allows(self, rule: str) -> bool:
        return self.rule in ("", rule, rule.removeprefix("rule:"))
