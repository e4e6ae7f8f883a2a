"""Runs Waybill and its peers side by side, and prints the medians."""

import argparse
import dataclasses
import json
import os
import platform
import signal
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from rich.console import Console

from benchmarks.errors import NoFigure
from benchmarks.forms import KINDS
from benchmarks.meter import Figures
from benchmarks.report import Report
from benchmarks.rig import Options
from benchmarks.workloads import alone, compared

_WORKLOADS = [*compared.WORKLOADS, *alone.WORKLOADS]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"{', '.join(compared.WORKLOADS)}; on Waybill alone, {', '.join(alone.WORKLOADS)}",
    )
    add(
        "--systems",
        type=lambda names: names.split(","),
        default=[name for name in compared.SYSTEMS if name != "floor"],
        metavar="A,B",
        help=f"{', '.join(compared.SYSTEMS)}; by default, all but floor",
    )
    add("--runs", type=int, default=3)
    add("--scale", type=float, default=1.0, help="multiplies backlogs and timed windows")
    add("--forms", choices=KINDS, default="small", help="400 bytes; 20 kB; non-Latin text on five queues")
    add("--workers", type=int, default=2, help="Waybill's worker processes")
    add("--full-backlog", action="store_true", help="give the peers Waybill's backlog, not a tenth of it")
    add("--defer-by", choices=("schedule", "refusal"), default="schedule", help="for punctual and memory")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    arguments = parser.parse_args()
    for given, known in ((arguments.workloads, _WORKLOADS), (arguments.systems, list(compared.SYSTEMS))):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    if min(arguments.runs, arguments.scale, arguments.workers) <= 0:
        parser.error("--runs, --scale and --workers must be above 0")
    return arguments


def _record(
    report: Report, system: str, workloads: list[str], measure: Callable[[], dict[str, Figures]]
) -> None:
    print(f"  {system}: {', '.join(workloads)} (load average {os.getloadavg()[0]:.1f})", file=sys.stderr)
    try:
        for workload, figures in measure().items():
            report.add(workload, system, figures)
    except NoFigure as fault:
        print(f"  no figure: {fault}", file=sys.stderr)
        for workload in workloads:
            report.add_fault(workload, system, str(fault))


def main() -> int:
    arguments = _arguments()
    options = Options(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)})
    chosen = arguments.workloads or (*compared.TOGETHER, "sustained")
    shared = [name for name in compared.TOGETHER if name in chosen]
    report = Report()
    # Systems take turns within each run, so that a noisy minute falls on all of them.
    for run in range(arguments.runs):
        print(f"Run {run + 1} of {arguments.runs}", file=sys.stderr)
        for system in arguments.systems:
            if shared and compared.takes_part(system, shared[0]):
                _record(report, system, shared, partial(compared.run_together, system, shared, options))
        for name, system in product(compared.APART, arguments.systems):
            if name in chosen and compared.takes_part(system, name):
                _record(report, system, [name], partial(compared.run_apart, system, name, options))
        for name in (name for name in alone.WORKLOADS if name in chosen):
            _record(report, "waybill", [name], partial(alone.run, name, options))
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    console = Console(markup=False, highlight=False)
    console.print(f"Medians of {arguments.runs}; {options.forms} forms; scale {options.scale:g}; {machine}")
    report.print(console)
    if arguments.json:
        document = {"machine": machine, "options": dataclasses.asdict(options), **report.as_json()}
        arguments.json.write_text(json.dumps(document, indent=2) + "\n")
    return 1 if report.faults else 0


if __name__ == "__main__":
    # Unwinding is what ends the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
