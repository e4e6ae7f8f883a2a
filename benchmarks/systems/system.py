"""What the side-by-side workloads need from a system."""

from typing import Protocol

from benchmarks.meter import Figures


class System(Protocol):
    def start(self) -> None:
        """Starts all but the workers, and returns once forms are accepted."""

    def start_workers(self) -> None: ...

    def settle(self) -> Figures:
        """Called once every email has arrived: finishes the work left over, so the next window is clean."""
