"""`/emails`: the iresendly contract, for programs that have a sender's key."""

from hashlib import sha256
from typing import Protocol

import msgspec
import structlog

from waybill.domain.ids import time_of
from waybill.domain.links import look_up_token
from waybill.domain.send_contract import BATCH_PATH, MAX_EMAIL_BYTES, SEND_PATH, EmailError
from waybill.errors import UnavailableError
from waybill.producers.emails import Emails, Posted
from waybill.producers.endpoint.answers import JSON
from waybill.producers.endpoint.disk_room import Rank
from waybill.producers.endpoint.exchange import Exchange
from waybill.producers.endpoint.forms import Shared
from waybill.producers.endpoint.problems import Headers, Problem
from waybill.producers.key_claims import KeyClaims
from waybill.producers.request_writer import RequestWriter

_LARGE_BYTES = 1024 * 1024
_UNAVAILABLE = (
    "Waybill cannot do this just now. Try again in a moment, with the same Idempotency-Key if it had one."
)

logger = structlog.get_logger()


class LookUps(Protocol):
    async def find(self, token: str) -> bytes | None:
        """An email as the contract's JSON. Raises `UnavailableError`."""


class SendApi:
    """Under one revision of the settings."""

    def __init__(self, writer: RequestWriter, claims: KeyClaims, look_ups: LookUps, shared: Shared) -> None:
        self._writer = writer
        self._look_ups = look_ups
        self._shared = shared
        self._emails = Emails(writer, claims, shared.store, shared.clock)
        senders = writer.pinner.settings.senders
        # By digest, so that the time of a look-up says nothing of a key.
        self._senders = {
            _digest(key): name for name in senders if (key := senders[name].api_key.get_secret_value())
        }
        self._exists = bool(senders)

    def serves(self, path: str) -> bool:
        return self._exists and (path == SEND_PATH or path.startswith(f"{SEND_PATH}/"))

    async def serve(self, exchange: Exchange, path: str) -> None:
        try:
            await self._route(exchange, self._sender(exchange), path.removesuffix("/"))
        except EmailError as error:
            _refuse(exchange, error.status, error.name, str(error))
        except Problem as problem:  # of the body's size or speed
            name = "validation_error" if problem.status < 500 else "service_unavailable"
            _refuse(exchange, problem.status, name, problem.detail, problem.headers)
        except UnavailableError as error:
            logger.warning("send_api_unavailable", cause=str(error))
            _refuse(exchange, 503, "service_unavailable", _UNAVAILABLE, [("retry-after", "5")])

    def _sender(self, exchange: Exchange) -> str:
        scheme, _, token = (exchange.header("authorization") or "").partition(" ")
        if not token:
            raise EmailError("Missing API key in the authorization header.", 401, "missing_api_key")
        if scheme.lower() != "bearer" or not (sender := self._senders.get(_digest(token))):
            raise EmailError("API key is invalid", 401, "invalid_api_key")
        return sender

    async def _route(self, exchange: Exchange, sender: str, path: str) -> None:
        method, email_id = exchange.scope.method, path.removeprefix(f"{SEND_PATH}/")
        is_send = path in (SEND_PATH, BATCH_PATH)
        if not is_send and "/" in email_id:
            raise EmailError("There is no such endpoint.", 404, "not_found")
        if method != ("POST" if is_send else "GET"):
            raise EmailError("This endpoint does not take that method.", 405, "method_not_allowed")
        if is_send:
            await self._send(exchange, sender, batch=path == BATCH_PATH)
        else:
            await self._look_up(exchange, sender, email_id)

    async def _send(self, exchange: Exchange, sender: str, *, batch: bool) -> None:
        body = await exchange.read_all(MAX_EMAIL_BYTES)
        self._check_ready()
        self._check_room(len(body))
        mode = exchange.header("x-batch-validation", "strict") if batch else "strict"
        # The server shows no value for a header that is not ASCII. An empty key is refused.
        key = exchange.header("idempotency-key") or "" if "idempotency-key" in exchange.headers else None
        receipts, errors, replayed = await self._emails.accept(Posted(sender, body, batch, mode, key))
        ids = [{"id": receipt.id} for receipt in receipts]
        answer = ({"data": ids} | ({} if errors is None else {"errors": errors})) if batch else ids[0]
        headers = (*JSON, ("idempotent-replayed", "true")) if replayed else JSON
        exchange.answer(200, headers, msgspec.json.encode(answer))

    def _check_ready(self) -> None:
        if not self._writer.ready:
            raise UnavailableError(self._shared.readiness.fault)

    def _check_room(self, size: int) -> None:
        """The last of the disk is for visitors' reports. A program can try again."""
        disk = self._shared.disk
        if disk.lowest_taken() > Rank.JUNK or (size > _LARGE_BYTES and not disk.takes_files()):
            raise UnavailableError("The disk of data_dir is nearly full.")
        disk.count_text(min(size, _LARGE_BYTES))

    async def _look_up(self, exchange: Exchange, sender: str, email_id: str) -> None:
        self._check_ready()
        token = look_up_token(self._writer.control_state.signing_keys, sender, email_id)
        if not time_of(email_id) or (found := await self._look_ups.find(token)) is None:
            raise EmailError("Email not found", 404, "not_found")
        exchange.answer(200, JSON, found)


def _digest(key: str) -> bytes:
    return sha256(key.strip().encode()).digest()


def _refuse(exchange: Exchange, status: int, name: str, message: str, headers: Headers = ()) -> None:
    answer = {"statusCode": status, "name": name, "message": message}
    exchange.answer(status, [*JSON, *headers], msgspec.json.encode(answer))
