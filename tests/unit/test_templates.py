import shutil

import pytest
from msgspec.structs import replace

from tests.support.starter import pinner_of, starter
from waybill import SettingsError, Submission
from waybill.domain.content import Content, File
from waybill.rendering import Renderer, RenderError

FORM = {"Name": 'Ann "A" Lee', "email": "ann@example.com", "category": "repair", "Unit Number": "<i>4</i>\nB"}


@pytest.fixture
def templates(tmp_path):
    starter(tmp_path)
    return tmp_path / "templates"


def prepared(templates, fields=FORM, **more):
    pinner = pinner_of(templates.parent / "waybill.toml")
    request = pinner.pin("contact", Submission(fields, **more), 1_799_161_200_000).request
    return pinner.templates["maintenance"], request.event, request.content


def rendered(templates, fields=FORM, **more):
    revision, event, content = prepared(templates, fields, **more)
    return Renderer(revision).render(event, content)


def test_the_email_shows_every_field_in_order_and_markup_stays_text(templates):
    email = rendered(templates, files=[File("<a>.jpg", "image/jpeg", 1, "")])
    assert email.subject == "[Maintenance] Request from Ann A Lee"
    assert email.reply_to == '"Ann A Lee" <ann@example.com>'
    assert email.text.startswith("".join(f"{k}: {v}\n\n" for k, v in FORM.items()) + "Attached: <a>.jpg")
    assert "&lt;i&gt;4&lt;&#x2f;i&gt;<br>B" in email.html
    assert "&lt;a&gt;.jpg" in email.html
    assert email.delivery_id in email.text
    assert "2027-01-05 10:00 EST" in email.html


def test_a_requested_subject_is_used_on_one_bounded_line(templates):
    subject = rendered(templates, {**FORM, "_subject": "Tap\r\nBcc: \u202ex" + "y" * 999}).subject
    assert subject.startswith("[Maintenance] Tap Bcc: xy")
    assert len(subject) == 200


def test_suspect_and_forwarded_forms_are_marked_whatever_the_template(templates):
    (templates / "maintenance.subject.txt").write_text("Hello")
    revision, event, content = prepared(templates)
    email = Renderer(revision).render(replace(event, suspect="honeypot", forwarded_from="ABC"), content)
    assert email.subject == "[Suspected spam] Fwd: Hello"
    assert all("honeypot" in body and "ABC" in body for body in (email.text, email.html))


def test_another_producer_s_reply_address_is_not_trusted(templates):
    revision, event, _ = prepared(templates)
    assert Renderer(revision).render(event, Content(reply_to="a@example.com\n")).reply_to == ""


def test_a_field_is_reached_by_name_in_any_case_or_spacing(templates):
    (templates / "maintenance.txt").write_text(
        '{{ field.unit_number }}|{{ field["NAME"] }}|{{ field.pets or "none" }}|{{ field }}'
    )
    assert rendered(templates).text.startswith('<i>4</i>\nB|Ann "A" Lee|none|\n')


def test_a_revision_outlives_every_file_that_it_was_made_from(templates):
    (templates / "parts").mkdir()
    (templates / "parts" / "foot.txt").write_text("Foot {{ field.unit_number }}")
    (templates / "layout.html").write_text('{% block body %}{% endblock %}{% include "parts/foot.txt" %}')
    (templates / "maintenance.html").write_text(
        '{% extends "layout.html" %}{% block body %}Hi {% endblock %}'
    )
    revision, event, content = prepared(templates)
    (templates / "parts" / "foot.txt").write_text("Changed")
    assert prepared(templates)[0].revision != revision.revision
    shutil.rmtree(templates)
    assert Renderer(revision).render(event, content).html.startswith("Hi Foot &lt;i&gt;4&lt;&#x2f;i&gt;\nB<")


def test_a_template_saved_by_windows_is_the_same_revision(templates):
    clean = prepared(templates)[0]
    for path in templates.iterdir():
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert prepared(templates)[0] == clean


def test_the_default_template_needs_no_files(tmp_path):
    path = starter(tmp_path)
    path.write_text(path.read_text().replace("\ntemplate =", "\n# template ="))
    shutil.rmtree(tmp_path / "templates")
    assert list(pinner_of(path).templates) == ["default"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("ok\n{% if %}", "line 2: syntax error"),
        ("ok\n\n{{ message }}", "line 3: undefined value"),
        ("{% if suspect %}\n{{ queue|shout }}{% endif %}", "line 2: unknown filter"),
        ('\n{% include "../waybill.toml" %}', "line 2: there is no ../waybill.toml"),
        ('{% include queue ~ ".html" %}', "line 1: name one file"),
        ('{% include "default" ~ ".html" %}', "line 1: name one file"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
    ],
)
@pytest.mark.parametrize("included", [False, True])
def test_a_wrong_template_names_its_file_and_line(templates, source, said, included):
    wrong = templates / ("shared.html" if included else "leasing.html")
    wrong.write_text(source)
    if included:
        (templates / "leasing.html").write_text('\n\n\n\n{% include "shared.html" %}')
    with pytest.raises(SettingsError) as caught:
        prepared(templates)
    assert str(caught.value).startswith(f"{wrong}, line")
    assert said in str(caught.value)


def test_a_misspelt_template_name_is_refused(tmp_path):
    with pytest.raises(SettingsError, match=r"queues\.leasing\.template.*Did you mean leasing"):
        pinner_of(starter(tmp_path, ('template = "leasing"', 'template = "leesing"')))


@pytest.mark.parametrize("expression", ["field.pin|int", "field.pin * 900000", "field.pin.index('z')"])
def test_a_failure_on_one_form_quotes_none_of_it(templates, expression):
    (templates / "maintenance.txt").write_text(f"{{% if field.pin %}}{{{{ {expression} }}}}{{% endif %}}")
    with pytest.raises(RenderError) as caught:
        rendered(templates, {**FORM, "pin": "private"})
    assert "private" not in str(caught.value)


def test_a_name_that_ends_in_its_own_mark_gets_no_colon(templates):
    email = rendered(templates, {"How can we help?": "A leak", "Unit:": "4"})
    assert email.text.startswith("How can we help? A leak\n\nUnit: 4\n")


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("ok\n{{\u00a0queue }}", "a no-break space (U+00A0)"),
        ("“ok”\n{{ field.pets or “none” }}", "a curly quote (U+201C)"),
        ("ok\n{% include ‘default.html’ %}", "a curly quote (U+2018)"),
        ("ok\n{{ 'it’s' ~ que\u200bue }}", "a zero width space (U+200B)"),
    ],
)
def test_a_lookalike_character_in_a_tag_is_named(templates, source, named):
    (templates / "leasing.html").write_text(source, encoding="utf-8")
    with pytest.raises(SettingsError, match="line 2") as caught:
        prepared(templates)
    assert named in str(caught.value)


@pytest.mark.parametrize("nothing", ["", " \n\n", "{# To do #}\n", "\ufeff", '{% include "blank.txt" %}'])
def test_a_template_with_nothing_in_either_part_is_refused(templates, nothing):
    (templates / "blank.txt").touch()
    for name in ("default.txt", "default.html"):
        (templates / name).write_text(nothing, encoding="utf-8")
    with pytest.raises(SettingsError, match=r"default\.txt and .*default\.html are both empty"):
        prepared(templates)


def test_an_empty_subject_is_refused(templates):
    (templates / "emergency.subject.txt").write_text("\n")
    with pytest.raises(SettingsError, match=r"emergency\.subject\.txt is empty"):
        prepared(templates)


def test_a_blank_part_is_left_out_so_that_it_cannot_hide_the_other(templates):
    (templates / "default.html").write_text(" \n\n")
    email = rendered(templates)
    assert (email.html, "Ann" in email.text) == ("", True)


def test_a_form_that_the_template_has_no_words_for_still_arrives(templates):
    (templates / "default.html").write_text("")
    (templates / "default.txt").write_text("{{ field.details }}")
    assert "email: ann@example.com" in rendered(templates).text
