"""`waybill status`: how things stand."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import local_time, plain, print_json, table
from waybill.errors import UnavailableError

_HEADER = (
    "QUEUE",
    "OPEN",
    "DEFERRED",
    "OLDEST",
    "OBJECTIVE",
    "CATCH-UP",
    "NEXT DUE",
    "FAILED",
    "UNKNOWN",
    "SPAM",
)
_CLEAR = "\x1b[H\x1b[2J"

Figures = dict[str, Any]


@app.command()
def status(
    watch: Annotated[bool, typer.Option("--watch", help="Show it again every two seconds.")] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Each queue's backlog and age, holds, workers and alerts."""
    from waybill.cli.client import Admin

    admin = Admin(config)
    if not watch:
        print_json(admin.call("status")) if as_json else print(in_words(admin.call("status")))
        return
    with suppress(KeyboardInterrupt):
        while True:
            try:
                text = (json.dumps if as_json else in_words)(admin.call("status"))
            except UnavailableError as error:
                text = json.dumps({"error": str(error)}) if as_json else str(error)
            print(_CLEAR if sys.stdout.isatty() and not as_json else "", text, sep="", flush=True)
            time.sleep(2)


def in_words(status: Figures) -> str:
    sections = [
        [f"ALERT {alert['alert']}: {alert['message']}" for alert in status["alerts"]],
        list(_warnings(status)),
        table((*_HEADER, "LAST MINUTE"), map(_queue_row, status["queues"])).split("\n"),
        [note for queue in status["queues"] for note in _queue_notes(queue)],
        [*map(_provider, status["providers"]), *_parts(status)],
    ]
    return "\n\n".join("\n".join(map(plain, lines)) for lines in sections if lines)


def _length(seconds: float | None) -> str | None:
    from waybill.audit.wording import length

    return length(seconds * 1_000) if seconds else None


def _warnings(status: Figures) -> Iterator[str]:
    if status["redirect_all_to"]:
        yield f"Staging: every email is redirected to {status['redirect_all_to']}."
    if status["kafka_fault"]:
        yield f"{status['kafka_fault']} Pauses and holds are as last seen."
    if status["audit_fault"]:
        yield f"{status['audit_fault']} Counts are missing, and ages are read from Kafka."


def _queue_row(queue: Figures) -> tuple[object, ...]:
    stuck = queue["open"] and queue["catch_up_seconds"] is None
    return (
        queue["queue"],
        queue["open"],
        queue["deferred"],
        _length(queue["oldest_age_seconds"]),
        _length(queue["objective_seconds"]),
        "not gaining" if stuck else _length(queue["catch_up_seconds"]),
        local_time(queue["oldest_due_at"]),
        *(queue[name] for name in ("dead_letters", "unknown_outcomes", "quarantined")),
        ", ".join(f"{count:,} {kind}" for kind, count in sorted((queue["attempts"] or {}).items())) or None,
    )


def _queue_notes(queue: Figures) -> Iterator[str]:
    name = queue["queue"]
    if pause := queue["pause"]:
        until = f" until {local_time(pause['until'])}" if pause["until"] else ""
        yield f"{name} was paused at {local_time(pause['since'])}{until} by {pause['actor']}: {pause['reason']}"
    if queue["unacknowledged"]:
        since = local_time(queue["oldest_unacknowledged_at"])
        yield f"{name} has {queue['unacknowledged']:,} unacknowledged ({queue['overdue']:,} overdue), since {since}."
    if queue["drain_rate"]:
        yield f"{name} is catching up at {queue['drain_rate']:g} emails a second."
    if queue["diverted_to"]:
        yield f"{name} diverts new work to {queue['diverted_to']}."


def _provider(provider: Figures) -> str:
    name, hold = f"Provider {provider['provider']}", provider["hold"]
    if hold:
        reset = f" The quota resets at {local_time(hold['resets_at'])}." if hold["resets_at"] else ""
        return f"{name}: ON HOLD ({hold['reason']}) since {local_time(hold['since'])}.{reset}"
    if not provider["limit"]:
        return f"{name}: no rate limit known."
    share = "" if provider["share_of_limit"] is None else f", {provider['share_of_limit']:.0%} in use"
    return f"{name}: limit {provider['limit']} requests a second{share}."


def _parts(status: Figures) -> Iterator[str]:
    workers = [f"{w['worker']} (shards {', '.join(map(str, w['shards']))})" for w in status["workers"]]
    yield f"Workers: {'; '.join(workers) or ('not known' if status['unowned_shards'] is None else 'none')}."
    if (lag := status["projection_lag_seconds"]) is not None:
        yield f"Audit: {f'{_length(lag)} behind' if lag > 2 else 'up to date'}."
    if status["cases"] and status["cases"]["to_review"]:
        yield f"To review: {status['cases']['to_review']:,}."
    if status["set_aside"]:
        yield f"Records set aside as unreadable: {status['set_aside']:,}."
