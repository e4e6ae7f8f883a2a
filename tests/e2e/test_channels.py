"""An emergency through Postmark, a webhook and SMS on real processes, and the same site as staging."""

import re
from urllib.parse import urlencode

from twilio.request_validator import RequestValidator

from tests.support import mail_services
from tests.support.sandbox import SandboxServer
from tests.support.site import Site
from tests.support.waiting import wait_until

SECRET = "whsec_" + "c2VjcmV0" * 4
FEEDBACK_URL = "https://forms.example.com/webhooks/sms"
EDITS = [
    ('kind = "iresendly" ', 'kind = "postmark" '),
    ('# copy_to = ["pager"]', 'copy_to = ["repairs", "phones"]'),
]


def channels(url):
    return f"""
[providers.repairs]
kind = "webhook"
url = "{url}/hooks/hush"
webhook_secret = "{SECRET}"

[providers.sms]
kind = "twilio"
url = "{url}"
sender = "+15005550006"
account_sid = "AC1"
api_key = "token-1"
feedback_url = "{FEEDBACK_URL}"

[queues.repairs]
owner = "maintenance-team"
provider = "repairs"

[queues.phones]
owner = "on-call"
provider = "sms"
to = ["+44 7700 900123"]
"""


def test_an_emergency_reaches_each_channel_and_from_staging_reaches_none(tmp_path, kafka_settings):
    keys = {"PROVIDERS__MAIN__API_KEY": mail_services.SECRET, "PROVIDERS__MAIN__WEBHOOK_SECRET": "hook-1"}
    with (
        mail_services.mail_service("postmark") as postmark,
        SandboxServer(hook_secret=SECRET) as sandbox,
        Site(tmp_path / "site", postmark.url, kafka_settings, EDITS, channels(sandbox.url), **keys) as site,
    ):
        up = site.up()
        form = site.post("I smell gas, see evil.example", category="emergency", unit="4B")
        wait_until(lambda: len(sandbox.emails) == 2 and form in postmark.deliveries)
        text, hook = sorted(sandbox.emails, key=lambda each: each.email.subject)
        assert hook.json["payload"]["fields"]["unit"] == "4B" and hook.json["payload"]["case_id"] == form
        assert text.email.to == "+447700900123" and "I smell gas, see evil[.]example" in text.email.text

        assert site.http.post(re.search(r"http://\S+", text.email.text)[0]).status_code < 400
        wait_until(lambda: site.story(form)["acknowledged_at"], interval=0.2)

        status, query = (
            {"MessageSid": "SM1", "MessageStatus": "undelivered"},
            f"?delivery_id={text.delivery_id}",
        )
        signed = {
            "X-Twilio-Signature": RequestValidator("token-1").compute_signature(FEEDBACK_URL + query, status)
        }
        assert site.http.post(
            f"{site.intake}/webhooks/sms{query}", content=urlencode(status), headers=signed
        ).is_success
        site.story(text.delivery_id, feedback="bounced")

        delivered = {
            "RecordType": "Delivery",
            "DeliveredAt": "2027-01-01T00:00:00Z",
            "Metadata": {"delivery_id": form},
        }
        asked = site.http.post(f"{site.intake}/webhooks/main", json=delivered)
        assert asked.status_code == 401 and asked.headers["www-authenticate"].startswith("Basic")
        assert site.http.post(
            f"{site.intake}/webhooks/main", json=delivered, auth=("waybill", "hook-1")
        ).is_success
        site.story(form, feedback="delivered")

        site.stop(up)
        site.environment["WAYBILL_REDIRECT_ALL_TO"] = "staging@example.com"
        site.up()
        site.post("The boiler is on fire", category="emergency")

        def redirected():
            return [each.email for each in postmark.emails if "boiler is on fire" in each.email.text]

        wait_until(lambda: len(redirected()) == 3)
        assert [each.to for each in redirected()] == [["staging@example.com"]] * 3
        assert len(sandbox.emails) == 2 and "hush" not in site.output
