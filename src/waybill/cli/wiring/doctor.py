"""What `doctor` asks, and of whom."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from email.utils import parseaddr
from pathlib import Path
from tempfile import TemporaryDirectory

from waybill.adapters.clock import SystemClock
from waybill.adapters.files import FileStore
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.adapters.providers import check_key, server_date
from waybill.cli.client import Admin
from waybill.cli.wiring.up import answers
from waybill.config.advice import unanswerable
from waybill.config.examples import failed_examples
from waybill.config.providers import ProviderSettings
from waybill.config.settings import Settings
from waybill.disk import space_at
from waybill.domain.routing import REVIEW
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.templates import load_templates
from waybill.upkeep.findings import Finding, Grade
from waybill.upkeep.log_checks import check_log, judge_audit
from waybill.upkeep.machine_checks import check_uploads_folder, judge_date, judge_space
from waybill.upkeep.sender_checks import check_sender, is_reserved
from waybill.upkeep.site_checks import judge_alerting, judge_alerts, judge_phone


async def check_delivery(config: Path, settings: Settings) -> list[Finding]:
    async with aclosing(KafkaCluster(settings.kafka, settings.data_dir)) as cluster:
        remote = await asyncio.gather(
            check_log(cluster, settings, SystemClock()),
            asyncio.to_thread(_check_admin, config),
            _check_files(settings),
            *(_check_provider(name, settings) for name in settings.providers),
        )
    return [
        _check_settings(settings),
        judge_alerting(settings),
        *judge_phone(settings),
        judge_space(settings.data_dir, space_at(settings.data_dir)),
        *(finding for each in remote for finding in each),
    ]


async def check_senders(settings: Settings, dns: str | None, selectors: Sequence[str]) -> list[Finding]:
    from waybill.adapters.dns import TxtRecords  # slow to load, and `--no-dns` needs none of it

    records = TxtRecords(dns)
    domains: dict[str, set[str]] = {}
    for provider in settings.email_providers.values():
        domain = parseaddr(provider.sender)[1].rpartition("@")[2].lower()
        domains.setdefault(domain, set()).update(selectors or provider.dkim_selectors)
    findings = []
    for domain, known in domains.items():
        if dns is None and is_reserved(domain):
            fix = "Set the provider's sender to an address at your own domain."
            findings.append(Finding("dns", Grade.SKIP, f"{domain} is reserved for examples.", fix))
        else:
            findings += await check_sender(domain, sorted(known), records.lookup)
    return findings


def _check_settings(settings: Settings) -> Finding:
    try:
        load_templates(settings)
    except SettingsError as error:
        return Finding("settings", Grade.FAIL, str(error), "Correct it, and run `waybill check`.")
    if failure := next(failed_examples(settings), None):
        return Finding("settings", Grade.FAIL, failure, "Correct the rule or the example.")
    if faults := list(unanswerable(settings)):
        return Finding("settings", Grade.FAIL, " ".join(faults), "Correct it, and run `waybill check`.")
    if settings.redirect_all_to:
        detail = f"Every email goes to {settings.redirect_all_to}."
        return Finding("settings", Grade.WARN, detail, "Remove redirect_all_to, unless this is staging.")
    return Finding("settings", Grade.OK, "The settings, templates and routing examples are valid.")


def _check_admin(config: Path) -> list[Finding]:
    """The audit, the holds and the alerts. Only the admin process can open the embedded ClickHouse."""
    try:
        admin = Admin(config)
        listen = admin.settings.admin.listen
        if not answers(listen, "/healthz"):  # a command's own call would wait far longer
            raise UnavailableError(
                f"The admin role does not answer at {listen}. Start it, or check admin.listen."
            )
        status = admin.call("status")
    except WaybillError as error:
        return [Finding.failed("audit", error)]
    holds = [_held(each["provider"], each["hold"]) for each in status["providers"] if each["hold"]]
    return [
        judge_audit(status["audit_fault"], status["projection_lag_seconds"]),
        *holds,
        *judge_alerts(status["alerts"]),
    ]


def _held(provider: str, hold: dict[str, str]) -> Finding:
    """`doctor` tests the key that is on disk, which the workers may not have read yet."""
    detail = f"The workers have held {provider} since {hold['since']} ({hold['reason']})."
    fix = (
        "Once its key is right, run `waybill reload`, or restart if the key is in the environment."
        if hold["reason"] == "account_fault"
        else "It lifts by itself when the provider takes mail again; `waybill status` shows what waits."
    )
    return Finding(f"hold {provider}", Grade.WARN, detail, fix)


async def _check_files(settings: Settings) -> list[Finding]:
    if not settings.files.url:
        return [check_uploads_folder(settings.data_dir / "files")]

    async def probe() -> AsyncIterator[bytes]:
        yield os.urandom(32)

    try:
        with TemporaryDirectory() as spool:
            store = FileStore(settings.files, Path(spool))
            stored = await store.put("probe", "", probe())
            await store.read(stored.sha256)
            await store.delete(stored.sha256)
    except (UnavailableError, FileNotFoundError) as error:
        return [Finding.failed("files", error)]
    return [Finding("files", Grade.OK, f"A file was stored in {settings.files.url}, read and deleted.")]


async def _check_provider(name: str, settings: Settings) -> list[Finding]:
    provider = settings.providers[name]
    if fault := await check_key(provider, _a_recipient(name, settings)):
        return [Finding.failed(f"provider {name}", fault)]
    checked = "accepts the account" if provider.addressed_by else "answers. Only a delivery can try its path"
    findings = [Finding(f"provider {name}", Grade.OK, f"{provider.address} {checked}.")]
    if finding := await _check_date(name, provider):
        findings.append(finding)
    return findings


def _a_recipient(provider: str, settings: Settings) -> str:
    """An SMTP server may keep its objections until it is given one."""
    served = [
        name for name, queue in settings.definitions().items() if provider in (queue.provider, queue.fallback)
    ]
    return settings.redirect_all_to or next(iter(settings.queues[next(iter(served), REVIEW)].to), "")


async def _check_date(name: str, provider: ProviderSettings) -> Finding | None:
    clock = SystemClock()
    asked_at, date = clock.now(), await server_date(provider)
    return judge_date(name, date, asked_at, clock.now())
