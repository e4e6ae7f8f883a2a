"""The workloads that Waybill and its peers all run."""

from collections.abc import Callable, Collection
from dataclasses import replace

from benchmarks.errors import NoFigure
from benchmarks.load import CONNECTIONS, flood_count, flood_for
from benchmarks.meter import Figures, Meter, percentile
from benchmarks.rig import Options, Rig, fresh_rig
from benchmarks.scenario import Scenario
from benchmarks.systems.floor import Floor
from benchmarks.systems.peers import Celery, PgQueuer, Taskiq
from benchmarks.systems.system import System
from benchmarks.systems.waybill import Waybill

SYSTEMS: dict[str, Callable[[Rig], System]] = {
    "waybill": Waybill,
    "floor": Floor,
    "pgqueuer": PgQueuer,
    "taskiq": Taskiq,
    "celery": Celery,
}
TOGETHER = ("accept", "drain", "warm", "idle")
"""One start of a system serves all four."""
APART = {
    "sustained": Scenario(),
    "storm": Scenario(),
    "rich": Scenario(rich=True),
    "single": Scenario(provider="single"),
    "smtp": Scenario(provider="smtp"),
    "send": Scenario(send_api=True),
}
WORKLOADS = (*TOGETHER, *APART)

BACKLOG = 200_000
# A peer needs minutes for the full backlog, and is no faster for it.
PEER_BACKLOG = 20_000


def accept(rig: Rig, backlog: int, connections: int = CONNECTIONS) -> Figures:
    warm_up = backlog // 5
    flood_count(rig.intake_ports, rig.forms, warm_up, connections)
    with Meter(rig.processes) as meter:
        latencies_s = flood_count(rig.intake_ports, rig.forms, backlog - warm_up, connections)
    return {
        "forms/s": len(latencies_s) / meter.seconds,
        "p99, ms": percentile(latencies_s, 0.99) * 1000,
        **meter.cost(len(latencies_s)),
    }


def drain(rig: Rig, system: System) -> Figures:
    backlog = rig.forms.issued
    first = rig.wait_for_emails(backlog * 0.1)
    with Meter(rig.processes) as meter:
        last = rig.wait_for_emails(backlog * 0.9)
    settled = _settle(rig, system)
    times = sorted(rig.arrivals().values())
    seconds = times[int(backlog * 0.9)] - times[int(backlog * 0.1)]
    if last.emails == first.emails or not seconds:
        raise NoFigure("the backlog drained too quickly to time: raise --scale")
    return {
        "emails/s": backlog * 0.8 / seconds,
        "backlog": backlog,
        **meter.cost(last.emails - first.emails),
        **settled,
    }


def sustained(rig: Rig, system: System) -> Figures:
    flood_for(rig.intake_ports, rig.forms, 1.5)
    with Meter(rig.processes) as meter:
        accepted = len(flood_for(rig.intake_ports, rig.forms, rig.options.seconds(5)))
    settled = _settle(rig, system)
    emails = sum(0 <= at - meter.began <= meter.seconds for at in rig.arrivals().values())
    if not emails:
        raise NoFigure("no email reached the provider while forms were being posted")
    return {
        "emails/s": emails / meter.seconds,
        "accepted meanwhile, forms/s": accepted / meter.seconds,
        **meter.cost(emails),
        **settled,
    }


def idle(rig: Rig, system: System) -> Figures:
    rig.trickle(1)
    posted_at = rig.trickle(rig.options.seconds(6))
    _settle(rig, system)
    arrivals = rig.arrivals()
    waits_ms = [(arrivals[number] - at) * 1000 for number, at in posted_at.items()]
    return {"p50, ms": percentile(waits_ms, 0.5), "p99, ms": percentile(waits_ms, 0.99)}


def _settle(rig: Rig, system: System) -> Figures:
    rig.wait_for_emails(rig.forms.issued)
    return system.settle()


def run_together(name: str, workloads: Collection[str], options: Options) -> dict[str, Figures]:
    """What `accept` posts is the backlog for `drain`, which in turn proves that none of it was lost."""
    figures = {}
    with fresh_rig(options) as rig:
        system = SYSTEMS[name](rig)
        system.start()
        if "accept" in workloads or "drain" in workloads:
            backlog = BACKLOG if name in ("waybill", "floor") or options.full_backlog else PEER_BACKLOG
            figures["accept"] = accept(rig, options.size(backlog))
            system.start_workers()
            figures["drain"] = drain(rig, system)
        else:
            system.start_workers()
            flood_count(rig.intake_ports, rig.forms, 5000)
            _settle(rig, system)
        if "warm" in workloads:
            figures["warm"] = sustained(rig, system)
        if "idle" in workloads:
            figures["idle"] = idle(rig, system)
    return {workload: figures[workload] for workload in workloads}


def takes_part(name: str, workload: str) -> bool:
    """Celery with django-anymail is the peer for a program's emails, and the others for forms."""
    return name == "waybill" or (name == "celery") == (workload == "send")


def run_apart(name: str, workload: str, options: Options) -> dict[str, Figures]:
    """A second intake process can starve a peer's workers, so where both run it gets the better of the two."""
    shares_cores = workload in ("sustained", "send") and name != "waybill"
    scenarios = [replace(APART[workload], peer_intakes=count) for count in ((1, 2) if shares_cores else (2,))]
    tries = [_from_cold(name, workload, options, scenario) for scenario in scenarios]
    return {workload: max(tries, key=lambda figures: figures.get("emails/s", 0))}


def _from_cold(name: str, workload: str, options: Options, scenario: Scenario) -> Figures:
    with fresh_rig(options, scenario=scenario) as rig:
        system = SYSTEMS[name](rig)
        system.start()
        if workload in ("sustained", "send"):
            system.start_workers()
            flood_count(rig.intake_ports, rig.forms, 10)
            rig.wait_for_emails(rig.forms.issued)  # the workers are up
            return sustained(rig, system)
        backlog = PEER_BACKLOG * (2 if scenario.provider == "batching" else 0.5)
        accepted = accept(rig, options.size(int(backlog)), 512 if workload == "storm" else CONNECTIONS)
        system.start_workers()
        drained = drain(rig, system)  # which also proves that nothing accepted was lost
        return accepted if workload == "storm" else drained
