import time

import pytest

from waybill.upkeep.machine_checks import judge_date

NOW = 1_798_876_800_000


@pytest.fixture
def in_tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("date", "grade"),
    [
        ("Sat, 02 Jan 2027 08:00:00 GMT", "ok"),
        ("Sat, 02 Jan 2027 08:00:00 -0000", "ok"),
        ("Sat Jan  2 08:00:00 2027", "ok"),
        ("Sat, 02 Jan 2027 08:01:00 GMT", "fail"),
        ("Sat, 02 Jan 99999 08:00:00 GMT", None),
        ("", None),
    ],
)
def test_a_providers_date_is_in_utc_whatever_this_machines_zone(in_tokyo, date, grade):
    finding = judge_date("main", date, NOW, NOW)
    assert (finding and finding.grade) == grade
