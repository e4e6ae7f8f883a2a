import pytest

from tests.support.own_form import blocks, own_form
from tests.support.pipeline import merged
from tests.support.starter import starter
from waybill.config.examples import failed_examples
from waybill.config.load import load_settings
from waybill.config.page import mismatches, queues_by_choice
from waybill.config.page_forms import forms_at, forms_in
from waybill.config.settings import Settings

(HTML,) = blocks("html")
FIELDS = '<input name="{0}email{1}"><select name="{0}category{1}"><option>repair</select>'
PLAIN = FIELDS.format("", "")


def hidden(name, value):
    return f'<input type="hidden" name="{name}" value="{value}"><button>'


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return load_settings(own_form(tmp_path_factory.mktemp("page")))


def test_the_starter_page_agrees_with_the_starter_settings(tmp_path):
    settings = load_settings(starter(tmp_path))
    (form,) = forms_in((tmp_path / "contact.html").read_text())
    assert list(mismatches(settings, form)) == []
    assert set(queues_by_choice(settings, form).values()) == set(settings.queues) - {"escalation"}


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
        (' accept-charset="utf-8"', "", "declares no charset"),
        ('"utf-8"', '"latin1"', 'set forms.contact.charset = "windows-1252"'),
        (' accept-charset="utf-8">', '><input type="hidden" name="_charset_">', None),
        ("<button>", '<button formenctype="text/plain">', "add enctype"),
        ('name="Unit #"', 'id="unit"', 'give <input id="unit"> a name'),
        ("<button>", hidden("_next", "https://www.example.com/thanks"), 'Add "https://www.example.com" to'),
        ("<button>", hidden("_next", "/thanks"), "Add this page's site"),
        ("<button>", hidden("_next", "thanks.html"), "which folder"),
        ("<button>", hidden("_next", "http://127.0.0.1:8080/thanks"), None),
        ("<button>", hidden("_subject", "From {{ your_name }}"), None),
        ("<button>", hidden("_subject", "From {{ tenant }}"), 'names "tenant"'),
        ("<button>", hidden("_cc", "boss@example.com"), "adds no recipient"),
        ("<button>", hidden("_gotcha", "leave empty"), "held as spam"),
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


def faults_of(tmp_path, page, **changes):
    document = load_settings(starter(tmp_path)).model_dump(exclude_unset=True)
    settings = Settings.model_validate(merged(document, changes))
    (tmp_path / "site.html").write_bytes(page)
    return [fault for form in forms_at(tmp_path / "site.html") for fault in mismatches(settings, form)]


def page_of(fields=PLAIN, head='<meta charset="utf-8">', more="", encoding="utf-8"):
    action = "http://127.0.0.1:8080/forms/contact"
    return f'{head}<p>Café</p><form id="f" action="{action}" method="post" {more}>{fields}</form>'.encode(
        encoding
    )


LEGACY = page_of(
    head='<meta http-equiv="Content-Type" content="text/html; charset=iso-8859-1">', encoding="cp1252"
)
TOLD = {"forms": {"contact": {"charset": "latin1"}}}
CHECKED = {"intake": {"spam_check": {"secret": "s"}}}


@pytest.mark.parametrize(
    ("page", "changes", "fault"),
    [
        (page_of(), {}, None),
        (page_of(head="", encoding="utf-8-sig"), {}, None),
        (page_of(head="", encoding="utf-16"), {}, None),
        (page_of(head="", encoding="cp1252"), {}, "declares no charset"),
        (page_of(head=""), TOLD, None),
        (LEGACY, {}, "posts in windows-1252"),
        (LEGACY, TOLD, None),
        (page_of(), TOLD, "would garble"),
        (page_of(more='enctype="text/plain"'), {}, "remove enctype"),
        (page_of(FIELDS.format("contact[", "]")), {}, None),
        (b'<select form="f" name="category"><option>rent</select>' + page_of("<input name=a>"), {}, None),
        (page_of(), CHECKED, "no spam check widget"),
        (page_of(PLAIN + '<div class="cf-turnstile"></div>'), CHECKED, None),
        (
            page_of(),
            {"intake": {"public_url": "https://forms.example.com/"}},
            "forms.example.com/forms/contact",
        ),
        (
            page_of(PLAIN + hidden("_next", "/done")),
            {"intake": {"allowed_origins": "https://a.example"}},
            None,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_saved_page_is_judged_as_a_browser_would_post_it(tmp_path, page, changes, fault):
    found = faults_of(tmp_path, page, **changes)
    assert [fault in each for each in found] == ([True] if fault else []), found
