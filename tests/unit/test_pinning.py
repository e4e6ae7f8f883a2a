from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from werkzeug.datastructures import MultiDict

from tests.support.starter import pinner_of, starter
from waybill import Submission, SubmissionError, TooLargeError, UnknownFormError
from waybill.domain.content import File, Request
from waybill.domain.form_fields import MAX_FIELDS, MAX_TEXT_BYTES, parse_json
from waybill.domain.submission import MAX_FILES
from waybill.rendering import Renderer
from waybill.schemas import codec

TODAY = datetime(2027, 1, 5, 15, tzinfo=UTC)
NOW = int(TODAY.timestamp() * 1000)
FORM = {"category": "repair", "message": "The tap drips"}
PHOTO = File("tap.jpg", "image/jpeg", 10, "a" * 64)


@pytest.fixture(scope="module")
def pinner(tmp_path_factory):
    edit = ('category_field = "category"', 'audit_fields = ["building"]\n[forms.other]')
    return pinner_of(starter(tmp_path_factory.mktemp("pinning"), edit))


@pytest.fixture(scope="module")
def pin(pinner):
    return lambda fields, form="contact", **more: pinner.pin(form, Submission(fields, **more), NOW)


def shown(pinned):
    return [(field.name, field.value) for field in pinned.request.content.fields]


def test_ownership_is_pinned_in_the_record(pin, pinner):
    event = codec.decode(pin(FORM).value, Request).event
    assert (event.at, event.owner, event.delivery_key) == (NOW, "maintenance-team", event.delivery_id)
    assert event.template_revision == pinner.templates["maintenance"].revision
    assert event.settings_revision == pinner.revision.revision


def test_nested_json_is_flattened_in_order_with_nothing_dropped(pin):
    text = '{"z": {"b": 1.50, "a": null}, "r[]": ["x", true], "z": [{"n": 1}, {"n": 1e999}], "e": {}}'
    assert shown(pin(parse_json(text))) == [
        *[("z.b", "1.50"), ("z.a", ""), ("r", "x"), ("r", "true")],
        *[("z.1.n", "1"), ("z.2.n", "1e999"), ("e", "")],
    ]


def test_a_framework_s_form_keeps_its_repeated_values(pin):
    assert shown(pin(MultiDict([("room", "hall"), ("room", "bath")]))) == [("room", "hall"), ("room", "bath")]


def test_control_fields_steer_the_email_and_are_not_shown(pin):
    pinned = pin(
        {"_subject": "A\r\nB", "_next": "/x", "_gotcha": "", "cf-turnstile-response": "t", "_my": "1"}
    )
    assert (shown(pinned), pinned.request.content.subject) == ([("_my", "1")], "A B")


@pytest.mark.parametrize(
    ("fields", "address", "name"),
    [
        ({"E-mail": " Ann@Bücher.de ", "Your Name": "Ann"}, "Ann@xn--bcher-kva.de", "Ann"),
        ({"email": "a@example.com", "_replyto": "b@example.com"}, "b@example.com", ""),
        ({"email": "a@example.com", "_replyto": "nope"}, "a@example.com", ""),
        ({"email": '"Lee, Ann" <a@example.com>'}, "a@example.com", "Lee, Ann"),
        ({"email": "a@example.com", "first_name": "A", "lastName": "B"}, "a@example.com", "A B"),
        ({"email": "a@example.com", "name": "boss@example.com"}, "a@example.com", ""),
        ({"email": "a@example.com\nBcc: b@example.com"}, "", ""),
        ({"email": "a@example.com, b@example.com"}, "", ""),
        ({"_replyto": "ann@gmail"}, "", ""),
    ],
)
def test_only_a_usable_address_is_replied_to_and_any_is_shown(pin, fields, address, name):
    pinned = pin(fields)
    assert (pinned.request.content.reply_to, pinned.request.content.reply_name) == (address, name)
    assert [value for _, value in shown(pinned)] == list(fields.values())


def test_a_suspect_form_is_quarantined_unless_it_is_an_emergency(pin):
    spam = pin({**FORM, "_gotcha": "x"}).request.event
    unchecked = pin(FORM, suspect="challenge").request.event
    urgent = pin({"message": "I smell gas", "_gotcha": "x"}).request.event
    marks = [(event.suspect, event.quarantined) for event in (spam, unchecked, urgent)]
    assert marks == [("honeypot", True), ("challenge", True), ("honeypot", False)]


def test_only_a_true_repeat_has_the_same_kafka_key(pin):
    assert pin(FORM).key == pin({**FORM, "cf-turnstile-response": "new"}).key == pin(FORM, key=" ").key
    assert pin(FORM, key="k").key == pin({"message": "other"}, key="k").key
    different = [
        pin(FORM),
        pin(FORM, "other"),
        pin(FORM, key="k"),
        pin(FORM, "other", key="k"),
        pin(FORM, files=[PHOTO]),
        pin(FORM, send_at=TODAY + timedelta(days=1)),
        pin({**FORM, "_gotcha": "x"}),
        pin({**FORM, "_subject": "x"}),
        pin({"a": "bc"}),
        pin({"ab": "c"}),
    ]
    assert len({pinned.key for pinned in different}) == len(different)
    assert [pinned.request.keyed for pinned in different[:3]] == [False, False, True]


def test_the_audit_gets_only_the_listed_fields_and_only_so_much(pin):
    assert pin({**FORM, "Building": "N" * 999}).request.event.audit_fields == {"building": "N" * 100}


def test_a_send_time_is_never_made_earlier_and_a_past_one_is_now(pin):
    assert pin(FORM, send_at=TODAY + timedelta(microseconds=1)).request.event.send_at == NOW + 1
    assert pin(FORM, send_at=TODAY - timedelta(days=1)).request.event.send_at == 0


def nested(depth):
    return {"a": nested(depth - 1)} if depth else "x"


@pytest.mark.parametrize(
    ("fields", "more", "kind", "field"),
    [
        ({"message": "x" * 200_001}, {}, TooLargeError, "message"),
        ({"a": "x", "b": "語" * 90_000}, {}, TooLargeError, "b"),
        ({"n" * 501: "x"}, {}, TooLargeError, "n" * 500),
        ({"a": ["x"] * (MAX_FIELDS + 1)}, {}, TooLargeError, None),
        (nested(9), {}, TooLargeError, ".".join("a" * 8)),
        ({"a": "x", "b": "\ud83d"}, {}, SubmissionError, "b"),
        ({"\ud83d": "x"}, {}, SubmissionError, "?"),
        ({"a": "x\0"}, {}, SubmissionError, "a"),
        ({"a": b"x"}, {}, SubmissionError, "a"),
        ({"a": " ", "_next": "/"}, {}, SubmissionError, None),
        ([FORM], {}, SubmissionError, None),
        (FORM, {"key": "k" * 257}, SubmissionError, None),
        (FORM, {"files": [PHOTO] * (MAX_FILES + 1)}, TooLargeError, None),
        (FORM, {"send_at": TODAY + timedelta(days=30, seconds=1)}, SubmissionError, "send_at"),
        (FORM, {"send_at": TODAY.replace(tzinfo=None)}, SubmissionError, "send_at"),
        (FORM, {"form": "contcat"}, UnknownFormError, None),
    ],
)
def test_a_bad_submission_gets_a_typed_error_that_names_its_field(pin, fields, more, kind, field):
    with pytest.raises(SubmissionError) as caught:
        pin(fields, **more)
    assert (type(caught.value), caught.value.field) == (kind, field)


@pytest.mark.parametrize("text", ["[" * 100_000, "[1]", '{"a": 1', ""], ids=len)
def test_json_that_is_no_object_of_fields_is_refused(text):
    with pytest.raises(SubmissionError, match="JSON"):
        parse_json(text)


def test_the_largest_form_is_accepted_and_can_be_rendered(pin, pinner):
    pinned = pin([("q", '"' * (MAX_TEXT_BYTES // MAX_FIELDS - 3))] * MAX_FIELDS, files=[PHOTO] * 10)
    email = Renderer(pinner.templates["review"]).render(pinned.request.event, pinned.request.content)
    assert email.html.count("&quot;") > MAX_TEXT_BYTES * 0.99


def test_a_forwarded_delivery_is_new_linked_and_repeats_only_itself(pin, pinner):
    original = pin({"category": "parking"}).request
    first, again = (pinner.forward(original.event, original.content, "leasing", NOW) for _ in range(2))
    event = first.request.event
    assert (event.forwarded_from, event.recipients) == (original.event.delivery_id, ("leasing@example.com",))
    assert event.delivery_key == event.delivery_id != original.event.delivery_id
    assert first.key == again.key != pinner.forward(original.event, original.content, "accounting", NOW).key


AWKWARD = ["\r\n", "\u2028", "\x85", "=?utf-8?q?=0A?=", "<b>", '"', "\\", ",", "a@example.com", "\ud800", "é"]
TEXT = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=4).map("".join)
NAMES = st.sampled_from(["name", "email", "_replyto", "_subject", "category", "building"]) | TEXT
VALUES = st.recursive(
    TEXT | st.none() | st.floats(), lambda v: st.lists(v) | st.dictionaries(NAMES, v), max_leaves=4
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.dictionaries(NAMES, VALUES, max_size=5))
def test_any_form_is_refused_by_name_or_becomes_a_safe_email(pin, pinner, fields):
    with suppress(SubmissionError):
        request = codec.decode(pin({"email": "a@example.com", **fields}).value, Request)
        email = Renderer(pinner.templates["review"]).render(request.event, request.content)
        message = EmailMessage()
        message["Subject"], message["Reply-To"] = email.subject, email.reply_to
        parsed = message_from_bytes(message.as_bytes(), policy=policy.default)
        assert list(parsed) == ["Subject", "Reply-To"]
        assert len(parsed["Reply-To"].addresses) == bool(request.content.reply_to)
        assert email.html.count("<b>") == len(request.content.fields)


@pytest.mark.parametrize("suspect", [True, 1, b"akismet", ["akismet"], "\ud800", "x" * 101])
def test_a_spam_check_with_no_usable_name_is_refused_before_its_batch_is_encoded(pin, suspect):
    with pytest.raises(SubmissionError, match="name of a spam check") as caught:
        pin(FORM, suspect=suspect)
    assert caught.value.field == "suspect"


@pytest.mark.parametrize(("suspect", "kept"), [(None, ""), (False, ""), ("akismet", "akismet")])
def test_a_spam_check_is_recorded_by_name(pin, suspect, kept):
    event = codec.decode(pin(FORM, suspect=suspect).value, Request).event
    assert (event.suspect, event.quarantined) == (kept, bool(kept))


@pytest.mark.parametrize(("value", "trips"), [(False, False), (None, False), (" ", False), (True, True)])
def test_an_unticked_honeypot_is_not_filled_in(pin, value, trips):
    assert pin({**FORM, "_gotcha": value}).request.event.quarantined == trips


def test_a_form_sent_again_without_its_hidden_fields_is_a_repeat(pin):
    form = {**FORM, "_replyto": "ann@example.org"}
    assert pin({**form, "_charset_": "UTF-8"}).key == pin(form).key


def test_a_scheduled_form_sent_again_after_its_time_is_a_repeat(pinner):
    scheduled = Submission(FORM, send_at=TODAY + timedelta(minutes=1))
    assert pinner.pin("contact", scheduled, NOW).key == pinner.pin("contact", scheduled, NOW + 90_000).key
