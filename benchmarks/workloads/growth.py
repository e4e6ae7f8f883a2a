"""The same drain at ten times the backlog, the queues and the form's size."""

import time
from dataclasses import replace

from benchmarks.meter import Figures, Meter
from benchmarks.rig import Options, fresh_rig
from benchmarks.systems.waybill import Waybill
from benchmarks.workloads.compared import drain, idle

_CASES = {
    "usual": (50_000, 5, "small"),
    "backlog of 500,000": (500_000, 5, "small"),
    "50 queues": (50_000, 50, "small"),
    "20 kB": (50_000, 5, "large"),
    "200 kB": (2_000, 5, "huge"),
}


def growth(options: Options) -> Figures:
    return {
        f"{case}: {name}": figure
        for case, (count, queues, forms) in _CASES.items()
        for name, figure in _case(replace(options, forms=forms), count, queues).items()
    }


def _case(options: Options, count: int, queues: int) -> Figures:
    count, names = options.size(count), [f"team{number}" for number in range(queues)]
    with fresh_rig(options, *names) as rig:
        waybill = Waybill(rig)
        waybill.add_queues(names)
        began = time.monotonic()
        waybill.start()
        start_s = time.monotonic() - began
        submit_s = waybill.submit_file(count)
        with Meter(rig.processes) as meter:
            waybill.start_workers()
            drained = drain(rig, waybill)
        return {
            "start, s": start_s,
            "submit, µs/form": submit_s / count * 1e6,
            "drain, µs/email": 1e6 / drained["emails/s"],
            "idle p50, ms": idle(rig, waybill)["p50, ms"],
            "largest worker, MB": meter.largest_mb["worker"],
        }
