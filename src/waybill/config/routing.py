"""`[office]`, `[[rules]]` and `[[examples]]`"""

from datetime import date, datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, ConfigDict, Field, model_validator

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
    when: dict[str, ConditionSettings] = {}
    """A condition for each field named."""
    office: Literal["open", "closed"] | None = None
    """Only during office hours, or only outside them."""
    forms: Several[str] = []
    """Only for these forms."""

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.keywords or self.when or self.office or self.forms):
            raise ValueError("it would take every form; give it keywords, when, office or forms")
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
