"""What Waybill adds to an email, whatever its template: marks, notes, and what became of each file."""

import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.providers import SENDER
from tests.support.starter import pinner_of, starter
from waybill import Submission
from waybill.adapters.providers.mime import compose
from waybill.domain.attaching import Terms
from waybill.domain.content import Field, File
from waybill.domain.control import SigningKey, TemplateRevision
from waybill.domain.events import OVER_RATE_LIMIT
from waybill.domain.links import read_file_token
from waybill.rendering import Renderer

KEYS = {"a": SigningKey("a", b"k" * 32)}
POSTFIX = Terms(max_email_bytes=10_240_000, public_url="https://forms.example.com", keys=KEYS)
# It knows nothing of links, hazards or short references.
OWN = TemplateRevision(
    revision="r",
    name="own",
    subject="Hello",
    text="{{ field.message }} {{ suspect }}\n{% for name, size in files %}Attached: {{ name }}\n{% endfor %}",
    html="<HTML><BODY class=a>{{ suspect }}{% for name, size in files %}Attached: {{ name }}{% endfor %}</BODY>",
)


@pytest.fixture(scope="module")
def pinner(tmp_path_factory):
    return pinner_of(starter(tmp_path_factory.mktemp("site")))


@pytest.fixture(scope="module")
def render(pinner):
    def render(*files, terms=POSTFIX, fields=(), possible_repeat=False, content=(), **pinned):
        form = Submission({"category": "repair", "message": "It drips", **dict(fields)})
        request = pinner.pin("contact", form, 1_799_161_200_000).request
        event, kept = replace(request.event, **pinned), replace(request.content, files=files, **dict(content))
        return Renderer(OWN).render(event, kept, terms, possible_repeat=possible_repeat)

    return render


def file(name, size=10, kind="image/jpeg"):
    return File(name, kind, size, "ab" * 32)


def both(email):
    return email.text, unescape(email.html)


def links(part):
    return re.findall(r"https://forms\.example\.com/files/([\w-]+)", part)


def test_a_photo_that_does_not_fit_goes_as_a_link_and_is_not_called_attached(render):
    email = render(file("a.jpg", 4_000_000), file("b.jpg", 4_000_000), file("c.jpg"))
    assert [each.filename for each in email.files] == ["a.jpg", "c.jpg"]
    for part in both(email):
        assert "Attached: a.jpg" in part and "Attached: b.jpg" not in part
        (token,) = links(part)
        link = read_file_token(KEYS, token)
        assert (link.delivery_id, link.file.filename, link.file.size) == (
            email.delivery_id,
            "b.jpg",
            4_000_000,
        )
    assert email.html.startswith("<HTML><BODY class=a>") and email.html.endswith("</BODY>")


def test_after_a_refusal_every_file_is_a_link_with_the_same_bytes_each_time(render):
    terms, fixed = replace(POSTFIX, max_email_bytes=0), {"delivery_id": "D", "reference": "R"}
    email, again = (render(file("a.zip"), file("b.jpg", 0), terms=terms, **fixed) for _ in range(2))
    assert (email.files, len(links(email.text)), email) == ((), 2, again)


@pytest.mark.parametrize("lack", [{"public_url": ""}, {"keys": {}}])
def test_with_no_way_to_link_the_email_names_the_file_and_points_to_the_console(render, lack):
    email = render(file("leak.mov", 150_000_000), terms=replace(POSTFIX, **lack))
    for part in both(email):
        assert "leak.mov" in part and "150.0 MB" in part and f"console, under {email.delivery_id}" in part
        assert "/files/" not in part and "Attached" not in part


@pytest.mark.parametrize(
    "name",
    [
        *("invoice.exe", "INVOICE.EXE", "invoice.pdf.exe", "invoice.exe.", "invoice.exe . ", "a.ps1", ".bat"),
        *("invoice.exe::$DATA", "invoice\u202efdp.scr", "invoice．exe", "invoice.e\u200bxe", "invoice.js\0"),
    ],
)
def test_a_program_is_withheld_and_named(render, name):
    email = render(file(name), file("example.com.jpg"))
    assert [each.filename for each in email.files] == ["example.com.jpg"]
    for part in both(email):
        assert name[:4] in part.partition("withheld")[2]
        assert not links(part) and part.count("Attached") == 1 and "\u202e" not in part


def test_a_program_with_no_extension_is_known_by_its_type(render):
    assert render(file("setup", kind="application/x-msdownload")).files == ()


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (("rent.csv", "application/vnd.ms-excel"), ("rent.csv", "text/csv")),
        (("IMG_1.HEIC", "application/octet-stream"), ("IMG_1.HEIC", "image/heic")),
        (("blob", "image/jpeg"), ("blob.jpg", "image/jpeg")),
        (("Photo 10.15.32", "image/png"), ("Photo 10.15.32.png", "image/png")),
        (("plan.dwg", "image/vnd.dwg"), ("plan.dwg", "image/vnd.dwg")),
        (("plan.dwg", "text/html"), ("plan.dwg", "application/octet-stream")),
    ],
)
def test_a_file_s_type_and_extension_agree(render, given, sent):
    (attached,) = render(file(given[0], kind=given[1])).files
    assert (attached.filename, attached.content_type) == sent


def test_a_file_s_name_stays_text(render):
    email = render(file('"><img src=x>\r\n.jpg', 10**8), file("<script>.exe"))
    assert "<img" not in email.html and "<script" not in email.html and "\r" not in email.text


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(0, 300_000), min_size=1, max_size=20), st.integers(0, 60_000))
def test_an_email_with_attachments_is_never_past_the_limit(render, sizes, length):
    files = [file("水" * 100 + ".jpg", size) for size in sizes]
    terms = replace(POSTFIX, max_email_bytes=1_000_000)
    email = render(*files, terms=terms, content={"fields": (Field("message", "水" * length),)})
    wire = compose(SENDER, email, {}, [(each, bytes(each.size)) for each in email.files])
    assert len(wire) < 1_000_000
    assert len(email.files) + len(links(email.text)) == len(files)


def test_a_link_changed_in_any_place_is_not_valid(render):
    (token,) = links(render(file("a.mov", 10**8)).text)
    changed = [token[:n] + ("B" if token[n] != "B" else "C") + token[n + 1 :] for n in range(len(token))]
    assert not any(read_file_token(KEYS, each) for each in [*changed, token[:-1], token + "é", ""])
    assert read_file_token({"b": SigningKey("b", b"other")}, token) is None


def test_files_that_were_not_received_are_named(render):
    email = render(content={"not_received": ("leak.mov (too large)",)})
    assert all("leak.mov (too large)" in part.partition("not received")[2] for part in both(email))


def test_a_possible_hazard_and_a_possible_repeat_are_marked_before_all_else(render):
    hazard, repeat = render(possible_hazard="no_heat"), render(possible_repeat=True)
    assert (hazard.subject, repeat.subject) == ("[Possible hazard] Hello", "[Possible repeat] Hello")
    assert hazard.text.startswith("Possible hazard (no heat)") and "(no heat)" in hazard.html
    assert all("may have had this email already" in part for part in both(repeat))


def test_an_emergency_from_a_busy_address_is_not_called_spam(render):
    email = render(suspect=OVER_RATE_LIMIT)
    assert email.subject == "Hello"
    assert all(OVER_RATE_LIMIT not in part and "same network address" in part for part in both(email))


def test_the_visitor_s_reference_is_in_both_parts_once(render, pinner):
    assert all(part.count("7K2M9QXA") == 1 for part in both(render(reference="7K2M9QXA")))
    assert all("reference" not in part for part in both(render(reference="")))
    request = pinner.pin("contact", Submission({"message": "Hi"}), 0).request
    email = Renderer(pinner.templates["review"]).render(request.event, request.content)
    assert all(part.count(request.event.reference) == 1 for part in both(email))


@pytest.mark.parametrize(("typed", "told"), [("ann@gmail", True), ("ann@example.com", False), ("", False)])
def test_staff_are_told_when_the_visitor_s_address_is_unusable(render, typed, told):
    email = render(fields={"email": typed})
    assert [("will not reach the visitor" in part) for part in both(email)] == [told, told]


@pytest.mark.parametrize(
    ("zone", "received"),
    [("Europe/Madrid", "16:00 CET"), ("", "15:00 UTC"), ("Mars/Base", "15:00 UTC"), ("../x", "15:00 UTC")],
)
def test_the_time_of_receipt_is_the_office_s_and_says_its_zone(pinner, zone, received):
    request = pinner.pin("contact", Submission({"message": "Hi"}), 1_799_161_200_000).request
    email = Renderer(pinner.templates["review"]).render(
        replace(request.event, timezone=zone), request.content
    )
    assert f"Received 2027-01-05 {received}" in email.text
