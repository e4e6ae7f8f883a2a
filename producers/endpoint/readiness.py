"""Whether intake can accept, kept true without any visitor's help."""

import asyncio
from collections.abc import Callable

import structlog

from waybill.errors import UnavailableError
from waybill.ports import Log, Place, Write
from waybill.producers.request_writer import RequestWriter
from waybill.schemas import topics

_STARTING = "Intake is starting."
_HEALTHY_S = 2.0
_FAILING_S = 0.2

logger = structlog.get_logger()


class Readiness:
    def __init__(self, log: Log) -> None:
        self.fault = _STARTING
        self._log = log
        self._write_failed = False

    def write_failed(self, error: UnavailableError) -> None:
        self._write_failed = True
        self._report(str(error))

    async def watch(self, writer: Callable[[], RequestWriter]) -> None:
        """Runs through any outage. Raises `SettingsError` if the topics are not ones that it may use."""
        while True:
            try:
                await writer().open()
                await self._probe()
            except UnavailableError as error:
                self._report(str(error))
            else:
                if not self._write_failed:
                    self._report("")
            await asyncio.sleep(_FAILING_S if self.fault else _HEALTHY_S)

    async def _probe(self) -> None:
        """A balancer sends no forms while this is not ready, so fillers must show that writes work."""
        places = [Place(topics.REQUESTS, shard) for shard in range(self._log.shards)]
        await self._log.bounds(places)
        if self._write_failed:
            await self._log.append([Write(*place, b"") for place in places])
            self._write_failed = False
        elif self.fault:
            await self._log.append([])  # connects, so that the first form does not wait for that

    def _report(self, fault: str) -> None:
        if fault and (not self.fault or self.fault == _STARTING):
            logger.error("not_ready", cause=fault)
        elif self.fault and not fault:
            logger.info("ready")
        self.fault = fault
