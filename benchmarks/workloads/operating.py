"""Workloads about running Waybill: starting, failing over, asking, importing and resting."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.errors import NoFigure
from benchmarks.meter import Figures, Meter
from benchmarks.rig import Options, fresh_rig
from benchmarks.systems.waybill import Waybill, started_waybill
from benchmarks.workloads.compared import accept


def seconds_for(action: Callable[[], object], times: int = 1) -> float:
    taken = []
    for _ in range(times):
        began = time.monotonic()
        action()
        taken.append(time.monotonic() - began)
    return median(taken)


def takeover(options: Options) -> Figures:
    """The form that waits longest was on a shard of the dead worker, and arrives when that sends again."""
    with started_waybill(options) as (rig, waybill):
        victim = waybill.start_worker()
        waybill.start_worker()
        rig.trickle(10)
        rig.wait_for_emails(rig.forms.issued)
        killed_at = time.monotonic()
        rig.processes.kill(victim)
        posted_at = rig.trickle(3)
        arrivals = rig.arrivals()
    slowest = max(posted_at, key=lambda number: arrivals[number] - posted_at[number])
    if arrivals[slowest] - posted_at[slowest] < 0.25:
        raise NoFigure("no form waited, so the killed worker cannot have owned a shard")
    return {"its shards send again, s": arrivals[slowest] - killed_at}


def cli(options: Options) -> Figures:
    with started_waybill(options) as (rig, waybill):
        waybill.start_workers()
        waybill.submit_file(options.size(20_000))
        delivery_id = rig.post(rig.forms.next_fields())
        rig.wait_for_emails(rig.forms.issued)
        waybill.settle()
        return {
            "--help, s": seconds_for(waybill.help, 5),
            "why, s": seconds_for(lambda: waybill.command("why", delivery_id, "--json"), 5),
            "why by HTTP, ms": 1000 * seconds_for(lambda: waybill.get(f"/api/deliveries/{delivery_id}"), 9),
            "status by HTTP, ms": 1000 * seconds_for(lambda: waybill.get("/api/status"), 9),
        }


def publish(options: Options) -> Figures:
    count = options.size(200_000)
    with started_waybill(options) as (rig, waybill):
        by_http = accept(rig, count // 4)["forms/s"]
        by_command = count / waybill.submit_file(count)
        by_library = count / waybill.submit_many([rig.forms.next_fields() for _ in range(count)])
        waybill.start_workers()
        rig.arrivals()
    return {
        "accept, forms/s": by_http,
        "submit, forms/s": by_command,
        "submit over accept": by_command / by_http,
        "library, forms/s": by_library,
        "library over accept": by_library / by_http,
    }


@functools.cache
def _cache_jars(options: Options) -> None:
    with started_waybill(options):
        pass


def start(options: Options) -> Figures:
    _cache_jars(options)
    count = options.size(1_000_000)
    with fresh_rig(options) as rig:
        waybill = Waybill(rig)
        up = functools.partial(waybill.up, "--workers", str(options.workers))
        fresh_s = seconds_for(up)
        waybill.submit_file(count)
        rig.wait_for_emails(count)
        waybill.settle()
        rig.processes.kill(rig.processes.children[-1])
        killed_at = time.monotonic()
        again_s = seconds_for(up)
        rig.trickle(1)
        sending_s = max(rig.arrivals().values()) - killed_at
        waybill.settle()
    return {
        "fresh, to ready, s": fresh_s,
        f"after kill -9 with {count:,} finished, to ready, s": again_s,
        "  to having sent new forms, s": sending_s,
    }


def _log_bytes(folder: Path) -> int:
    """Kafka names a segment after its first offset, in twenty digits."""
    return sum(segment.stat().st_size for segment in folder.rglob("[0-9]" * 20 + ".log"))


def rest(options: Options) -> Figures:
    with fresh_rig(options) as rig:
        waybill = Waybill(rig)
        waybill.up()
        rig.trickle(1)
        rig.wait_for_emails(rig.forms.issued)
        waybill.settle()
        time.sleep(options.seconds(45))  # those forms' content is stored after 40 s, and `control` is told
        if not (bytes_before := _log_bytes(waybill.folder)):
            raise NoFigure(f"found no Kafka segments under {waybill.folder}")
        with Meter(rig.processes) as meter:
            time.sleep(options.seconds(30))
        grown_mb = (_log_bytes(waybill.folder) - bytes_before) / 1e6
        rig.processes.check()
    return {
        "peak PSS, MB": meter.peak_mb,
        "CPU, % of one core": 100 * meter.system_cpu_s / meter.seconds,
        **{f"  {role}": 100 * seconds / meter.seconds for role, seconds in meter.system_roles_s.items()},
        "log growth, MB/day": grown_mb * 86_400 / meter.seconds,
    }
