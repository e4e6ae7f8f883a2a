from datetime import datetime
from unicodedata import normalize
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.starter import pinner_of, starter
from waybill import Submission
from waybill.config.examples import failed_examples
from waybill.config.load import load_settings
from waybill.domain import spelling
from waybill.domain.ids import new_id, normalise_reference, time_of
from waybill.domain.office import Office, parse_hours
from waybill.domain.spelling import Keywords, caseless

ZONE = ZoneInfo("America/New_York")


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZONE).timestamp() * 1000)


def routed(pinner, fields, when="2027-01-05T10:00", form="contact"):
    return pinner.pin(form, Submission(fields), at(when)).request.event


@pytest.fixture(scope="module")
def pinner(tmp_path_factory):
    edit = ("closed_dates = []", "closed_dates = [2027-01-18]")
    keywords = 'keywords = ["gas", "carbon monoxide", "notice period"]'
    rule = f'[[rules]]\nname = "words"\n{keywords}\nqueue = "emergency"\n[[rules]]'
    return pinner_of(starter(tmp_path_factory.mktemp("routing"), edit, ("[[rules]]", rule)))


@pytest.mark.parametrize(
    ("fields", "queue", "rule"),
    [
        ({"category": "repair"}, "maintenance", "category:repair"),
        ({" CATEGORY ": "\u00a0Repair "}, "maintenance", "category:repair"),
        ({"Category[]": "ＲＥＮＴ"}, "accounting", "category:rent"),
        ({"category": ["", "repair", "maintenance"]}, "maintenance", "category:repair"),
        ({"category": ["repair", "rent"]}, "review", "review:contradictory"),
        ([("category", "repair"), ("Category", "rent")], "review", "review:contradictory"),
        ({"category": ["repair", "parking"]}, "review", "review:unknown"),
        ({"category": "Emergency!!"}, "emergency", "category:emergency"),
        ({"category": ["Repair.", "¿repair ?", "repair…"]}, "maintenance", "category:repair"),
        ({"category": "?"}, "review", "review:unknown"),
        ({"category": "parking"}, "review", "review:unknown"),
        ({"category": " ", "message": "Hi"}, "review", "review:missing"),
        ({"message": "Hi"}, "review", "review:missing"),
        ({"category": "leasing", "notes": "GAS!"}, "emergency", "rule:words"),
        ({"category": "leasing", "_subject": "Carbon-\nmonoxide"}, "emergency", "rule:words"),
        ({"category": "leasing", "message": "Las Vegas, gasket"}, "leasing", "category:leasing"),
        ({"category": "leasing", "alarm": "carbon_monoxide"}, "emergency", "rule:words"),
        ({"category": "leasing", "alarm": "carbon\u2011monoxide"}, "emergency", "rule:words"),
        ({"category": "leasing", "_next": "https://example.com/gas-works"}, "leasing", "category:leasing"),
        ({"category": "leasing", "g-recaptcha-response": "03A-gAs_x"}, "leasing", "category:leasing"),
        ({"category": "leasing", "a": "notice", "b": "period"}, "leasing", "category:leasing"),
    ],
)
def test_a_form_is_owned_by_one_queue_under_a_named_rule(pinner, fields, queue, rule):
    event = routed(pinner, fields)
    assert (event.queue, event.rule) == (queue, rule)


def test_a_gas_smell_filed_under_leasing_at_night_reaches_on_call(pinner):
    event = routed(pinner, {"category": "leasing", "message": "I smell gas"}, "2027-01-05T02:00")
    assert "on-call@example.com" in event.recipients


@pytest.mark.parametrize(
    ("when", "is_open"),
    [
        ("2027-01-05T08:59", False),
        ("2027-01-05T09:00", True),
        ("2027-01-05T17:00", False),
        ("2027-07-06T16:59", True),
        ("2027-01-09T10:00", False),
        ("2027-01-18T10:00", False),
    ],
)
def test_office_hours_follow_the_property_s_clock_and_closed_dates(pinner, when, is_open):
    event = routed(pinner, {"category": "repair", "message": "Locked out"}, when)
    assert event.recipients == ("maintenance@example.com" if is_open else "on-call@example.com",)


def test_hours_can_run_past_midnight_and_the_end_of_the_week():
    office = Office(ZONE, tuple(parse_hours("Saturday-Sunday 22:00-06:00")), frozenset())
    times = ["2027-01-09T05:00", "2027-01-09T23:00", "2027-01-11T05:59", "2027-01-11T06:00"]
    assert [office.is_open(at(time)) for time in times] == [False, True, True, False]


def test_a_keyword_is_found_in_scripts_that_put_no_spaces_between_words():
    keywords = Keywords(["ガス", "gas", "газ"])
    texts = ["台所でガスの臭い", "厨房有gas味", "Пахнет ГАЗ!", "газета"]
    assert [keywords.found_in(caseless(text)) for text in texts] == [True, True, True, False]


def test_a_rule_needs_all_its_conditions_and_the_first_rule_wins(tmp_path):
    add = """
        [forms.other]
        [[rules]]
        name = "north"
        forms = "contact"
        when.building = { one_of = ["North Tower", 7] }
        when.category.equals = "repair"
        when.message.keywords = ["lift"]
        queue = "maintenance"
        to = "north@example.com"
    """
    pinner = pinner_of(starter(tmp_path, add=add))
    fields = {"Building": "north  tower", "category": "Repair", "message": "The lift is dirty"}
    assert routed(pinner, fields).recipients == ("north@example.com",)
    assert routed(pinner, {**fields, "Building": 7}).rule == "rule:north"
    assert routed(pinner, {**fields, "Building": "South"}).rule == "category:repair"
    assert routed(pinner, {**fields, "message": "Door", "more": "lift"}).rule == "category:repair"
    assert routed(pinner, fields, form="other").rule == "category:repair"
    assert routed(pinner, {**fields, "message": "The lift is on fire"}).rule == "rule:hazard"


def test_a_diversion_shows_in_the_rule_and_does_not_quarantine_an_emergency(tmp_path):
    path = starter(tmp_path, ('owner = "on-call"', 'owner = "on-call"\ndivert_to = "review"'))
    event = routed(pinner_of(path), {"category": "urgent", "_gotcha": "x"})
    assert (event.queue, event.recipients) == ("review", ("review@example.com",))
    assert (event.rule, event.quarantined) == ("category:urgent;diverted-from:emergency", False)
    assert list(failed_examples(load_settings(path))) == []


def test_an_example_without_a_time_must_hold_by_day_and_by_night(tmp_path):
    add = '[[examples]]\nfields = { category = "repair", message = "locked out" }\nqueue = "maintenance"'
    assert list(failed_examples(load_settings(starter(tmp_path, add=add)))) == [
        "examples[5]: with the office closed, it goes to emergency by rule:after-hours, not to maintenance."
    ]


@settings(derandomize=True, max_examples=50)
@given(st.integers(1, 2**48 - 2), st.binary(min_size=16, max_size=16), st.binary(min_size=16, max_size=16))
def test_ids_sort_by_time_and_survive_being_typed(now, first, second):
    made = new_id(now, first)
    assert made < new_id(now + 1, second)
    assert time_of(made) == now
    typed = f" #{made[:13]} - {made[13:]}\n".lower().replace("0", "o").replace("1", "l")
    assert normalise_reference(typed) == made


def test_another_producer_s_id_is_left_as_it_is():
    assert (normalise_reference(" ticket-10 "), time_of("ticket-10")) == ("ticket-10", 0)


def test_text_is_normalised_in_short_pieces_that_do_not_part_a_word(monkeypatch):
    lengths = []
    monkeypatch.setattr(
        spelling, "normalize", lambda form, text: lengths.append(len(text)) or normalize(form, text)
    )
    assert caseless("Fuite\u0301e " * 999) == "fuitée " * 999
    assert len(caseless("\u0301\u0316" * 9_999)) == 2 * 9_999
    assert max(lengths) < 200


def test_numbers_that_are_parted_otherwise_are_different_answers(tmp_path):
    rule = '[[rules]]\nname = "block"\nwhen.unit.equals = "1-12"\nqueue = "leasing"\n\n[[examples]]'
    config = starter(tmp_path)
    config.write_text(config.read_text().replace("[[examples]]", rule, 1))
    pinner = pinner_of(config)
    rules = [routed(pinner, {"unit": unit}).rule for unit in ("1-12", "1 – 12.", "11-2", "112")]
    assert rules == ["rule:block", "rule:block", "review:missing", "review:missing"]
