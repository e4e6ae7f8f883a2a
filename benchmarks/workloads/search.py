"""`find --text` among a million kept forms."""

import json
import time
from statistics import median

from benchmarks.errors import NoFigure
from benchmarks.meter import Figures
from benchmarks.rig import Options
from benchmarks.systems.waybill import Waybill, started_waybill

_FORMS = 1_000_000
_PAGE = 20


def search(options: Options) -> Figures:
    """The first search waits for whatever admin has not yet copied from Kafka, so it has a figure of its own."""
    total = options.size(_FORMS)
    with started_waybill(options) as (_, waybill):
        waybill.start_workers()
        waybill.submit_file(total)
        waybill.wait_for_audit("deliveries WHERE state = 'sent'", total)
        one = f"ZU{total // 2:09d}"
        figures: Figures = {"first search, s": _seconds(waybill, one, 1)}
        searches = {
            "one form": (one, 1),
            "no form": ("zebra crossing", 0),
            "first page of an address": ("tenant77@example.com", min(_PAGE, (total + 922) // 1_000)),
            "first page of a common word": ("kitchen", _PAGE),
        }
        for name, (words, expected) in searches.items():
            figures[f"{name}, s"] = median(_seconds(waybill, words, expected) for _ in range(5))
        commands = [_command_seconds(waybill, one) for _ in range(5)]
        return figures | {"the command, s": median(commands), "the command at worst, s": max(commands)}


def _command_seconds(waybill: Waybill, one: str) -> float:
    began = time.monotonic()
    if len(json.loads(waybill.command("find", "--text", one, "--json"))) != 1:
        raise NoFigure("`find --text` did not find the one form.")
    return time.monotonic() - began


def _seconds(waybill: Waybill, words: str, expected: int) -> float:
    began = time.monotonic()
    reply = waybill.post("/api/search", which={"text": words}, limit=_PAGE, newest_first=True)
    if (found := len(reply.text.splitlines())) != expected:
        raise NoFigure(f"A search for {words!r} found {found} forms, and not {expected}.")
    return time.monotonic() - began
