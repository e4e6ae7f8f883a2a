"""An embedded log with real workers on it, for making a stored fixture and for opening one."""

from contextlib import aclosing, asynccontextmanager
from unittest import mock

from msgspec.structs import replace

from tests.support.pipeline import Pipeline
from waybill.adapters.kafka import KafkaLog
from waybill.adapters.providers import open_provider
from waybill.config.kafka import KafkaSettings
from waybill.embedded.broker import Broker


def _at_one_endpoint(settings):
    """The sandbox's port changes from run to run, and must not make it another provider."""
    provider = open_provider(settings)
    return mock.Mock(wraps=provider, traits=replace(provider.traits, endpoint="iresendly sandbox"))


@asynccontextmanager
async def embedded_pipeline(folder, sandbox):
    data_dir, kafka = folder / ".waybill", KafkaSettings(partitions=2)
    with Broker(data_dir), mock.patch("waybill.cli.wiring.worker.open_provider", _at_one_endpoint):
        async with (
            aclosing(KafkaLog(kafka, data_dir)) as log,
            aclosing(Pipeline(folder, kafka, log, sandbox)) as pipeline,
        ):
            yield pipeline
