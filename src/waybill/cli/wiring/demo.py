"""The demo: `init`, `sandbox` and `up` on free ports, with a few forms and a few faults."""

import base64
import json
import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from waybill.admin.tokens import main_token
from waybill.audit.timeline import timeline
from waybill.cli.client import Admin
from waybill.cli.wiring.up import WAYBILL, answers, is_ready, running, supervise, wait_until
from waybill.config.load import load_settings
from waybill.config.settings import Settings
from waybill.domain.links import ACK_PATH
from waybill.embedded.claims import LOOPBACK, free_ports
from waybill.embedded.supervisor import Supervisor
from waybill.errors import WaybillError
from waybill.starter import write_starter

Story = dict[str, Any]

_LOG = "waybill.log"
_PATIENCE = "5s"
_THROTTLED = {"category": "repair", "message": "The kitchen tap has been dripping since Sunday."}
_GAS = {"category": "leasing", "message": "I smell gas in the hallway on the second floor."}
_OTHERS = [
    {"category": "viewing", "message": "Is the two-bedroom flat on Elm Street still free?"},
    {"category": "billing", "message": "I was charged twice for January."},
    {"category": "parking", "message": "Where can my guests park?"},
    {"category": "rent", "message": "Could I pay on the fifth of the month?"},
    {"category": "leasing", "message": "Best prices on watches!", "_gotcha": "a robot filled this in"},
]
_FAULTS = [
    {"status": 429, "retry_after": 2, "containing": "kitchen tap"},
    {"kind": "drop", "accept": True, "containing": "two-bedroom"},
    {"status": 422, "containing": "fifth of the month", "times": 2},
]


def run_demo(*, stay: bool, as_json: bool) -> None:
    with TemporaryDirectory(prefix="waybill-demo-") as scratch, suppress(KeyboardInterrupt):
        config = Path(scratch) / "waybill.toml"
        settings = _set_up(config)
        _note("Starting Kafka, ClickHouse, a worker and a sandbox provider...")
        with _logging_to(config.with_name(_LOG)), running(config, settings, workers=1) as supervisor:
            _start_sandbox(supervisor, config.parent, settings)
            wait_until(supervisor, lambda: is_ready(settings))
            _play(supervisor, settings, Admin(config), as_json=as_json)
            if stay:
                _note(_invitation(config, settings))
                supervise(supervisor, settings.data_dir)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """The children inherit descriptor 2, so that goes to the file. If the demo fails, the file is shown."""
    with open(os.dup(2), "w", buffering=1) as own, open(path, "a") as log, redirect_stderr(own):
        os.dup2(log.fileno(), 2)
        try:
            yield
        except Exception:
            own.write(path.read_text(errors="replace"))
            raise
        finally:
            os.dup2(own.fileno(), 2)


def _set_up(config: Path) -> Settings:
    """The user's own settings are dropped from the environment, so that no real provider or cluster is used."""
    for name in [name for name in os.environ if name.upper().startswith("WAYBILL_")]:
        if name.upper() != "WAYBILL_KAFKA__MAVEN_URL":
            del os.environ[name]
    write_starter(config.parent)
    for usual, port in zip((8080, 8081, 8025), free_ports(3), strict=True):
        for path in (config, config.with_name("contact.html")):
            path.write_text(
                path.read_text("utf-8").replace(f"{LOOPBACK}:{usual}", f"{LOOPBACK}:{port}"), "utf-8"
            )
    # The first deadline in the file is the emergency queue's.
    config.write_text(
        config.read_text("utf-8").replace('within = "10m"', f'within = "{_PATIENCE}" ', 1), "utf-8"
    )
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
    os.environ["WAYBILL_PROVIDERS__MAIN__WEBHOOK_SECRET"] = secret
    return load_settings(config)


def _start_sandbox(supervisor: Supervisor, folder: Path, settings: Settings) -> None:
    provider, faults = settings.providers["main"], folder / "faults.json"
    listen, webhooks = provider.url.removeprefix("http://"), f"http://{settings.intake.listen}/webhooks/main"
    faults.write_text(json.dumps(_FAULTS))
    supervisor.start(
        "sandbox",
        [*WAYBILL, "sandbox", "--listen", listen, "--faults", str(faults), "--webhook-url", webhooks],
        {"WAYBILL_SANDBOX_WEBHOOK_SECRET": provider.webhook_secret.get_secret_value()},
        group="roles",
    )
    wait_until(supervisor, lambda: answers(listen, "/healthz"))


def _play(supervisor: Supervisor, settings: Settings, admin: Admin, *, as_json: bool) -> None:
    def story_with(event_type: str, delivery_id: str) -> Story:
        return wait_until(supervisor, lambda: _story_with(admin, event_type, delivery_id))

    def show(story: Story) -> None:
        if not as_json:
            print(timeline(story), flush=True)

    _note("Posting seven forms. The provider will throttle the first.\n")
    tap = _post(settings, _THROTTLED, 0)
    story_with("Deferred", tap)
    gas, *_ = [_post(settings, form, number) for number, form in enumerate((_GAS, *_OTHERS), start=1)]
    show(throttled := story_with("Sent", tap))
    _note(_count(settings, tap))

    _note(f"\nThe second says {_GAS['message']!r} Nobody answers it for {_PATIENCE}...")
    escalation = story_with("Linked", gas)["linked"][0]["id"]
    link = wait_until(supervisor, lambda: _link_in(settings, escalation))
    _note('It has escalated, and the duty manager taps "I\'m on it".\n')
    httpx.post(link, trust_env=False, timeout=30).raise_for_status()
    show(escalated := story_with("Acknowledged", gas))
    if as_json:
        print(json.dumps(throttled | {"escalated": escalated}), flush=True)


def _story_with(admin: Admin, event_type: str, delivery_id: str) -> Story | None:
    with suppress(WaybillError):
        story: Story = admin.call(f"deliveries/{delivery_id}")
        if any(event["type"] == event_type for event in story["events"]):
            return story
    return None


def _link_in(settings: Settings, delivery_id: str) -> str:
    """The one that acknowledges, once the sandbox has that email."""
    url = f"{settings.providers['main'].url}/_sandbox/emails"
    emails = httpx.get(url, params={"delivery_id": delivery_id}, trust_env=False).json()
    found = re.search(rf"http\S+{ACK_PATH}[\w-]+", emails[0]["email"]["text"]) if emails else None
    return found[0] if found else ""


def _post(settings: Settings, form: dict[str, str], number: int) -> str:
    fields = {"name": f"Tenant {number + 1}", "email": f"tenant{number + 1}@example.org", **form}
    reply = httpx.post(f"http://{settings.intake.listen}/forms/contact", data=fields, trust_env=False)
    if reply.status_code != 202:
        raise WaybillError(f"Intake answered {reply.status_code} to a sample form: {reply.text}")
    return str(reply.json()["id"])


def _count(settings: Settings, delivery_id: str) -> str:
    ledger = httpx.get(f"{settings.providers['main'].url}/_sandbox/deliveries", trust_env=False).json()
    return f"\nCopies of that email in the provider's own ledger: {ledger.get(delivery_id, 0)}."


def _invitation(config: Path, settings: Settings) -> str:
    return (
        f"\n  Console  http://{settings.admin.listen}/sign-in#token={main_token(settings)}\n"
        f"  Form     {config.with_name('contact.html').as_uri()}\n"
        f"  Inbox    {settings.providers['main'].url}/\n"
        f"  Log      {config.with_name(_LOG)}\n"
        f"  Command  waybill status --config {config}\n\n"
        "Ctrl-C stops it, and deletes its folder."
    )


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
