"""The floor's intake and workers, on the broker and audit that `waybill up` starts."""

import sys

from benchmarks.processes import free_port, listening
from benchmarks.systems.waybill import Waybill
from waybill.adapters.kafka.layout import default_shards


class Floor(Waybill):
    def start(self) -> None:
        super().start()
        rig = self._rig
        rig.intake_ports[:] = [free_port() for _ in range(rig.scenario.peer_intakes)]
        for port in rig.intake_ports:
            self._start("intake", port)
        rig.processes.wait_until("intake", lambda: all(map(listening, rig.intake_ports)))

    def start_workers(self) -> None:
        for shard in range(default_shards(embedded=True)):
            self._start("worker", shard)

    def _start(self, role: str, number: int) -> None:
        command = [sys.executable, "-m", f"benchmarks.floor.{role}", self._config]
        self._rig.processes.start(role, [*command, number])
