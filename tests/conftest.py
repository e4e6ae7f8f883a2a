import signal
from contextlib import aclosing

import pytest

from tests.support.pipeline import Pipeline
from tests.support.sandbox import SandboxServer
from tests.support.starter import own_topics
from waybill.adapters.kafka import KafkaLog
from waybill.cli.wiring.admin import open_admin
from waybill.embedded.broker import Broker

# A shell starts a background job with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real broker for the whole run."""
    with Broker(tmp_path_factory.mktemp("broker")) as started:
        yield started.address


@pytest.fixture
def kafka_settings(broker):
    """Topics of the test's own."""
    return own_topics(broker)


@pytest.fixture
async def log(kafka_settings, tmp_path):
    opened = KafkaLog(kafka_settings, tmp_path)
    yield opened
    await opened.aclose()


@pytest.fixture
def sandbox():
    with SandboxServer() as server:
        yield server


@pytest.fixture
async def pipeline(tmp_path, kafka_settings, log, sandbox):
    async with aclosing(Pipeline(tmp_path / "site", kafka_settings, log, sandbox)) as running:
        yield running


@pytest.fixture
async def context(pipeline):
    pipeline.configure(
        admin={"listen": "127.0.0.1:0"}, alerts={"interval": "300ms"}, queues={"leasing": {"max_attempts": 2}}
    )
    async with open_admin(pipeline.writer.pinner) as admin:
        yield admin.context
