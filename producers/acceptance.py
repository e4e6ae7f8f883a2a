"""Moving to `request_writer`."""

from waybill.producers.request_writer import RequestWriter

Acceptance = RequestWriter
Acceptance.accepted = Acceptance.accept  # type: ignore[attr-defined]
