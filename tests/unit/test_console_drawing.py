from itertools import accumulate, pairwise

from waybill.admin.console.drawing import attempts_chart, timeline_drawing
from waybill.audit.figures import AttemptsAt
from waybill.audit.wording import iso


def story_of(lengths_ms):
    times = list(accumulate(lengths_ms, initial=1_800_000_000_000))
    waits = [
        {"from": iso(a), "to": iso(b), "seconds": (b - a) / 1_000, "kind": "deferral", "cause": "no_reply"}
        for a, b in pairwise(times)
    ]
    events = [{"type": "Attempted", "at": iso(at), "attempt": n} for n, at in enumerate(times, start=1)]
    return {"accepted_at": iso(times[0]), "ownership": [{}], "waits": waits, "events": events}


def test_a_wait_of_milliseconds_stays_readable_beside_one_of_a_month():
    drawing = timeline_drawing(story_of([20, 2_000, 3_600_000, 30 * 86_400_000]))
    widths = [wait["width"] * drawing["width"] / 100 for wait in drawing["waits"]]
    assert widths == sorted(set(widths))
    assert 80 < widths[0] < widths[-1] < 4 * widths[0]
    edges = [shape["x"] for shape in (*drawing["waits"], drawing["outcome"])]
    assert [attempt["x"] for attempt in drawing["attempts"]] == edges


def test_a_delivery_that_never_waited_is_drawn_as_its_owner_and_its_outcome():
    drawing = timeline_drawing(story_of([]))
    assert drawing["owners"] == [drawing["outcome"]] == [{"x": 0, "width": 100}]


def test_a_bar_is_stacked_from_the_axis_in_proportion():
    chart = attempts_chart([AttemptsAt(iso(0), {"4xx": 10, "2xx": 20}), AttemptsAt(iso(5_000), {})], 60_000)
    assert chart["top"] == 40
    shapes = [(bar["class"], bar["y"], bar["height"]) for bar in chart["bars"]]
    assert shapes == [("2xx", 50, 50), ("4xx", 25, 25)]
