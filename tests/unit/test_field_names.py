"""Addresses, names and subjects as phones and form builders send them."""

import pytest

from waybill.domain.content import Content, Field
from waybill.domain.form_fields import flatten
from waybill.domain.form_reading import read_form, unusable_address, written_from

ANN = "ann@example.org"
ANSWERS = {"Name": "Ann Lee", "Email": ANN, "Category": "repair", "Message": "The tap drips"}
PASTED = [f"{ANN}\u200b", f"\u202a{ANN}\u202c", f"\ufeff {ANN}\xa0", f"{ANN}.", "ann\uff20exam\xadple.org"]


def read(fields):
    return read_form(flatten(fields), ())


def named(pattern):
    return {pattern.format(name.lower()): value for name, value in ANSWERS.items()}


WRAPPED = [
    named("contact[{}]") | {"form_type": "contact", "utf8": "✓"},
    named("form_fields[{}]") | {"post_id": "7"},
    named("fields[{}][value]")
    | {"form[id]": "7", "form[name]": "Contact us", "fields[email][type]": "email"},
    named("site[repair][{}]"),
    named("tenant[{}]") | {"landlord[email]": "lee@example.org"},
    {"triggerType": "form_submission", "payload": {"name": "Contact us", "data": ANSWERS}},
    {"name": "Contact us", "site": "7", "data": ANSWERS},
    {"enquiry": ANSWERS},
]


@pytest.mark.parametrize("typed", PASTED)
def test_a_pasted_address_is_read_as_its_writer_saw_it(typed):
    assert read({"email": typed}).content.reply_to == ANN


@pytest.mark.parametrize("fields", WRAPPED)
def test_fields_inside_a_builders_group_keep_their_meaning(fields):
    content, answers, _ = read(fields)
    assert (content.reply_name, content.reply_to, answers["category"]) == ("Ann Lee", ANN, ["repair"])
    assert content.fields == tuple(flatten(fields))
    assert list(answers.values()).count(["The tap drips"]) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"contact[email]": ANN, "category": "repair", "message": "The tap drips"},
        {"form_fields[email]": ANN, "category": "repair", "message": "The tap drips"},
        {"tenant[email]": ANN, "request[category]": "repair", "guarantor[email]": "bo@example.org"},
        {"name": "Ann", "contact[email]": ANN, "contact[category]": "repair"},
    ],
)
def test_a_form_that_is_only_partly_grouped_has_its_address_and_category(fields):
    content, answers, _ = read(fields)
    assert (content.reply_to, answers["category"]) == (ANN, ["repair"])


def test_settings_can_still_name_a_field_in_full_and_its_controls_still_steer():
    content, answers, honeypot = read(named("contact[{}]") | {"contact[_gotcha]": "x"})
    assert answers.get("contactcategory") == answers["contactcategory"] == ["repair"]
    assert (honeypot, len(content.fields), "contactunit" in answers) == (True, 4, False)


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "Bo", "message": "Hello", "landlord": {"name": "Ann", "email": ANN}},
        {"landlord[email]": "bo@example.org", "guarantor[email]": ANN},
        {"tenant_email": "bo@example.org", "details": "Hello", "guarantor": {"name": "Ann", "email": ANN}},
    ],
)
def test_another_persons_address_is_not_taken_for_the_visitors(fields):
    assert read(fields).content.reply_to == ""


@pytest.mark.parametrize(
    "fields", [*WRAPPED, *({name: typed} for typed in PASTED for name in ("email", "Write to"))]
)
def test_a_form_that_was_stored_with_no_reply_to_is_found_by_its_address(fields):
    stored = Content(fields=tuple(flatten(fields)))
    assert (written_from(stored, ANN), written_from(stored, "lee@example.org")) == (True, False)


def test_an_address_that_mail_cannot_reach_is_named():
    assert unusable_address(read({"email": "ann@gmail"}).content) == "ann@gmail"
    assert unusable_address(read({"_replyto": "ann at home"}).content) == "ann at home"
    assert unusable_address(read({"email": ANN}).content) == unusable_address(read({"a": "b"}).content) == ""
    assert written_from(read({"email": "Ann@gmail"}).content, "ann@gmail")


@pytest.mark.parametrize(
    ("subject", "filled"),
    [
        ("From {{ name }}, {{Unit Number}}", "From Ann {{ unit_number }} Bcc: x, 4"),
        ("About {{ blank }}{{ _replyto }}", f"About {ANN}"),
        ("{{ 7*7 }} {{ csrf_token }}", "{{ 7*7 }} {{ csrf_token }}"),
    ],
)
@pytest.mark.parametrize("name", ["subject", "_subject"])
def test_a_subject_takes_the_values_of_the_fields_that_it_names(name, subject, filled):
    others = {"name": "Ann {{ unit_number }}\nBcc: x", "unit_number": "4", "blank": "", "_replyto": ANN}
    content = read({name: subject, "csrf_token": "secret"} | others).content
    assert content.subject == filled
    assert (Field("subject", filled) in content.fields) == (name == "subject")
