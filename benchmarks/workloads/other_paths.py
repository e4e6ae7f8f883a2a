"""Mail out by SMTP, and feedback in by webhook."""

import base64
import json
import time
from datetime import UTC, datetime

from standardwebhooks import Webhook

from benchmarks.errors import NoFigure
from benchmarks.load import flood_with
from benchmarks.meter import Figures, Meter, percentile
from benchmarks.rig import Options, fresh_rig
from benchmarks.systems.waybill import Waybill
from tests.support.smtp import SmtpServer

_SECRET = "whsec_" + base64.b64encode(b"a secret for the benchmark").decode()


def smtp(options: Options) -> Figures:
    total = options.size(10_000)
    with fresh_rig(options) as rig, SmtpServer() as server:
        waybill = Waybill(rig)
        rig.processes.env |= {
            "WAYBILL_PROVIDERS__MAIN__KIND": "smtp",
            "WAYBILL_PROVIDERS__MAIN__URL": server.url,
            "WAYBILL_PROVIDERS__MAIN__CONNECTIONS": "9",  # one is kept for emergencies
        }
        del rig.processes.env["WAYBILL_PROVIDERS__MAIN__API_KEY"]
        waybill.start()
        waybill.submit_file(total)
        waybill.start_workers()
        rig.processes.wait_until("a tenth", lambda: len(server.emails) >= total * 0.1)
        first = len(server.emails)
        with Meter(rig.processes) as meter:
            rig.processes.wait_until("nine tenths", lambda: len(server.emails) >= total * 0.9, timeout_s=600)
            emails = len(server.emails) - first
        waybill.settle()
        if len(server.deliveries) != total or len(server.emails) != total:
            raise NoFigure(f"{len(server.emails)} emails came for {total} forms")
    return {"emails/s": emails / meter.seconds, **meter.cost(emails)}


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
