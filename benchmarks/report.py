"""Medians of the runs, and Waybill's ratio to the best peer."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.meter import Figures

# Which of the peers' figures is the best one. Other figures get no ratio.
_BEST = {
    "emails/s": max,
    "forms/s": max,
    "p50, ms": min,
    "p99, ms": min,
    "CPU, µs/email": min,
    "peak PSS, MB": min,
}
_OURS = {"waybill": "ratio", "floor": "floor's ratio"}
_CAVEAT = (
    "The ratio is Waybill's figure over the best peer's. The peers send one email a request, "
    "as they are meant to be used, and write no audit; Waybill sends batches of up to 100."
)


class Report:
    def __init__(self) -> None:
        self._runs: dict[str, dict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
        self.faults: list[dict[str, str]] = []

    def add(self, workload: str, system: str, figures: Figures) -> None:
        self._runs[workload][system].append(figures)

    def add_fault(self, workload: str, system: str, fault: str) -> None:
        self.faults.append({"workload": workload, "system": system, "fault": fault})

    def medians(self, workload: str) -> dict[str, Figures]:
        """One failed run takes a system's figure away: the median of the lucky ones would flatter it."""
        failed = {fault["system"] for fault in self.faults if fault["workload"] == workload}
        return {
            system: {name: median(run[name] for run in runs if name in run) for name in runs[0]}
            for system, runs in self._runs[workload].items()
            if system not in failed
        }

    def ratios(self, workload: str, system: str = "waybill") -> Figures:
        medians = self.medians(workload)
        ours = medians.get(system, {})
        peers = {name: figures for name, figures in medians.items() if name not in _OURS}
        return {
            name: ours[name] / best(figures[name] for figures in peers.values())
            for name, best in _BEST.items()
            if peers and name in ours
        }

    def as_json(self) -> dict[str, Any]:
        workloads = {
            workload: {"medians": self.medians(workload), "ratios": self.ratios(workload), "runs": runs}
            for workload, runs in self._runs.items()
        }
        return {"workloads": workloads, "faults": self.faults, "note": _CAVEAT}

    def print(self, console: Console) -> None:
        for workload in self._runs:
            if self.medians(workload):
                console.print(self._table(workload))
        if any(self.ratios(workload) for workload in self._runs):
            console.print(_CAVEAT)
        for fault in self.faults:
            console.print("No figure for {workload} on {system}: {fault}".format_map(fault))

    def _table(self, workload: str) -> Table:
        medians = self.medians(workload)
        ratios = {heading: found for name, heading in _OURS.items() if (found := self.ratios(workload, name))}
        table = Table(workload, box=box.SIMPLE_HEAD)
        for heading in [*medians, *ratios]:
            table.add_column(heading, justify="right")
        for name in _row_names(medians.values()):
            cells = [_number(figures[name]) if name in figures else "" for figures in medians.values()]
            table.add_row(name, *cells, *(f"{each[name]:.2f}x" for each in ratios.values() if name in each))
        return table


def _row_names(columns: Iterable[Figures]) -> list[str]:
    """A row that only some systems have goes after the row that it follows in theirs."""
    names: list[str] = []
    for figures in columns:
        place = 0
        for name in figures:
            if name not in names:
                names.insert(place, name)
            place = names.index(name) + 1
    return names


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"
