"""What a managed cluster asks of its clients: OAuth, a policy on topics, and topics that an administrator makes."""

import asyncio
import base64
import json
import threading
import time
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
from kafka import KafkaAdminClient
from kafka.errors import PolicyViolationError

from tests.support.cluster import Cluster
from tests.support.pipeline import Pipeline
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.adapters.kafka.oauth import TokenProvider
from waybill.config.kafka import KafkaSettings
from waybill.errors import SettingsError, UnavailableError
from waybill.schemas import topics
from waybill.upkeep.patience import patiently

pytestmark = pytest.mark.slow

OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
SECRET = "s3:cret &more"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its validator reads a token's claims, and checks its expiry and scope but no signature."""
    properties = {
        "listener.name.client.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.client.oauthbearer.sasl.jaas.config": (
            f'{OAUTH} required unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
        ),
        "listener.name.client.oauthbearer.connections.max.reauth.ms": 3_000,
    }
    folder = tmp_path_factory.mktemp("managed")
    with Cluster(folder, 1, tls=False, mechanism="PLAIN", properties=properties) as started:
        yield started


def encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")


class Issuer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
        status, answer = 401, {"error": "invalid_client"}
        if login == b"forms:s3%3Acret+%26more" and form["grant_type"] == ["client_credentials"]:
            now = time.time() - self.server.behind_s
            claims = {"sub": "forms", "scope": form["scope"], "iat": now - 1, "exp": now + 300}
            token = f"{encoded({'alg': 'none'})}.{encoded(claims)}."
            status, answer = 200, {"access_token": token, "token_type": "Bearer", "expires_in": 2}
            self.server.issued += 1
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer():
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.behind_s = server.issued = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def plain(cluster, tmp_path, **changes):
    login = {"username": cluster.username, "password": cluster.password}
    return KafkaSettings(
        bootstrap_servers=cluster.bootstrap_servers,
        topic_prefix=f"{tmp_path.name}.",
        partitions=1,
        **login | changes,
    )


def with_oauth(cluster, issuer, tmp_path, password=SECRET):
    return plain(
        cluster,
        tmp_path,
        sasl_mechanism="OAUTHBEARER",
        oauth_token_url=f"http://127.0.0.1:{issuer.server_port}/token",
        oauth_scope="kafka",
        username="forms",
        password=password,
    )


async def complaint(log, words):
    """A busy machine may time out first."""
    async with asyncio.timeout(90):
        while True:
            with pytest.raises(UnavailableError) as raised:
                await log.existing()
            if words in str(raised.value):
                return str(raised.value)


async def test_forms_go_over_oauth_as_its_tokens_are_renewed(cluster, issuer, tmp_path, sandbox):
    kafka = with_oauth(cluster, issuer, tmp_path)
    async with aclosing(KafkaCluster(kafka, tmp_path)) as log:
        await patiently(lambda: log.prepare(topics.everything(())), 90)
        async with aclosing(Pipeline(tmp_path / "site", kafka, log, sandbox)) as pipeline:
            await pipeline.start_worker()
            await pipeline.finished(first := await pipeline.submit("The tap drips"))
            issued = issuer.issued
            await pipeline.until(lambda: issuer.issued > issued + 2)
            await pipeline.finished(second := await pipeline.submit("It still drips"))
    assert sandbox.deliveries == {first: 1, second: 1}


async def test_an_expired_token_is_named_and_the_next_good_one_is_used(cluster, issuer, tmp_path):
    issuer.behind_s = 3_600
    async with aclosing(KafkaCluster(with_oauth(cluster, issuer, tmp_path), tmp_path)) as log:
        assert "Check the clocks" in await complaint(log, "refused the OAuth token, as expired")
        issuer.behind_s = 0
        assert await patiently(log.existing, 90) == {}


async def test_a_wrong_secret_or_password_is_named_and_not_shown(cluster, issuer, tmp_path):
    for kafka, words in [
        (with_oauth(cluster, issuer, tmp_path, "mistyped"), "refused a token for Kafka (invalid_client)"),
        (plain(cluster, tmp_path, password="mistyped"), "Kafka refused the login"),
    ]:
        async with aclosing(KafkaCluster(kafka, tmp_path)) as log:
            assert "mistyped" not in await complaint(log, words)


async def test_a_wrong_password_is_named_though_the_broker_hangs_up_after_its_refusal(cluster, tmp_path):
    named = 0
    async with aclosing(KafkaCluster(plain(cluster, tmp_path, password="mistyped"), tmp_path)) as log:
        await complaint(log, "Kafka refused the login")  # the broker is up
        for _ in range(12):
            with pytest.raises(UnavailableError) as raised:
                await log.existing()
            named += "Kafka refused the login" in str(raised.value)
    assert named >= 9  # a busy machine may time out first


def test_the_client_secret_for_a_local_identity_provider_goes_to_no_proxy(issuer, monkeypatch):
    kafka = KafkaSettings(
        sasl_mechanism="OAUTHBEARER",
        oauth_token_url=f"http://127.0.0.1:{issuer.server_port}/token",
        oauth_scope="kafka",
        username="forms",
        password=SECRET,
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as proxy:  # it never answers
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "example.com")
        assert TokenProvider(kafka).token()
    assert issuer.issued == 1


def impose(monkeypatch, judge):
    """Answers as a create-topic policy does, and passes what `judge` allows on to the real broker."""
    create = KafkaAdminClient.create_topics

    def create_topics(admin, wanted, **options):
        reasons = {name: judge(topic["configs"]) for name, topic in wanted.items()}
        allowed = {name: wanted[name] for name, reason in reasons.items() if not reason}
        refusals = [
            {"name": name, "error_code": PolicyViolationError.errno, "error_message": reason}
            for name, reason in reasons.items()
            if reason
        ]
        return {"topics": refusals + (create(admin, allowed, **options)["topics"] if allowed else [])}

    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_topics)


def as_confluent_cloud(config):
    for key, least in {"segment.bytes": 52_428_800, "segment.ms": 14_400_000}.items():
        if int(config.get(key, least)) < least:
            return f"Config property '{key}' is lower than the minimum allowed value of {least}."
    if int(config["max.message.bytes"]) > 8_388_608:
        return "Config property 'max.message.bytes' exceeded max limit of 8388608."
    return next(
        (
            f"{key} cannot be set"
            for key in ("compression.type", "unclean.leader.election.enable")
            if key in config
        ),
        "",
    )


async def test_the_topics_are_made_under_confluent_cloud_s_policy(cluster, tmp_path, monkeypatch):
    impose(monkeypatch, as_confluent_cloud)
    async with aclosing(KafkaCluster(plain(cluster, tmp_path), tmp_path)) as log:
        await patiently(lambda: log.prepare(topics.everything(())), 90)
        assert ((await log.existing()).keys(), log.doubts) == ({*topics.everything(())}, set())


async def test_a_policy_against_what_safety_needs_is_quoted_with_the_way_out(cluster, tmp_path, monkeypatch):
    impose(
        monkeypatch, lambda config: config["retention.ms"] == "-1" and "retention.ms must be at most 7 days"
    )
    async with aclosing(KafkaCluster(plain(cluster, tmp_path), tmp_path)) as log:
        with pytest.raises(
            SettingsError, match=r"requests: retention\.ms must be at most 7 days.*waybill topics"
        ):
            await patiently(lambda: log.prepare([topics.REQUESTS]), 90)


async def test_what_redpanda_does_not_report_is_said_to_be_unverified(cluster, tmp_path, monkeypatch):
    describe = KafkaAdminClient.describe_configs
    unreported = ("unclean.leader.election.enable", "min.insync.replicas", "flush.messages")

    def describe_configs(admin, *resources, **options):
        described = describe(admin, *resources, **options)
        for config in described["topic"].values():
            for key in unreported:
                config.pop(key, None)
        return described

    monkeypatch.setattr(KafkaAdminClient, "describe_configs", describe_configs)
    async with aclosing(KafkaCluster(plain(cluster, tmp_path), tmp_path)) as log:
        await patiently(lambda: log.prepare([topics.REQUESTS]), 90)
    assert log.doubts == {
        f"Kafka does not report {key}, so it could not be verified."
        for key in ("unclean.leader.election.enable", "flush.messages")
    }
