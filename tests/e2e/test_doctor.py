"""`waybill doctor`. Each run asks a DNS server of the test's own, or none."""

import base64
import subprocess
import sys
from contextlib import aclosing

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from dnslib import QTYPE, RCODE, RR, TXT
from dnslib.server import DNSLogger, DNSServer

from tests.contract.test_files import s3  # noqa: F401
from tests.support.upkeep import run, run_json, site
from tests.support.waiting import eventually
from waybill.adapters.clock import SystemClock
from waybill.adapters.dns import TxtRecords
from waybill.adapters.files import FileStore
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.cli.wiring.doctor import check_delivery, check_senders
from waybill.config.load import load_settings
from waybill.disk import Space
from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.control import Format, ShardStatus, SigningKey
from waybill.errors import SettingsError
from waybill.ports import Write
from waybill.sandbox import Fault
from waybill.schemas import codec, topics
from waybill.upkeep.link_checks import check_links
from waybill.upkeep.log_checks import check_log, judge_audit, judge_replication
from waybill.upkeep.machine_checks import judge_space
from waybill.upkeep.ports import Replication
from waybill.upkeep.sender_checks import check_sender
from waybill.upkeep.site_checks import judge_alerting, judge_alerts

KEY = base64.b64encode(
    rsa.generate_private_key(65537, 2048)
    .public_key()
    .public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
).decode()
DOMAIN, DKIM, DMARC = "mail.acme.test", "s1._domainkey.mail.acme.test", "_dmarc.mail.acme.test"
SOUND = {
    DOMAIN: ["v=spf1 include:spf.provider.test ~all", "site-verification=abc"],
    "spf.provider.test": ["v=spf1 ip4:192.0.2.0/24 -all"],
    DKIM: [f"v=DKIM1; k=rsa; p={KEY}"],
    DMARC: ["v=DMARC1; p=reject"],
}


class Zone(dict):
    """Names and their TXT records. A name whose records are None fails."""

    def resolve(self, request, _handler):
        reply, name = request.reply(), str(request.q.qname).rstrip(".")
        if not self.get(name):
            reply.header.rcode = RCODE.SERVFAIL if self.get(name, []) is None else RCODE.NXDOMAIN
        for text in self.get(name) or ():
            parts = [text[start : start + 255] for start in range(0, len(text), 255)]
            reply.add_answer(RR(name, QTYPE.TXT, rdata=TXT(parts)))
        return reply


@pytest.fixture(scope="module")
def served():
    zone = Zone()
    server = DNSServer(zone, "127.0.0.1", 0, logger=DNSLogger(logf=lambda _: None))
    server.start_thread()
    zone.address = f"127.0.0.1:{server.server.server_address[1]}"
    yield zone
    server.stop()
    server.server.server_close()


@pytest.fixture
def zone(served):
    served.clear()
    return served


def trouble(findings):
    assert all(finding.fix for finding in findings if finding.grade != "ok")
    return {(finding.check, finding.grade) for finding in findings if finding.grade != "ok"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({DOMAIN: [], f"send.{DOMAIN}": SOUND[DOMAIN]}, None),
        ({DOMAIN: ["v=spf10 -all"]}, ("spf", "fail")),
        ({DOMAIN: ["v=spf1 mx -all", "v=spf1 a -all"]}, ("spf", "fail")),
        ({DOMAIN: ["V=SPF1 mx +ALL"]}, ("spf", "fail")),
        ({DOMAIN: ["v=spf1" + " a" * 10 + " -all"]}, None),
        ({DOMAIN: ["v=spf1" + " a" * 11 + " -all"]}, ("spf", "fail")),
        ({"spf.provider.test": []}, ("spf", "fail")),
        ({"spf.provider.test": [f"v=spf1 include:{DOMAIN}"]}, ("spf", "fail")),
        ({DKIM: []}, ("dkim", "fail")),
        ({DKIM: ["v=DKIM1; p="]}, ("dkim", "fail")),
        ({DKIM: [f"p={KEY[:248]}"]}, ("dkim", "fail")),
        ({DMARC: []}, ("dmarc", "fail")),
        ({DMARC: ["v=DMARC1; p=none"]}, ("dmarc", "warn")),
        ({DMARC: ["v=DMARC1; p=rejected"]}, ("dmarc", "fail")),
        ({DMARC: [], "_dmarc.acme.test": ["v=DMARC1; p=reject"]}, None),
        ({DMARC: [], "_dmarc.acme.test": ["v=DMARC1; p=reject; sp=none"]}, ("dmarc", "warn")),
        ({DMARC: None}, ("dns", "skip")),
    ],
)
async def test_a_senders_records_are_judged(zone, changes, expected):
    zone.update(SOUND | changes)
    findings = await check_sender(DOMAIN, ["s1"], TxtRecords(zone.address).lookup)
    assert trouble(findings) == ({expected} if expected else set())


async def test_an_example_domain_is_not_looked_up_unless_a_server_is_named(tmp_path, monkeypatch):
    monkeypatch.delattr(TxtRecords, "lookup")
    settings = load_settings(site(tmp_path))
    assert trouble(await check_senders(settings, None, [])) == {("dns", "skip")}
    with pytest.raises(SettingsError, match="IP address"):
        await check_senders(settings, "resolver.test:53", [])


async def test_each_fault_of_a_live_log_is_found_and_no_topic_is_made(tmp_path, kafka_settings, pipeline):
    async def found():
        return trouble(await check_log(cluster, pipeline.settings, SystemClock())) - {
            ("replication", "warn"),
            ("links", "skip"),
            ("links", "fail"),
        }

    async with aclosing(KafkaCluster(kafka_settings, tmp_path)) as cluster:
        assert await found() == {("topics", "fail")}
        assert await cluster.existing() == {}
        await pipeline.start_worker()
        await pipeline.until(lambda: len(pipeline.notices("ShardTaken")) == 2)
        assert await found() == set()
        await pipeline.stop_workers()
        assert await found() == {("workers", "fail")}
        await pipeline.control.publish([ShardStatus(shard=0, worker="w", trim_fault="Kafka denies Delete.")])
        assert await found() == {("workers", "fail"), ("deletion", "fail")}
        for skew in (-60_000, 60_000):
            checkpoint = Checkpoint(at=pipeline.now() + skew, lineage="", filled_at=1)
            await cluster.append([Write(topics.OUTBOX, 1, codec.encode(checkpoint))])
            assert ("clock", "fail") in await found()
        checkpoint = Checkpoint(at=pipeline.now(), lineage="", positions={topics.REQUESTS: Position(10**6)})
        await cluster.append([Write(topics.OUTBOX, 1, codec.encode(checkpoint))])
        assert ("damage", "fail") in await found()
        await cluster.delete([topics.PARKED], [])
        assert await found() == {("topics", "fail")}
        assert topics.PARKED not in await cluster.existing()
        await pipeline.control.publish([Format(99)])
        assert await found() == {("format", "fail")}


async def test_a_sound_installation_passes_whatever_its_dns_says(tmp_path, kafka_settings, sandbox, zone):
    config = site(tmp_path, kafka_settings, ("http://127.0.0.1:8025", sandbox.url))
    zone["example.com"] = ["v=spf1 -all"]

    async def is_sound():
        findings = await check_delivery(config, load_settings(config))
        return trouble(findings) == {("replication", "warn")}

    with subprocess.Popen([sys.executable, "-m", "waybill", "up", "--config", config]) as up:  # noqa: ASYNC220
        try:
            await eventually(is_sound, interval=0.5)
            report = await run_json(config, "doctor", "--dns", zone.address, "--dkim-selector", "s1")
            another_sites = {"k": SigningKey("k", b"another site's key")}
            assert "status 404" in (await check_links(load_settings(config), another_sites)).detail
        finally:
            up.terminate()
    assert {finding["check"] for finding in report["delivery"]} == {
        *("settings", "disk", "kafka", "replication", "format", "topics", "workers", "clock", "audit"),
        *("files", "provider main", "alerts", "links", "deletion"),
    }
    assert [(each["check"], each["grade"]) for each in report["sender"]] == [
        ("spf", "ok"),
        ("dkim", "fail"),
        ("dmarc", "fail"),
    ]
    assert sandbox.emails == []


async def test_a_bucket_is_tried_and_left_empty(tmp_path, s3):  # noqa: F811
    files = f'[files]\nurl = "s3://doctor"\nendpoint = "{s3}"\nregion = "us-east-1"\n'
    config = site(tmp_path, add=files + 'access_key_id = "test"\nsecret_access_key = "test"\n')
    settings = load_settings(config)
    assert ("files", "fail") in trouble(await check_delivery(config, settings))
    async with httpx.AsyncClient(trust_env=False) as client:
        (await client.put(f"{s3}/doctor")).raise_for_status()
    assert ("files", "fail") not in trouble(await check_delivery(config, settings))
    assert [each async for each in FileStore(settings.files, tmp_path).list()] == []


def test_an_audit_that_is_down_fails_and_one_that_is_behind_warns():
    states = [(None, 1), (None, 31), (None, None), ("ClickHouse did not answer in time.", None)]
    assert [judge_audit(*state).grade for state in states] == ["ok", "warn", "warn", "fail"]


async def test_with_nothing_running_every_check_still_reports(tmp_path, sandbox):
    config = site(tmp_path, None, ("http://127.0.0.1:8025", sandbox.url))
    sandbox.script(
        Fault("delay", seconds=0, path="/domains", headers={"date": "Mon, 01 Jan 2024 00:00:00 GMT"}, times=2)
    )
    assert trouble(await check_delivery(config, load_settings(config))) == {
        ("kafka", "fail"),
        ("audit", "fail"),
        ("clock", "fail"),
        ("links", "skip"),
    }
    assert not (tmp_path / ".waybill").exists()

    sandbox.configure(api_key="right")
    (tmp_path / "templates" / "default.txt").write_text("{% if %}")
    (tmp_path / ".waybill").touch()
    done = run(config, "doctor", "--no-dns")
    assert done.returncode == 1
    failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("  FAIL")]
    assert failed == ["settings", "kafka", "audit", "files", "provider"]
    assert done.stdout.count("Fix: ") >= len(failed)
    assert sandbox.emails == []


@pytest.mark.parametrize(
    ("replicas", "in_sync", "embedded", "grade"),
    [
        (3, 3, False, "ok"),
        (3, 2, False, "warn"),
        (3, 1, False, "fail"),
        (1, 1, False, "warn"),
        (1, 1, True, "ok"),
        (1, 0, True, "fail"),
    ],
)
def test_replication_is_judged_by_the_weakest_topic(replicas, in_sync, embedded, grade):
    existing = {"events": Replication(replicas, replicas), "requests": Replication(replicas, in_sync)}
    assert judge_replication(existing, embedded).grade == grade


@pytest.mark.parametrize(("free_gb", "grade"), [(0.4, "fail"), (1.5, "warn"), (4, "ok")])
def test_a_filling_disk_warns_before_it_fails(tmp_path, free_gb, grade):
    assert judge_space(tmp_path, Space(int(free_gb * 1e9), 100 * 10**9)).grade == grade


SMTP = (
    ('url = "http://127.0.0.1:8025"', 'url = "smtp://127.0.0.1:9"'),
    ('kind = "iresendly"', 'kind = "smtp"'),
)
SPARE = '[providers.spare]\nkind = "smtp"\nsender = "forms@example.com"\nurl = "smtp://127.0.0.1:{}"\n'


@pytest.mark.parametrize(
    ("edits", "add", "grade"),
    [
        ((), "", "ok"),
        (SMTP, "", "fail"),
        (SMTP, SPARE.format(9), "fail"),
        (SMTP, SPARE.format(10), "ok"),
        (SMTP, SPARE.format(10) + "[alerts]\nto = []", "fail"),
        (SMTP, '[alerts]\nwebhook_url = "https://example.com/hook"', "ok"),
        (SMTP, '[alerts]\nheartbeat_url = "https://example.com/beat"', "ok"),
    ],
)
def test_a_live_site_must_have_a_way_to_tell_of_its_providers_failure(tmp_path, edits, add, grade):
    assert judge_alerting(load_settings(site(tmp_path, None, *edits, add=add))).grade == grade


async def test_a_live_site_with_no_public_url_is_warned_that_it_mails_no_links(tmp_path):
    assert (await check_links(load_settings(site(tmp_path, None, *SMTP)), {})).grade == "warn"


def test_a_damaged_log_fails_with_what_was_lost():
    firing = [{"alert": "log_damaged", "message": "Lost: 7."}, {"alert": "bounces", "message": ""}]
    assert [finding[:3] for finding in judge_alerts(firing)] == [("damage", "fail", "Lost: 7.")]
