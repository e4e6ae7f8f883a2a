import json

import pytest

from tests.support.own_form import own_form
from tests.support.starter import pinner_of
from waybill import Submission
from waybill.config.load import load_settings, settings_revision
from waybill.config.taxonomy import sheets_of
from waybill.domain import spelling
from waybill.domain.routing import sheet_recipients
from waybill.errors import SettingsError

HEADER = "Building,Maintenance emails,Notes\n"
ROWS = {"Maple Court": ["a@example.com", "b@example.com"], "Côte House": ["c@example.com"]}


def loaded(folder, sheet, *edits):
    path = own_form(folder, *edits)
    (folder / "buildings.csv").write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
    return load_settings(path)


@pytest.mark.parametrize(
    ("fields", "rule", "recipients"),
    [
        ({"building": "st. mary’s  HOUSE"}, "rule:buildings", ("marys@example.com",)),
        ({"Building": "Maple Court"}, "rule:buildings", ("maple@example.com", "crew-north@example.com")),
        ({"Building": "Elm Lofts"}, "category:Maintenance request", ("maintenance@example.com",)),
        (
            {"Building": "St. Mary's House", "What is this about?": "Maintenance request."},
            "rule:buildings",
            ("marys@example.com",),
        ),
        ({}, "category:Maintenance request", ("maintenance@example.com",)),
        (
            {"Building": "Maple Court", "What is this about?": "rent"},
            "category:rent",
            ("accounting@example.com",),
        ),
        (
            {"Building": "Maple Court", "m": "I smell gas"},
            "rule:hazard",
            ("emergency@example.com", "on-call@example.com"),
        ),
    ],
)
def test_a_row_gives_the_recipients_only_when_its_rule_applies(tmp_path, fields, rule, recipients):
    form = Submission({"What is this about?": "Maintenance request"} | fields)
    event = pinner_of(own_form(tmp_path)).pin("contact", form, 1).request.event
    assert (event.rule, event.recipients) == (rule, recipients)


@pytest.mark.parametrize(
    "sheet",
    [
        HEADER + "Maple Court,a@example.com; b@example.com;\nCôte House,c@example.com,,\n",
        '\ufeffOur "list", 2027\r\n\r\nBUILDING ;Maintenance Emails\r\n'
        "Maple Court;a@example.com, b@example.com\r\n;\r\nCôte House;mailto:c@example.com",
        'Maintenance emails\tBuilding\n"a@example.com\nb@example.com"\tMaple Court\n'
        "Lee, Cy <c@example.com>\tCôte House\n".encode("utf-16"),
        "sep=|\nManagers|2027\nBuilding|Maintenance emails\nMaple Court|a@example.com; b@example.com\n"
        "Côte House|c@example.com\nTotal|2\n",
        '"Oak" estates\n' + HEADER + "Maple Court,a@example.com; b@example.com\nCôte House,c@example.com",
        (HEADER + 'Maple Court,"A <a@example.com>, B <b@example.com>"\nCôte House,c@example.com\n') * 2,
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, sheet):
    assert loaded(tmp_path, sheet).rules[-1].rows == ROWS


@pytest.mark.parametrize(
    ("sheet", "error"),
    [
        (HEADER + "Maple,a@example.com; b.example.com", "line 2: 'b.example.com' is not one email"),
        (HEADER + "Maple,a@example.com B <b@example.com>", "line 2: .* is not one email"),
        (HEADER + "Maple,a@example.com,b@example.com,", "line 2: it has more cells"),
        (HEADER + "Maple,,sold", "line 2: 'Maple' has no address"),
        (HEADER + "Maple,a@example.com\n,b@example.com", 'line 3: "Building" is blank'),
        (
            HEADER + "Elm Court,a@example.com\nelm-court,b@example.com",
            "line 3: .elm-court. is also on line 2",
        ),
        (HEADER + 'Maple,a@example.com,"open\nElm,b@example.com\n', "line 2: a quote"),
        (HEADER + "Maple," + ";".join(f"{n}@example.com" for n in range(51)), "more than 50"),
        (HEADER + "".join(f"B{n},a@example.com\n" for n in range(1001)), "line 1002: .* 1,000 rows"),
        (HEADER + "x" * 500_000, "over 500 kB"),
        (HEADER + "x" * 101 + ",a@example.com", "longer than 100"),
        ('"Building" ,Maintenance emails\nMaple,a@example.com', "line 1: a quote"),
        (HEADER + "Maple\0,a@example.com", "line 2: .* has a control character"),
        (HEADER, "no rows"),
        ("Property,Emails\nMaple,a@example.com", "no header with .* It has: Property, Emails"),
        ("Building,Building,Maintenance emails\n", "two columns"),
        ((HEADER + "Côte,a@example.com").encode("cp1252"), "line 2: this is not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_doubtful_sheet_is_refused_with_its_cause(tmp_path, sheet, error):
    with pytest.raises(SettingsError, match=error):
        loaded(tmp_path, sheet)


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (('\nsheet = "buildings.csv"', '\nsheet = "buildings.xlsx"'), "is a workbook"),
        (('\nby = "Building"', ""), "go together"),
        (('\nby = "Building"', '\nby =\xa0"Building"'), "has a no-break space there"),
        (('\nby = "Building"', "\nby = “Building”"), "has a left double quotation mark there"),
        (('\nby = "Building"', '\nby = "Building"\nto = "a@example.com"'), "not both"),
        (('\nby = "Building"', '\nby = "Building"\nkeywords = "leak"'), "name the field to search"),
    ],
)
def test_a_rule_that_cannot_use_its_sheet_is_refused(tmp_path, edit, error):
    with pytest.raises(SettingsError, match=error):
        load_settings(own_form(tmp_path, edit))


def test_names_that_differ_only_in_how_their_digits_are_parted_are_two_rows(tmp_path):
    settings = loaded(
        tmp_path, "Building,Maintenance emails\nBlock 1-12,a@example.com\nBlock 11-2,b@example.com"
    )
    sheets = sheets_of(settings, "contact", "maintenance")
    found = [
        sheet_recipients(sheets, {"building": [name]}, 1)
        for name in ("block 1–12", "Block 11 2.", "Block 112")
    ]
    assert found == [("a@example.com",), ("b@example.com",), ()]


def test_a_value_too_long_for_any_row_is_not_normalised(tmp_path, monkeypatch):
    pinner, folded = pinner_of(own_form(tmp_path)), []
    monkeypatch.setattr(spelling, "_fold", lambda text: folded.append(text) or text)
    event = pinner.pin("contact", Submission({"Building": "é" * 100_000}), 1).request.event
    assert (event.queue, folded) == ("review", [])


def test_the_settings_revision_records_the_rows_and_no_other_column(tmp_path):
    edit = ('\nby = "Building"', '\nby = "Building"\nby_column = "Property"')
    settings = loaded(tmp_path, "Property,Maintenance emails,Door code\nElm,a@example.com,zq4411", edit)
    document = settings_revision(settings).document
    assert json.loads(document)["sheets"] == {"buildings": {"Elm": ["a@example.com"]}}
    assert "zq4411" not in document


LIFTS = """
[[rules]]
name = "lifts"
when."What is this about?".equals = "Lift"
when.floor.equals = "9"
sheet = "lifts.csv"
by = "Building"
to_column = "Engineer"
queue = "maintenance"
"""


@pytest.mark.parametrize(
    ("queue", "category", "floor", "recipients"),
    [
        ("maintenance", "Other", "1", ("marys@example.com",)),
        ("maintenance", "Lift", "9", ("lifts@example.com",)),
        ("maintenance", "Other", "9", ()),
        ("leasing", "Maintenance request", "1", ()),
    ],
)
def test_a_moved_form_takes_the_one_sheet_that_fits_it(tmp_path, queue, category, floor, recipients):
    path = own_form(tmp_path)
    path.write_text(path.read_text() + LIFTS)
    (tmp_path / "lifts.csv").write_text("Building,Engineer\nSt. Mary's House,lifts@example.com\n")
    answers = {"building": ["St. Mary's House"], "whatisthisabout?": [category], "floor": [floor]}
    assert sheet_recipients(sheets_of(load_settings(path), "contact", queue), answers, 1) == recipients
