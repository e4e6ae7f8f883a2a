import pytest

from tests.support.own_form import blocks, own_form
from tests.support.starter import starter
from waybill.config.examples import failed_examples
from waybill.config.load import load_settings
from waybill.config.page import forms_in, mismatches, queues_by_choice

(HTML,) = blocks("html")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return load_settings(own_form(tmp_path_factory.mktemp("page")))


def test_the_starter_page_agrees_with_the_starter_settings(tmp_path):
    settings = load_settings(starter(tmp_path))
    (form,) = forms_in((tmp_path / "contact.html").read_text())
    assert list(mismatches(settings, form)) == []
    assert set(queues_by_choice(settings, form).values()) == set(settings.queues)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("</option>", "", None),
        ("<option>Emergency!", '<option value="emergency">Help', None),
        ("<option>Rent or a bill", "<OPTION>\n  Rent&nbsp;or a\n bill ", None),
        ("<option>Emergency!", "<option disabled>Parking", None),
        (' enctype="multipart/form-data"', "", "add enctype"),
        (' method="post"', "", "add method"),
        ("/forms/contact", "/forms/contacts", "Did you mean contact?"),
        ("Emergency!", "Help?", 'no queue takes "Help?"'),
        ("<textarea", '<input type="radio" name="What is this about?" value="Pets"><textarea', '"Pets"'),
        ("Maintenance request", "Repair", "the rule buildings never applies"),
        ("Maple Court", "Maple Ct", '"Maple Ct" is a choice of "Building", but has no row'),
        ("Choose one</option> <option>Maple Court", "</option> <option>Elm", '"Elm" is a choice'),
        ('"E-mail"', '"Tenant e-mail"', 'rename the field "Tenant e-mail"'),
        ('name="Building"', 'name="Site"', 'no field "Building", which forms.contact.audit_fields'),
        ("What is this about?", "Topic", "which forms.contact.category_field names"),
    ],
)
def test_what_would_misdirect_a_form_is_found_in_its_page(settings, old, new, fault):
    (form,) = forms_in(HTML.replace(old, new))
    found = list(mismatches(settings, form))
    assert fault in found[0] if fault else found == []


def test_only_a_form_that_posts_to_intake_has_a_target():
    actions = ["", "/search", "mailto:a@example.com", "http://[::1]:8080/forms/a/", "https://x.example/f/b?c"]
    forms = forms_in("".join(f'<form action="{action}"></form>' for action in actions))
    assert [form.target for form in forms] == ["", "", "", "a", "b"]


def test_an_example_that_lacks_the_category_field_is_told_its_name(tmp_path):
    settings = load_settings(starter(tmp_path, ('category_field = "category"', 'category_field = "Topic"')))
    assert ['The field "Topic" is absent' in failure for failure in failed_examples(settings)] == [True]


def test_a_choice_that_only_an_after_hours_rule_takes_is_unclaimed(tmp_path):
    config = starter(tmp_path)
    config.write_text(
        config.read_text() + '\n[[rules]]\nname = "night"\noffice = "closed"\nqueue = "emergency"\n'
    )
    (form,) = forms_in(
        '<form action="/forms/contact"><select name="category"><option>rent<option>Parking</select>'
    )
    assert queues_by_choice(load_settings(config), form) == {"rent": "accounting", "Parking": ""}
