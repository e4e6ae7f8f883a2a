"""The workloads that Waybill runs alone, since the peers have nothing to compare."""

from collections.abc import Callable

from benchmarks.meter import Figures
from benchmarks.rig import Options
from benchmarks.workloads import auditing, escalating, growth, operating, other_paths, search, waiting

WORKLOADS: dict[str, Callable[[Options], Figures]] = {
    "plan": waiting.plan,
    "emergency": waiting.emergency,
    "punctual": waiting.punctual,
    "memory": waiting.memory,
    "escalation": escalating.escalation,
    "growth": growth.growth,
    "takeover": operating.takeover,
    "audit": auditing.audit,
    "replay": auditing.replay,
    "search": search.search,
    "webhooks": other_paths.webhooks,
    "cli": operating.cli,
    "publish": operating.publish,
    "start": operating.start,
    "rest": operating.rest,
}


def run(name: str, options: Options) -> dict[str, Figures]:
    return {name: WORKLOADS[name](options)}
