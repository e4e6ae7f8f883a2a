"""The signing keys and revoked links as they stand now, for the pages that a link in mail opens."""

import asyncio

from waybill.control import Control
from waybill.domain.control import ControlState
from waybill.errors import UnavailableError
from waybill.ports import Log


class FreshControl:
    def __init__(self, log: Log) -> None:
        self._control = Control(log)
        self._reading = asyncio.Lock()
        self._readings = 0  # that have begun
        self._read = 0  # the last of them to succeed

    async def state(self) -> ControlState:
        """With every erasure made before this call. Requests that wait together share one reading."""
        begun = self._readings
        async with self._reading:
            if self._read <= begun:
                if self._readings > begun:  # one try each would queue up behind an outage
                    raise UnavailableError("Kafka did not answer the request before this one.")
                self._readings += 1
                await self._control.catch_up()
                self._read = self._readings
        return self._control.state
