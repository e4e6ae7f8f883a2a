"""The acknowledgement link, and what is rendered for an escalation, a copy, a pager, a receipt and a program."""

import re

import pytest
from msgspec.structs import replace

from tests.support.starter import starter
from waybill.config.load import load_settings
from waybill.domain.attaching import Terms
from waybill.domain.content import Content, Field, File, Message
from waybill.domain.control import SigningKey, TemplateRevision
from waybill.domain.events import DeliveryRequested
from waybill.domain.ids import RANDOM_BYTES, new_id
from waybill.domain.links import read_ack_token
from waybill.errors import SettingsError
from waybill.rendering import Renderer, RenderError
from waybill.templates import load_templates

KEYS = {"a": SigningKey("a", b"k" * 32)}
TERMS = Terms(public_url="https://forms.example.com", keys=KEYS, shard=3)
OWN = TemplateRevision(
    revision="r",
    name="own",
    subject="Gas",
    text="{{ field.message }}{{ forwarded_from }}",
    html="<html><body><p>{{ field.message }}</p></BODY>\n</html>\n",
)
PINNED = DeliveryRequested(
    delivery_id="d2",
    at=1_799_161_200_000,
    form="contact",
    queue="emergency",
    owner="on-call",
    recipients=("staff@example.com",),
    rule="hazard",
    settings_revision="",
    template_revision="r",
    delivery_key="d2",
    reference="ABCD-1234",
)
FORM = Content(
    fields=(Field("message", "MARKER smells gas"), Field("room", "hall"), Field("room", "stairs")),
    reply_to="ann@example.org",
    reply_name="MARKER",
    subject="MARKER",
)
MESSAGE = Message(
    sender="app@example.com", to=("a@example.org",), cc=("b@example.org",), bcc=("c@example.org",), text="Hi"
)


def render(content=FORM, terms=TERMS, template=OWN, **pinned):
    return Renderer(template).render(replace(PINNED, **pinned), content, terms)


def linked(cause, **more):
    return render(cause=cause, case_id="d1", forwarded_from="d1", **more)


def tokens(text):
    return re.findall(r"https://forms\.example\.com/ack/([\w-]+)", text)


def test_any_template_gets_the_same_link_in_both_parts_and_on_every_try():
    email = render()
    (token,) = tokens(email.text)
    link = read_ack_token(KEYS, token)
    assert (link.delivery_id, link.shard) == ("d2", 3)
    assert tokens(email.html.partition("</BODY>")[0]) == [token]
    assert render() == email


def test_a_site_with_no_public_url_mails_no_link():
    email = render(terms=replace(TERMS, public_url=""))
    assert "ack" not in (email.text + email.html).lower()


@pytest.mark.parametrize(
    ("cause", "subject", "words"),
    [("escalation", "ESCALATED: Gas", "escalated to you"), ("copy", "Gas", "is a copy")],
)
def test_an_escalation_or_a_copy_says_why_it_came_and_is_no_forward(cause, subject, words):
    email = linked(cause)
    assert email.subject == subject and "d1" not in email.text.partition("Acknowledge")[0]
    assert all(part.index(words) < part.index("smells gas") for part in (email.text, email.html))
    assert read_ack_token(KEYS, *tokens(email.text)).case_id == "d1"


@pytest.mark.parametrize("cause", ["forward", ""])
def test_a_forward_of_either_format_is_marked(cause):
    assert linked(cause).subject == "Fwd: Gas"


def test_a_pager_is_given_the_fields_the_note_and_links_to_the_files_that_are_safe():
    files = (File("a.jpg", "image/jpeg", 1, "ab" * 32), File("b.exe", "", 1, "ab" * 32))
    email = linked("escalation", content=replace(FORM, files=files), terms=replace(TERMS, is_email=False))
    told = email.variables
    assert (told["id"], told["case_id"], told["subject"]) == ("d2", "d1", "ESCALATED: Gas")
    assert told["fields"] == {"message": "MARKER smells gas", "room": "hall, stairs"}
    assert "escalated to you" in told["notes"][0] and tokens(told["ack_url"])
    assert [(file["name"], "/files/" in file["url"]) for file in told["files"]] == [("a.jpg", True)]
    assert email.files == ()


def test_a_programs_email_has_nothing_added_and_all_its_files():
    files = (File("big.exe", "", 50_000_000, "ab" * 32),)
    email = render(Content(subject="Order " + "7" * 300, files=files, message=MESSAGE), recipients=())
    assert (email.to, email.text, email.html, email.files) == (MESSAGE.to, "Hi", "", files)
    assert len(email.subject) == 306 and email.message.bcc == MESSAGE.bcc


@pytest.mark.parametrize("outside", [{"content": Content(message=MESSAGE)}, {"cause": "receipt"}])
def test_outside_mail_is_redirected_whole_and_never_goes_to_a_webhook(outside):
    email = render(terms=replace(TERMS, redirect_to="staging@example.com"), **outside)
    assert email.to == ("staging@example.com",) and "example.org" not in repr(email)
    with pytest.raises(RenderError):
        render(terms=replace(TERMS, is_email=False), **outside)


def receipt_template(folder, monkeypatch, **files):
    starter(folder)
    monkeypatch.setenv("WAYBILL_FORMS__CONTACT__RECEIPT", "true")
    for old in folder.glob("templates/receipt.*"):  # as on a site from before there were receipts
        old.unlink()
    for suffix, text in files.items():
        (folder / "templates" / f"receipt.{suffix}").write_text(text)
    return load_templates(load_settings(folder / "waybill.toml"))["receipt"]


def test_a_receipt_has_the_reference_the_promise_and_the_phone_and_nothing_of_the_visitors(
    tmp_path, monkeypatch
):
    template = receipt_template(tmp_path, monkeypatch)
    content = replace(
        FORM, fields=(*FORM.fields, Field("promise", "In a day."), Field("emergency_phone", "0100"))
    )
    receipt, closing = (linked(cause, content=content, template=template) for cause in ("receipt", "closing"))
    for part in (receipt.text, receipt.html):
        assert "ABCD-1234" in part and "In a day." in part and "0100" in part
    assert "closed" in closing.subject and "In a day." not in closing.text
    for email in (receipt, closing):
        assert (email.to, email.reply_to) == (("ann@example.org",), "")
        assert "MARKER" not in repr(email) and "http" not in repr(email)


def test_no_template_can_put_the_visitors_words_in_a_receipt(tmp_path, monkeypatch):
    assert "MARKER" not in repr(
        linked("receipt", template=replace(OWN, subject="{{ subject }}{{ visitor }}{{ fields }}"))
    )
    with pytest.raises(SettingsError, match="none of the visitor's words"):
        receipt_template(tmp_path, monkeypatch, txt="Dear {{ visitor }}")


@pytest.mark.parametrize("cause", ["escalation", "forward", "closing"])
def test_a_later_delivery_says_when_the_form_was_received_and_not_when_it_was_made(cause):
    case = {"cause": cause, "case_id": new_id(PINNED.at - 3_600_000, bytes(RANDOM_BYTES)), "timezone": "UTC"}
    assert "2027-01-05 14:00 UTC" in render(template=replace(OWN, text="{{ received }}"), **case).text
    if cause != "closing":
        page = render(terms=replace(TERMS, is_email=False), **case)
        assert page.variables["received_at"] == "2027-01-05T14:00:00+00:00"
