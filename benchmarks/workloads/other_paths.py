"""Feedback in by webhook."""

import base64
import json
import time
from datetime import UTC, datetime

from standardwebhooks import Webhook

from benchmarks.load import flood_with
from benchmarks.meter import Figures, percentile
from benchmarks.rig import Options, fresh_rig
from benchmarks.systems.waybill import Waybill

_SECRET = "whsec_" + base64.b64encode(b"a secret for the benchmark").decode()


def _webhook(number: int, now: datetime) -> bytes:
    data = {"email_id": f"e{number}", "to": ["a@example.com"], "tags": {"delivery_id": f"D{number}"}}
    body = json.dumps({"type": "email.delivered", "created_at": now.isoformat(), "data": data})
    headers = {
        "host": "127.0.0.1",
        "content-length": len(body),
        "svix-id": f"msg_{number}",
        "svix-timestamp": int(now.timestamp()),
        "svix-signature": Webhook(_SECRET).sign(f"msg_{number}", now, body),
    }
    lines = [
        "POST /webhooks/main HTTP/1.1",
        *(f"{name}: {value}" for name, value in headers.items()),
        "",
        body,
    ]
    return "\r\n".join(lines).encode()


def webhooks(options: Options) -> Figures:
    total = options.size(30_000)
    with fresh_rig(options) as rig:
        waybill = Waybill(rig)
        rig.processes.env["WAYBILL_PROVIDERS__MAIN__WEBHOOK_SECRET"] = _SECRET
        waybill.start()
        requests = [_webhook(number, datetime.now(UTC)) for number in range(total)]
        began = time.monotonic()
        latencies_s = flood_with(rig.intake_ports, requests)
        seconds = time.monotonic() - began
        waybill.wait_for_audit("delivery_events WHERE type = 'Feedback'", total)
    return {"webhooks/s": total / seconds, "p99, ms": percentile(latencies_s, 0.99) * 1000}
