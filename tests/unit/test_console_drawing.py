from itertools import accumulate, pairwise

from waybill.admin.console.chart_layout import attempts_chart
from waybill.admin.console.timeline_layout import timeline_drawing
from waybill.audit.status_figures import AttemptsAt
from waybill.audit.wording import iso


def story_of(lengths_ms):
    times = list(accumulate(lengths_ms, initial=1_800_000_000_000))
    waits = [
        {"from": iso(a), "to": iso(b), "seconds": (b - a) / 1_000, "kind": "deferral", "cause": "no_reply"}
        for a, b in pairwise(times)
    ]
    events = [{"type": "Attempted", "at": iso(at), "attempt": n} for n, at in enumerate(times, start=1)]
    owner = {"from": iso(times[0]), "to": None}
    return {"accepted_at": iso(times[0]), "ownership": [owner], "waits": waits, "events": events}


def test_a_wait_of_milliseconds_stays_readable_beside_one_of_a_month():
    drawing = timeline_drawing(story_of([20, 2_000, 3_600_000, 30 * 86_400_000]))
    (row,) = drawing["rows"]
    widths = [wait["width"] * drawing["width"] / 100 for wait in row["waits"]]
    assert widths == sorted(set(widths))
    assert 80 < widths[0] < widths[-1] < 4 * widths[0]
    edges = [shape["x"] for shape in (*row["waits"], row["outcome"])]
    assert [attempt["x"] for attempt in row["attempts"]] == edges


def test_a_delivery_that_never_waited_is_drawn_as_its_owner_and_its_outcome():
    (row,) = timeline_drawing(story_of([]))["rows"]
    assert [(shape["x"], shape["width"]) for shape in (*row["owners"], row["outcome"])] == [(0, 100)] * 2


def test_a_long_timeline_goes_on_in_further_rows_and_loses_nothing():
    for length in range(1, 40):
        rows = timeline_drawing(story_of([2**n for n in range(length)]))["rows"]
        assert sum(len(row["waits"]) for row in rows) == length
        assert [mark["number"] for row in rows for mark in row["attempts"]] == list(range(1, length + 2))
        assert [bool(row["outcome"]) for row in rows] == [False] * (len(rows) - 1) + [True]
        shapes = [shape for row in rows for shape in (*row["waits"], *row["owners"])] + [rows[-1]["outcome"]]
        assert max(shape["x"] + shape["width"] for shape in shapes) < 100.01
    assert len(rows) > 5


def test_a_bar_is_stacked_from_the_axis_in_proportion():
    chart = attempts_chart([AttemptsAt(iso(0), {"4xx": 10, "2xx": 20}), AttemptsAt(iso(5_000), {})], 60_000)
    assert chart["top"] == 40
    shapes = [(bar["class"], bar["y"], bar["height"]) for bar in chart["bars"]]
    assert shapes == [("2xx", 50, 50), ("4xx", 25, 25)]
