"""`/ack/{token}`: the page on which staff say "I'm on it", "Done" or "Not ours". It shows no content."""

import asyncio
import os
from contextlib import aclosing, suppress
from urllib.parse import parse_qs

import structlog

from waybill.config.settings import Settings
from waybill.domain.commands import Action, Command, Objection, case_command
from waybill.domain.events import CommandApplied
from waybill.domain.ids import RANDOM_BYTES
from waybill.domain.links import AckLink, read_ack_token
from waybill.domain.routing import REVIEW
from waybill.errors import UnavailableError
from waybill.ports import Clock, Log, Place, Write
from waybill.producers.endpoint import pages
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.fresh_control import FreshControl
from waybill.producers.endpoint.problems import Problem
from waybill.producers.endpoint.visitors import Limiter
from waybill.schemas import codec, topics

PRESSES_A_MINUTE = 30
"""Of one link. Each is in the audit for good."""
RESULT_WAIT_S = 4.0

_ACTIONS = {
    action.value: action for action in (Action.ACKNOWLEDGE, Action.CLOSE, Action.REOPEN, Action.DISOWN)
}
_MAX_BODY_BYTES = 4_096
_MOST_WAITING = 8  # each has a Kafka client of its own

logger = structlog.get_logger()


class AckPage:
    def __init__(self, log: Log, control: FreshControl, clock: Clock) -> None:
        self._log = log
        self._control = control
        self._clock = clock
        self._presses = Limiter()
        self._waiting = asyncio.Semaphore(_MOST_WAITING)

    async def serve(self, exchange: Exchange, token: str, settings: Settings) -> None:
        """Mail scanners open links, so only a POST records anything."""
        try:
            link = await self._link(token, settings)
            action = await _action(exchange) if exchange.scope.method == "POST" else None
            outcome = await self._record(link, action) if action else ""
        except UnavailableError as error:
            logger.warning("acknowledgement_put_off", cause=str(error))
            _refuse(exchange, Problem(503, _UNAVAILABLE, headers=[("retry-after", "5")]))
        except Problem as problem:
            _refuse(exchange, problem)
        else:
            page = pages.ack_page(link.reference or link.case_id, action or "", outcome, link.queue != REVIEW)
            exchange.answer(200, pages.ACK_HEADERS, page)

    async def _link(self, token: str, settings: Settings) -> AckLink:
        state = await self._control.state()
        link = read_ack_token(state.signing_keys, token)
        if link is None:
            raise _dead_link()
        queue = settings.queues.get(link.queue)
        retention = (queue and queue.content_retention) or settings.content_retention
        is_erased = link.case_id in state.revoked_links or link.delivery_id in state.revoked_links
        if is_erased or link.has_expired(self._clock.now(), retention):
            raise _dead_link()
        return link

    async def _record(self, link: AckLink, action: Action) -> str:
        """Says what came of it: "applied", "unchanged", or "saved" if no worker has answered in time."""
        if wait_ms := self._presses.wait_ms(
            link.delivery_id.encode(), PRESSES_A_MINUTE, self._clock.elapsed()
        ):
            retry_after = ("retry-after", str(-(-wait_ms // 1_000)))
            raise Problem(
                429, "This link has been used too often. Try again in a minute.", headers=[retry_after]
            )
        events = Place(topics.EVENTS, link.shard)
        start = (await self._log.bounds([events]))[events].end
        command = case_command(action, (link.delivery_id,), self._clock.now(), os.urandom(RANDOM_BYTES))
        await self._log.append([Write(topics.COMMANDS, link.shard, codec.encode(command))])
        with suppress(TimeoutError, UnavailableError):  # the command is durable, and will be applied
            async with asyncio.timeout(RESULT_WAIT_S), self._waiting:
                objection = (await self._result(command, events, start)).refused.get(link.delivery_id)
                if objection not in (None, Objection.NOT_APPLICABLE):
                    raise _dead_link()
                return "unchanged" if objection else "applied"
        return "saved"

    async def _result(self, command: Command, events: Place, offset: int) -> CommandApplied:
        clue = command.command_id.encode()
        async with aclosing(self._log.reader(follow=True)) as reader:
            while True:
                for records, reached in (await reader.read({events: offset})).values():
                    offset = reached
                    for event in (
                        e for r in records if clue in r.value for e in codec.decode_events(r.value)
                    ):
                        if isinstance(event, CommandApplied) and event.command_id == command.command_id:
                            return event


async def _action(exchange: Exchange) -> Action:
    """With no fields, it acknowledges. A body that was not understood must not, since it may mean "Not ours"."""
    body = (await exchange.read_all(_MAX_BODY_BYTES)).strip()
    is_empty = body in (b"", b"{}") or (body.startswith(b"--") and body.endswith(b"--") and b"\n" not in body)
    given = [Action.ACKNOWLEDGE.value] if is_empty else parse_qs(body.decode("latin-1")).get("action", [])
    if len(given) != 1 or given[0] not in _ACTIONS:
        raise Problem(400, f"Post no fields, or one named action, with one of: {', '.join(_ACTIONS)}.")
    return _ACTIONS[given[0]]


_UNAVAILABLE = (
    "This page is not available just now, and your answer may not have been saved. Try again in a moment."
)


def _dead_link() -> Problem:
    """The same for one that is altered, expired or erased, so that it tells nobody which."""
    return Problem(
        404, "This link has expired or is not valid. Check that all of it was copied from the email."
    )


def _refuse(exchange: Exchange, problem: Problem) -> None:
    exchange.answer(problem.status, [*pages.ACK_HEADERS, *problem.headers], pages.ack_refusal(problem))
