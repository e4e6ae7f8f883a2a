"""A broker that enforces ACLs: the rights in the manual are enough, and each one that is missing is named."""

import re
from contextlib import aclosing, closing
from pathlib import Path

import httpx
import pytest
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from tests.support.cluster import Cluster
from tests.support.site import Site
from tests.support.waiting import eventually, wait_until
from waybill.adapters.kafka.cluster import KafkaCluster
from waybill.config.kafka import KafkaSettings
from waybill.embedded.claims import free_ports
from waybill.errors import DeniedError, UnavailableError
from waybill.ports import Place, Write
from waybill.schemas import topics
from waybill.upkeep.patience import patiently

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/kafka.md").read_text()
RIGHTS = re.findall(r"^\| (Topic|Group|TransactionalId) \| `(\w+)` \|", MANUAL, re.MULTILINE)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("acls"), 1, tls=False, mechanism="PLAIN", guest="forms") as started:
        yield started


class Rights:
    def __init__(self, cluster, admin, prefix):
        self._admin, self._prefix = admin, prefix
        self.settings = KafkaSettings(
            bootstrap_servers=cluster.bootstrap_servers,
            username=cluster.guest,
            password=cluster.password,
            topic_prefix=prefix,
            partitions=1,
        )

    def grant(self, *rights):
        assert not self._admin.create_acls([self._acl(*right) for right in rights])["failed"]

    def make(self, needed):
        shapes = {
            t["name"]: {
                "num_partitions": t["partitions"],
                "replication_factor": t["replicas"],
                "configs": t["configs"],
            }
            for t in needed
        }
        self._admin.create_topics(shapes)
        self._admin.wait_for_topics(shapes, timeout_ms=60_000)

    def revoke(self, *right):
        self._admin.delete_acls([self._acl(*right)])

    def _acl(self, resource, operation):
        kind, allowed = (re.sub(r"(?<=.)([A-Z])", r"_\1", name).upper() for name in (resource, operation))
        pattern = ResourcePattern(ResourceType[kind], self._prefix, ACLResourcePatternType.PREFIXED)
        return ACL("User:forms", "*", ACLOperation[allowed], ACLPermissionType.ALLOW, pattern)


@pytest.fixture
def rights(cluster, tmp_path):
    with closing(KafkaAdminClient(**cluster.client_options())) as admin:
        yield Rights(cluster, admin, f"{tmp_path.name}.")


def said(resource, operation):
    kind = {"Topic": "topic", "Group": "consumer group", "TransactionalId": "transactional id"}[resource]
    return f"Kafka denies the right {operation} on the {kind}"


def problems(site, health):
    try:
        answer = site.http.get(f"{health}/readyz")
    except httpx.TransportError:
        return ""
    return answer.text if answer.status_code == 503 else ""


def start(site):
    health = f"127.0.0.1:{free_ports(1)[0]}"
    site.start("run", "worker", "--health", health)
    return f"http://{health}"


def await_named(site, health, right):
    wait_until(lambda: said(*right) in problems(site, health), interval=0.2)
    wait_until(lambda: said(*right) in site.output)


def test_a_new_worker_names_each_right_that_it_lacks_until_it_has_those_in_the_manual(
    tmp_path, sandbox, rights
):
    with Site(tmp_path, sandbox.url, rights.settings) as site:
        health = start(site)
        await_named(site, health, ("Topic", "Describe"))
        rights.grant(("Topic", "Delete"))  # any of Read, Write and Delete brings Describe with it
        for right in [right for right in RIGHTS if right != ("Topic", "Delete")]:
            await_named(site, health, right)
            rights.grant(right)
        site.start("run", "intake")
        wait_until(lambda: site.ready(health) and site.ready(site.intake))
        reference = site.post("The tap drips")
        wait_until(lambda: sandbox.deliveries == {reference: 1})
        assert "did not answer" not in site.output


def test_a_right_taken_from_a_running_worker_is_named_and_nothing_is_lost(tmp_path, sandbox, rights):
    rights.grant(*RIGHTS)
    with Site(tmp_path, sandbox.url, rights.settings, KAFKA__SEGMENT_AGE="2s") as site:
        health, posted = start(site), []
        site.start("run", "intake")
        for right in [right for right in RIGHTS if right[1] in ("Read", "Write", "Delete")]:
            wait_until(lambda: site.ready(health) and site.ready(site.intake))
            posted.append(site.post(f"before {right} was taken"))
            rights.revoke(*right)
            await_named(site, health, right)
            if right == ("Topic", "Write"):
                assert (
                    site.http.post(f"{site.intake}/forms/contact", data={"message": "no"}).status_code == 503
                )
                await_named(site, site.intake, right)
            rights.grant(right)
        wait_until(lambda: sandbox.deliveries == dict.fromkeys(posted, 1))


def test_the_printed_topics_and_acls_are_enough_for_a_user_who_may_not_make_topics(tmp_path, sandbox, rights):
    with Site(tmp_path, sandbox.url, rights.settings) as site:
        needed = site.json("topics", "--replicas", "1")
        script = site.run("topics", "--replicas", "1")
        assert re.findall(r"kafka-topics.sh .* --topic (\S+)", script) == [
            t["name"] for t in needed["topics"]
        ]
        rights.make(needed["topics"])
        for acl in needed["acls"]:
            assert (acl["principal"], acl["name"]) == ("User:forms", rights.settings.topic_prefix)
            resource = acl["resource"].title().replace("-", "")
            rights.grant(*((resource, operation) for operation in acl["operations"]))
        health = start(site)
        site.start("run", "intake")
        wait_until(lambda: site.ready(health) and site.ready(site.intake))
        reference = site.post("The tap drips")
        wait_until(lambda: sandbox.deliveries == {reference: 1})
        assert "topics_in_doubt" not in site.output


async def denial(call):
    try:
        await call()
    except UnavailableError as error:
        return isinstance(error, DeniedError) and str(error)


async def test_a_denial_that_arrives_between_two_writes_of_a_transaction_is_named(tmp_path, rights):
    """A new producer waits for each topic's metadata, so the first write is denied before the last is made."""
    rights.grant(*(right for right in RIGHTS if right != ("Topic", "Write")))
    names = topics.sharded(())
    async with aclosing(KafkaCluster(rights.settings, tmp_path)) as log:
        await patiently(lambda: log.prepare(names), 90)
        async with aclosing(await patiently(lambda: log.fence(0), 90)) as transactor:
            writes = [Write(name, 0, b"x") for name in names]
            assert said("Topic", "Write") in str(await denial(lambda: transactor.commit(writes)))


async def test_the_calls_that_operators_commands_make_name_what_is_denied(tmp_path, rights):
    place = Place(topics.REQUESTS, 0)
    async with aclosing(KafkaCluster(rights.settings, tmp_path)) as log:
        for call in (log.existing, lambda: log.bounds([place])):
            assert said("Topic", "Describe") in await eventually(lambda call=call: denial(call))
        assert said("Group", "Describe") in await denial(log.owners)
        assert said("Topic", "Write") in await denial(lambda: log.append([Write(*place, b"")]))
