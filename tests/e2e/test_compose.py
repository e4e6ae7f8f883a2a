"""The Compose set-up: what it exposes, and that its services deliver a form."""

import json
import re
import socket
from base64 import b64encode
from contextlib import ExitStack, closing

import httpx
import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType

from tests.support.compose import (
    DOCKERFILE,
    ROOT,
    Checkout,
    Container,
    as_in_the_image,
    ask,
    containers,
    engine_address,
    start_in_order,
)
from tests.support.programs import program
from tests.support.upkeep import run, site
from tests.support.waiting import wait_until
from waybill.adapters import clickhouse_engines
from waybill.embedded.claims import LOOPBACK
from waybill.starter import write_starter

pytestmark = pytest.mark.slow

SECRETS = ("KAFKA_PASSWORD", "CLICKHOUSE_PASSWORD", "AUDITOR_PASSWORD", "ADMIN_TOKEN")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "checkout")


@pytest.fixture
def services(checkout):
    checkout.write_env()
    return checkout.services()


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default_and_the_refusal_says_how_to_make_one(checkout, secret):
    checkout.write_env()
    refused = checkout.config(**{secret: ""})
    assert refused.returncode != 0
    assert secret in refused.stderr
    assert "sh deploy/compose/write-env.sh" in refused.stderr


def test_secrets_are_random_and_private_and_a_second_run_keeps_them(checkout):
    first = checkout.write_env()
    assert len({first[name] for name in SECRETS if re.fullmatch("[0-9a-f]{48}", first[name])}) == len(SECRETS)
    assert (checkout.folder / ".env").stat().st_mode & 0o077 == 0
    assert checkout.write_env() == first


def test_secrets_are_added_to_an_env_file_that_lacks_its_last_newline(checkout):
    (checkout.folder / ".env").write_text("WORKERS=3")
    checkout.write_env()
    assert checkout.services()["worker"]["deploy"]["replicas"] == 3


def test_each_secret_goes_only_to_the_services_that_use_it(checkout):
    secrets, services = checkout.write_env(), checkout.services()
    assert {name: {s for s in services if secrets[name] in str(services[s])} for name in SECRETS} == {
        "KAFKA_PASSWORD": {"kafka", "intake", "worker", "projector", "admin"},
        "CLICKHOUSE_PASSWORD": {"clickhouse", "projector", "admin"},
        "AUDITOR_PASSWORD": {"clickhouse"},
        "ADMIN_TOKEN": {"admin"},
    }


def test_only_intake_is_open_beyond_loopback(services):
    published = [(name, port) for name, service in services.items() for port in service.get("ports", [])]
    assert [name for name, port in published if port.get("host_ip") != LOOPBACK] == ["intake"]
    assert not any("network_mode" in service for service in services.values())


def test_no_service_runs_as_root_or_from_a_floating_image(services):
    own_user = re.search(r"^USER (\w+)", DOCKERFILE, re.M)[1]
    for service in services.values():
        assert (own_user if "build" in service else service["user"]) not in ("0", "root")
        assert "build" in service or re.search(r":\d+(\.\d+){2,}$", service["image"])
    version = services["kafka"]["image"].partition(":")[2]
    assert f":kafka_2.13:{version} " in (ROOT / "src/waybill/embedded/kafka.lock").read_text()


def test_the_starters_links_lead_to_the_published_port(checkout):
    checkout.write_env()
    worker = checkout.services()["worker"]
    assert worker["environment"]["WAYBILL_INTAKE__PUBLIC_URL"] == "http://127.0.0.1:8080"


def test_a_site_of_ones_own_is_never_diverted_to_the_sandbox(checkout, tmp_path):
    checkout.write_env()
    write_starter(site := tmp_path / "site")
    assert "sandbox" not in str(checkout.services(SITE=str(site))["worker"]["environment"])
    (site / "waybill.env").write_text("WAYBILL_PROVIDERS__MAIN__API_KEY=key\n")
    worker = checkout.services(SITE=str(site))["worker"]
    assert worker["environment"]["WAYBILL_PROVIDERS__MAIN__API_KEY"] == "key"
    assert str(site) in [mount["source"] for mount in worker["volumes"]]


def test_waybill_holds_no_privilege_that_the_embedded_engine_withholds(services, tmp_path):
    clickhouse = Container(tmp_path / "clickhouse", services["clickhouse"], {})
    with closing(embedded := clickhouse_engines.Embedded(tmp_path / "embedded")):
        embedded.open()
    [grants] = ask(clickhouse, engine_address(clickhouse, "waybill"), "SHOW GRANTS")
    checks = [f"CHECK {grant.removesuffix(' TO waybill')}" for grant in grants.splitlines()]
    address = f"{tmp_path}/embedded/store?config-file={tmp_path}/embedded/config.xml"
    withheld, *held = ask(clickhouse, address, "CHECK GRANT FILE ON *.*", *checks)
    assert (withheld, set(held)) == ("0", {"1"})


def test_the_services_deliver_a_form_with_a_file_and_an_auditor_can_only_read_it(services, tmp_path):
    program("wget")
    stack = containers(services, tmp_path)
    with ExitStack() as running:
        start_in_order(stack, running)
        reference = deliver(stack["admin"])
        check_every_log_is_synced(stack["admin"].environment)
        own = [container for container in stack.values() if "build" in container.service]
        for container in own:
            container.process.terminate()
        assert [(each.process.wait(60), each.stray_files()) for each in own] == [(0, [])] * len(own)
    check_the_limits_of_both_users(stack["clickhouse"], reference)


def test_without_the_embedded_broker_up_says_what_to_set(tmp_path):
    done = run(site(tmp_path / "site"), "up", **as_in_the_image(tmp_path))
    assert (done.returncode, "Set kafka.bootstrap_servers" in done.stderr) == (2, True)


def deliver(admin):
    def waybill(*arguments):
        done = admin.execute("waybill", *arguments, "--json")
        return json.loads(done.stdout) if done.returncode == 0 else {"error": done.stderr}

    with httpx.Client(trust_env=False, timeout=30) as client:
        accepted = client.post(
            admin.local("http://intake:8080/forms/contact"),
            data={"category": "repair", "message": "The tap drips."},
            files={"photo": ("tap.txt", b"drip, drip")},
        )
        assert accepted.status_code == 202
        reference = accepted.json()["id"]
        wait_until(lambda: waybill("why", reference).get("state") == "sent", interval=0.3)
        [email] = client.get(admin.local("http://sandbox:8025/_sandbox/emails")).json()
    assert b64encode(b"drip, drip").decode() in str(email)
    assert waybill("sql", "SELECT queue FROM deliveries") == [{"queue": "maintenance"}]
    wait_until(lambda: len(waybill("status").get("workers", [])) == 2, interval=0.3)
    exported = admin.execute("waybill", "export", "--format", "parquet", "-o", "deliveries.parquet")
    assert exported.returncode == 0, exported.stderr
    rebuilt = admin.execute("waybill", "rebuild")
    assert rebuilt.returncode == 0, rebuilt.stderr
    return reference


def check_every_log_is_synced(settings):
    client = KafkaAdminClient(
        bootstrap_servers=settings["WAYBILL_KAFKA__BOOTSTRAP_SERVERS"],
        security_protocol="SASL_PLAINTEXT",
        sasl_mechanism="PLAIN",
        sasl_plain_username=settings["WAYBILL_KAFKA__USERNAME"],
        sasl_plain_password=settings["WAYBILL_KAFKA__PASSWORD"],
    )
    with closing(client):
        topics = {*client.list_topics(), "__consumer_offsets", "__transaction_state", "waybill.requests"}
        resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
        described = client.describe_configs(resources, config_filter="all")["topic"]
    assert {described[topic]["flush.messages"]["value"] for topic in topics} == {"1"}


def check_the_limits_of_both_users(clickhouse, reference):
    (note := clickhouse.folder / "note.txt").write_text("outside the store")
    with socket.create_server((LOOPBACK, 0)) as listener:
        outward = [
            f"SELECT * FROM file('{note}', 'LineAsString')",
            f"SELECT * FROM url('http://{LOOPBACK}:{listener.getsockname()[1]}/', 'LineAsString')",
            f"CREATE TABLE waybill.outside (line String) ENGINE = File('LineAsString', '{note}')",
        ]
        writes = ["INSERT INTO waybill.migrations SELECT 99", "DROP TABLE waybill.event_rows"]
        read = "SELECT delivery_id, state FROM waybill.deliveries"
        for user, refused in (("waybill", outward), ("auditor", outward + writes)):
            row, *errors = ask(clickhouse, engine_address(clickhouse, user), read, *refused)
            assert row == f"{reference}\tsent"
            assert [error for error in errors if not re.search("ACCESS_DENIED|READONLY", error)] == []
