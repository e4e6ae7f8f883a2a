import json
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.starter import pinner_of, starter
from waybill import UnavailableError, WaybillError
from waybill.adapters.ledger import SqliteLedger
from waybill.producers.import_file import ImportFile, Row
from waybill.producers.importing import Import, Tally

CLEAN = 'name,category,message\nJosé,repair,"Drips, a lot;\nand ""more"""\nBo,rent,\n'
ROWS = [
    [("name", "José"), ("category", "repair"), ("message", 'Drips, a lot;\nand "more"')],
    [("name", "Bo"), ("category", "rent"), ("message", "")],
]
HOUR = 3_600_000


def delimited(by):
    return CLEAN.replace(", a", "\0").replace(",", by).replace("\0", ", a")


def read(folder, data, name="rows.csv", encoding="utf-8", header_line=0):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return list(ImportFile(folder / name, encoding, "category", ["repair", "rent"], header_line))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        delimited("\t").encode("utf-16"),
        delimited(";"),
        "sep=;\n" + delimited(";"),
        delimited(", "),
        f"Requests, January\n,,\n\n{CLEAN},,\n\n",
        CLEAN.replace("message\n", "message,,\n").replace("rent,", "rent,,,"),
        CLEAN.replace("Bo", "\ufeffname,category,message\nBo"),
        'Export, "March" forms\n' + CLEAN,
        ",," + CLEAN.replace("\nJ", "\n,,J").replace("\nBo", "\n,,name,category,message\n,,Bo"),
        "\n\n".join(json.dumps(dict(row)) for row in ROWS),
    ],
    ids=range(13),
)
def test_a_file_as_spreadsheets_save_it_gives_the_same_rows(tmp_path, data):
    assert [row.fields for row in read(tmp_path, data)] == ROWS


@pytest.mark.parametrize(
    ("title", "header"),
    [
        ("Repair requests,,", "Your Name,Email Address,How can we help?"),
        ("Repair requests,,January 2027", "Your Name,Email Address,How can we help?"),
        ("Subject,,Repairs", "Name,Email,Problem"),
        ("Repair requests;;", "Tenant;Unit;Problem"),
        ("Repair requests\nExported by ann@example.org\n", "Tenant,Unit,Problem"),
        (",Repair requests,", "Tenant,Unit,Problem"),
    ],
)
def test_a_title_is_never_taken_for_the_header(tmp_path, title, header):
    by = ";" if ";" in header else ","
    cells = ["Ann Lee", "4B", "The tap drips"]
    [row] = read(tmp_path, f"{title}\n{header}\n{by.join(cells)}\n")
    assert row.fields == list(zip(header.split(by), cells, strict=True))


@pytest.mark.parametrize(
    "head",
    ["Repair requests,,January 2027\nTenant,Unit,Problem", "Repairs,Maple Court,2027\nName,Unit,Message"],
)
def test_a_line_that_may_be_a_title_or_the_header_needs_a_person_s_choice(tmp_path, head):
    data = head + "\nAnn,4B,tap\n"
    with pytest.raises(WaybillError, match="--header-line 1 or --header-line 2"):
        read(tmp_path, data)
    assert [row.fields[1] for row in read(tmp_path, data, header_line=2)] == [("Unit", "4B")]
    assert len(read(tmp_path, data, header_line=1)) == 2


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,2",
        "TOTAL: 2 requests,,",
        ',Grand total,"$1,200.00"',
        "Maple Court Total,,2",
        "(2 rows)",
        ",$,(kg)",
    ],
)
def test_a_row_of_totals_or_units_is_not_sent(tmp_path, footer):
    *rows, last = read(tmp_path, f"{CLEAN}{footer}\n")
    assert ([row.fields for row in rows], last.fields, "a total" in last.fault) == (ROWS, (), True)


def test_a_legacy_encoding_is_refused_whole_until_it_is_named(tmp_path):
    with pytest.raises(WaybillError, match=r"line 2.*--encoding"):
        read(tmp_path, CLEAN.encode("cp1252"))
    assert [row.fields for row in read(tmp_path, CLEAN.encode("cp1252"), encoding="windows-1252")] == ROWS


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("codec", "damage"), [("utf-8", b"\xe9,"), ("utf-16", b"\x00\xdc")])
def test_bytes_that_are_not_text_are_found_by_line_deep_in_a_file(tmp_path, ending, codec, damage):
    with pytest.raises(WaybillError, match="line 5002:"):
        read(tmp_path, ending.join(["name,message", *["Zoë,Hello"] * 5_000, "Jos"]).encode(codec) + damage)


@pytest.mark.parametrize("label", ["klingon", "iso-2022-kr", "x-user-defined"])
def test_an_encoding_that_no_file_can_be_read_in_is_refused(tmp_path, label):
    with pytest.raises(WaybillError, match=f"--encoding {label} is unknown"):
        read(tmp_path, CLEAN, encoding=label)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("", "empty"),
        (b"PK\x03\x04...", "workbook"),
        ('[{"a": 1}]', "JSON Lines"),
        ("Ann,ann@example.com,repair\nBo,bo@example.com,rent\n", "must name the columns"),
        ("Ann,repair,The tap drips\nBo,rent,Paid twice\n", "must name the columns"),
        ('"name" ,"unit","message"\nAnn,4,tap\nBo,5,door\n', "line 1: a quote"),
        ('name,"unit" ,message\nAnn,4,tap\n', "line 1: a quote"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_as_rows_says_why(tmp_path, data, said):
    with pytest.raises(WaybillError, match=said):
        read(tmp_path, data)


def test_bad_rows_are_reported_by_line_and_the_rest_are_kept(tmp_path):
    rows = read(tmp_path, CLEAN + 'a,b,c,d\na,b\nx,y,z\na,b,"open\nx,y,z\n')
    assert [row.line for row in rows if not row.fault] == [2, 4, 7]
    assert [row.line for row in rows if row.fault] == [5, 6, 8]
    assert "No later line was read" in rows[-1].fault
    rows = read(tmp_path, '{"a": 1}\n{"a":\n\n[1]\n{"a": 2}', "rows.jsonl")
    assert [(row.line, bool(row.fault)) for row in rows] == [(1, False), (2, True), (4, True), (5, False)]


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('Ann,repair,"The 2" pipe leaks\nThanks, Ann, flat 4"\n', "a quote is out of place"),
        ("name,category,phone\nAnn,repair,555\n", "a header with other columns"),
    ],
)
def test_what_could_be_misread_ends_the_reading(tmp_path, lines, said):
    *rows, last = read(tmp_path, CLEAN + lines)
    assert ([row.fields for row in rows], last.line, said in last.fault) == (ROWS, 5, True)


@pytest.mark.parametrize(
    "data",
    [
        "name,email,message\nName,a@example.org,Message\nName,,Message\n",
        "message,unit\nTotal blackout,4\nTotal,the lights are out\n",
        ",Tenant,Problem\n0,Ann,tap\n1,Bo,door\n",
        "repair,rent,message\nrepair,rent,both\n,rent,one\n",
        'notes\n"' + "line\n" * 40 + '"\nlast\n',
    ],
)
def test_a_row_that_only_looks_like_a_header_or_a_slip_is_a_form(tmp_path, data):
    assert [row.fault for row in read(tmp_path, data)] == ["", ""]


def test_each_of_joined_files_is_read_by_its_own_header(tmp_path):
    rows = read(tmp_path, CLEAN + "Message,Name,Category\nHello,Cy,rent\n")
    assert [row.fields for row in rows] == [
        *ROWS,
        [("Message", "Hello"), ("Name", "Cy"), ("Category", "rent")],
    ]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*',;\t"\n\r {}[a\0é', "name", "sep=", "\ufeff"]), max_size=20).map("".join))
def test_any_text_gives_rows_in_order_or_a_clear_error(tmp_path_factory, text):
    with suppress(WaybillError):
        lines = [row.line for row in read(tmp_path_factory.getbasetemp(), text)]
        assert lines == sorted(set(lines))


class Importer:
    """Runs imports on a real ledger, against a log that can fail after it has written."""

    def __init__(self, folder):
        self.folder, self.pinner = folder, pinner_of(starter(folder))
        self.at, self.keys, self.refused, self.down = 1_799_161_200_000, [], [], False

    async def append(self, batch):
        self.keys += [pinned.key for pinned in batch]
        if self.down:
            raise UnavailableError("cut off")

    async def run(self, *forms, after=HOUR, **options):
        self.at += after
        clock = SimpleNamespace(now=lambda: self.at)
        job = Import(self.pinner, clock, "contact", lambda line, _: self.refused.append(line), **options)
        with closing(SqliteLedger(self.folder / "ledger")) as ledger:
            await job.run([Row(n, form) for n, form in enumerate(forms, 1)], self, ledger, lambda _: None)
        return job.tally

    async def interrupted(self, *forms):
        self.down = True
        with pytest.raises(UnavailableError):
            await self.run(*forms)
        self.down = False


A, B = {"name": "Ann", "message": "a"}, {"name": "Bo", "message": "b"}


async def test_a_rerun_a_year_later_sends_only_new_rows(tmp_path):
    importer = Importer(tmp_path)
    assert await importer.run(A, A, {}) == Tally(submitted=1, identical=1, refused=1)
    resaved = {"Message": "a ", "Name": "Ann", "notes": ""}
    assert await importer.run(B, resaved, after=9_000 * HOUR) == Tally(submitted=1, earlier=1)
    assert await importer.run(A, label="february") == Tally(submitted=1)
    assert len(importer.keys) == len(set(importer.keys)) == 3


async def test_rows_in_doubt_go_again_under_the_same_key_while_it_is_remembered(tmp_path):
    importer = Importer(tmp_path)
    await importer.interrupted(A)
    assert await importer.run(A) == Tally(submitted=1)
    assert await importer.run(A, after=99 * HOUR) == Tally(earlier=1)
    assert importer.keys == [importer.keys[0]] * 2


async def test_rows_in_doubt_past_the_key_memory_need_a_person_s_choice(tmp_path):
    importer = Importer(tmp_path)
    await importer.interrupted(A)
    await importer.interrupted(A)
    assert await importer.run(B, A, after=int(22.5 * HOUR)) == Tally(submitted=1, refused=1)
    assert importer.refused == [2]
    assert await importer.run(B, A, resend_unsure=True) == Tally(submitted=1, earlier=1)
