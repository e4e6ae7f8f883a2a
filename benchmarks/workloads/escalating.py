"""Deadlines that nobody meets. The forms' own queue is paused, so each form's only email is its escalation."""

import time
from collections.abc import Iterator

from benchmarks.forms import Fields
from benchmarks.meter import Figures, Meter, percentile
from benchmarks.rig import Options, fresh_rig
from benchmarks.systems.waybill import Waybill

_MARGIN_S = 10
_REQUEST = "The cupboard hinge is loose, and I would like someone to look at it next week. " * 4


def _ordinary(fields: Fields) -> Fields:
    """Some of the usual forms read as emergencies, which go to on-call at once and so would count as early."""
    return fields | {"message": f"{fields['message'].split()[0]} {_REQUEST}"}


def escalation(options: Options) -> Figures:
    """All the deadlines wait at once, and then pass at an even rate."""
    count, window_s = options.size(100_000), options.seconds(30)
    within_s = round(window_s) + _MARGIN_S
    due_at: dict[int, float] = {}
    with fresh_rig(options, "maintenance") as rig:
        waybill = Waybill(rig)
        rig.processes.env |= {
            "WAYBILL_QUEUES__MAINTENANCE__ACKNOWLEDGE_WITHIN": f"{within_s}s",
            "WAYBILL_QUEUES__MAINTENANCE__ESCALATE_TO": "leasing",
            "WAYBILL_QUEUES__LEASING__ACKNOWLEDGE_WITHIN": "1h",
        }
        waybill.start()
        waybill.start_workers()
        # Until a provider has accepted one email, it is sent no batch.
        rig.post(rig.forms.next_fields() | {"category": "accounting"})
        rig.wait_for_emails(rig.forms.issued)
        waybill.command("pause", "maintenance", "--reason", "nobody answers")

        def evenly() -> Iterator[Fields]:
            began = time.monotonic()
            for number in range(count):
                if number % 100 == 0:
                    time.sleep(max(0, began + window_s * number / count - time.monotonic()))
                # Waybill keeps milliseconds, so the deadline may be rounded down by one.
                due_at[rig.forms.issued] = time.monotonic() + within_s - 0.001
                yield _ordinary(rig.forms.next_fields())

        with Meter(rig.processes) as meter:
            waybill.submit_many(evenly())
            time.sleep(max(0, min(due_at.values()) - time.monotonic()))
            arrivals = rig.arrivals()
    late_s = [arrivals[number] - at for number, at in due_at.items()]
    return {
        "early at the provider": sum(late < 0 for late in late_s),
        "p99 late at the provider, s": percentile(late_s, 0.99),
        "largest worker, MB": meter.largest_mb["worker"],
    }
