"""CPU and memory, by role, over a timed window."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Self

import psutil

from benchmarks.processes import Processes

Figures = dict[str, float]

# The bench's own parts: shown, but not charged to the system under test.
_RIG = ("provider", "load")
# Reading PSS walks every page table, which is not free on shared cores.
_SAMPLE_EVERY_S = 2


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def _machine_busy_s() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.steal)


class Meter:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._stop = threading.Event()
        self._sampler = threading.Thread(target=self._sample_until_stopped)
        self.seconds = 0.0
        self.cpu_s: Figures = {}
        self.peak_mb = 0.0
        self.largest_mb: Figures = defaultdict(float)

    def __enter__(self) -> Self:
        self._cpu_before_s = self._cpu_so_far_s()
        self._busy_before_s = _machine_busy_s()
        self._sampler.start()
        self.began = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.monotonic() - self.began
        self.cpu_s = {role: s - self._cpu_before_s[role] for role, s in self._cpu_so_far_s().items()}
        self._others_s = max(0, _machine_busy_s() - self._busy_before_s - sum(self.cpu_s.values()))
        self._stop.set()
        self._sampler.join()
        self._sample()

    @property
    def system_roles_s(self) -> Figures:
        return {role: self.cpu_s[role] for role in sorted(self.cpu_s) if role not in _RIG}

    @property
    def system_cpu_s(self) -> float:
        return sum(self.system_roles_s.values())

    def cost(self, emails: int) -> Figures:
        return {
            "CPU, µs/email": self.system_cpu_s / emails * 1e6,
            **{f"  {role}": seconds / emails * 1e6 for role, seconds in self.system_roles_s.items()},
            **{f"  not counted: {role}": self.cpu_s[role] / emails * 1e6 for role in _RIG},
            "peak PSS, MB": self.peak_mb,
            "noise: other programs, % of a core": 100 * self._others_s / self.seconds,
        }

    def _cpu_so_far_s(self) -> Figures:
        cpu_s: Figures = defaultdict(float, load=time.process_time())
        for child in self._processes:
            for role, process in child.tree():
                with suppress(psutil.NoSuchProcess):
                    times = process.cpu_times()
                    cpu_s[role] += times.user + times.system + times.children_user + times.children_system
        return cpu_s

    def _sample_until_stopped(self) -> None:
        while not self._stop.wait(_SAMPLE_EVERY_S):
            self._sample()

    def _sample(self) -> None:
        total_mb = 0.0
        for child in self._processes:
            for role, process in child.tree() if child.role not in _RIG else []:
                with suppress(psutil.NoSuchProcess):
                    megabytes = process.memory_full_info().pss / 1e6
                    total_mb += megabytes
                    self.largest_mb[role] = max(self.largest_mb[role], megabytes)
        self.peak_mb = max(self.peak_mb, total_mb)
