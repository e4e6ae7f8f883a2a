"""The real provider adapters, over a simulated network, against the sandbox's model of an account."""

import asyncio
import json
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial

from msgspec.structs import replace

from tests.simulation.loop import later, outside
from waybill.adapters.providers import open_provider
from waybill.adapters.providers.http import HttpReply, HttpRequest
from waybill.adapters.providers.link import broken_link
from waybill.adapters.providers.smtp_replies import Stage, classify
from waybill.config.providers import ProviderSettings
from waybill.domain.replies import Processed, Refusal, Reply, Verdict
from waybill.sandbox import Account, AccountSettings, Request

_TIMEOUT_S = 15
_LATEST_ARRIVAL_S = 120
_REFUSED = broken_link(ConnectionRefusedError(), in_doubt=False, uploading=False)
_KEY = ContextVar("the key of the request that this task is making")
_LAST_REPLY = ContextVar("the last reply that this task had")
_broken = partial(broken_link, in_doubt=True, uploading=False)


@dataclass(eq=False)
class Exchange:
    """One request, as the network saw it."""

    at: float
    provider: str
    key: str
    body: bytes
    ids: list[str]
    possible_repeats: list[str]  # the ids of those that say so
    status: int = 0
    account_fault: bool = False
    replayed: bool = False
    doubtful: bool = True  # nothing that reached the sender shows whether it was accepted


class Service:
    """One account, and the network on the way to it."""

    def __init__(self, name, kind, chance, true_time):
        self.name, self.kind = name, kind
        profile = "resend" if kind == "resend" else "iresendly"
        self.account = Account(AccountSettings(profile=profile, latency=0.03), seed=chance.getrandbits(32))
        self.unreachable = False
        self.lateness = 0.0  # the share of requests that may arrive after their sender has given up
        self.keyless = kind in ("smtp", "postmark")
        self.max_batch = {"smtp": 1, "postmark": 20}.get(kind, 100)
        self.cryptic = False  # over SMTP, it words a suspension like a refusal of the email
        self.exchanges = []
        self.pools = []
        self.most_connections = 0
        self.under_way = 0
        self._chance, self.true_time = chance, true_time

    @property
    def settings(self):
        url = "smtp://127.0.0.1:25" if self.kind == "smtp" else f"http://127.0.0.1/{self.name}"
        return {"kind": self.kind, "url": url, "sender": "forms@example.com"} | (
            {"api_key": "k"} if self.kind == "postmark" else {}
        )

    def connect(self, settings, process, leaving):
        """A `Provider` for that process. `leaving` hears of each request as it leaves."""
        link = _Link(self, process, leaving)
        if self.kind == "smtp":
            provider = _Smtp(settings, link, self, process)
        else:
            provider = _postmark(settings, link) if self.kind == "postmark" else open_provider(settings, link)
        provider.traits = replace(provider.traits, max_batch=self.max_batch)
        return provider

    async def serve(self, request, answer):
        late = self._chance.random() < self.lateness
        self.under_way += 1
        await asyncio.sleep(self._chance.uniform(0.002, _LATEST_ARRIVAL_S if late else 0.012))
        call = self.account.begin(request, self.true_time())
        await asyncio.sleep(call.delay)
        reply = self.account.finish(call, self.true_time())
        self.under_way -= 1
        if reply.ending != "hang":
            garbled = call.logged.fault == "unreadable" or (
                call.logged.fault == "miscount" and reply.status < 300
            )
            later(self._chance.uniform(0.002, 0.012), answer, reply, garbled)


class _Link:
    def __init__(self, service, process, leaving):
        self._service, self._process, self._leaving = service, process, leaving

    async def exchange(self, request):
        service, loop = self._service, asyncio.get_running_loop()
        if request.method == "GET":
            return await self._check(request)
        await self._process.step("before send")
        emails = json.loads(request.body)
        subjects = {
            e["tags"][0]["value"]: e["subject"] for e in (emails if isinstance(emails, list) else [emails])
        }
        repeats = [each for each, subject in subjects.items() if "[Possible repeat]" in subject]
        key = request.headers["idempotency-key"]
        exchange = Exchange(loop.time(), service.name, key, request.body, [*subjects], repeats)
        service.exchanges.append(exchange)
        self._leaving(exchange)
        if service.unreachable:
            await asyncio.sleep(0.01)
            exchange.doubtful = False
            return _REFUSED
        if service.keyless:
            del request.headers["idempotency-key"]
        answered = loop.create_future()

        def answer(reply, garbled):
            if not answered.done():
                answered.set_result((reply, garbled))

        outside(service.serve(Request(*request), answer))
        timeout = later(_TIMEOUT_S, answer, None, True)
        reply, garbled = await answered
        timeout.cancel()
        await self._process.step("after send")
        if reply is None or reply.ending == "drop":
            return _broken(ConnectionResetError() if reply else TimeoutError())
        garbled |= reply.ending != "whole"
        exchange.status, exchange.replayed = reply.status, "idempotent-replayed" in reply.headers
        exchange.doubtful = reply.status not in (401, 403, 429) and (
            garbled or reply.status not in (200, 202, 422)
        )
        exchange.account_fault = reply.status in (401, 403) or (not garbled and b"quota_exc" in reply.body)
        return HttpReply(reply.status, reply.headers, reply.body if reply.ending == "whole" else b"")

    async def _check(self, request):
        """It carries no mail, so it is no `Exchange`."""
        await self._process.step("before check", 0.04)
        if self._service.unreachable:
            return _REFUSED
        reply = self._service.account.handle(Request(*request), self._service.true_time())
        return HttpReply(reply.status, reply.headers, reply.body)


@cache
def _traits(settings):
    return open_provider(settings).traits


class _Smtp:
    """SMTP's traits and reply rules. The account behind it is never shown a key. Its connections stay open
    until they are closed."""

    def __init__(self, settings, link, service, process):
        self.process, self.busy, self.idle = process, 0, 0
        self._service = service
        service.pools.append(self)
        self.traits = _traits(settings)
        self._api = open_provider(ProviderSettings(sender=settings.sender, url="http://127.0.0.1"), self)
        self._link = link

    async def exchange(self, request):
        _LAST_REPLY.set(reply := await self._link.exchange(request))
        return reply

    async def check_key(self):
        return await self._on_a_connection(self._api.check_key())

    def close_idle(self):
        self.idle = 0

    def freeze(self, emails):
        (email,) = emails
        return self._api.freeze([email])

    async def send(self, key, body, count, files):
        await self._on_a_connection(self._api.send(key, body, count, files))
        reply = _LAST_REPLY.get()
        outcome = reply if isinstance(reply, Refusal) else _as_smtp(reply, self._service.cryptic)
        is_unknown = isinstance(outcome, Refusal) and outcome.error_name == "5.1.1"
        return (
            Reply(outcome, unknown_addresses=tuple(json.loads(body)["to"])) if is_unknown else Reply(outcome)
        )

    async def _on_a_connection(self, work):
        service = self._service
        self.busy, self.idle = self.busy + 1, max(self.idle - 1, 0)
        connections = sum(pool.busy + pool.idle for pool in service.pools if not pool.process.dead)
        service.most_connections = max(service.most_connections, connections)
        try:
            return await work
        finally:
            self.busy, self.idle = self.busy - 1, self.idle + 1


def _as_smtp(reply, cryptic):
    if reply.status == 200 and reply.body.startswith(b'{"id"'):
        return Processed(verdicts=(Verdict(True, json.loads(reply.body)["id"]),), status=250)
    if reply.status == 403 and cryptic:
        return classify(Stage.FINAL_DOT, 554, "5.7.0 Not today")
    if reply.status in (401, 403):
        return classify(Stage.OPENING, 535, "5.7.8 Authentication failed")
    if reply.status == 429 and b"quota_exc" in reply.body:
        return classify(Stage.SENDER, 550, "5.4.5 Daily sending quota exceeded")
    if reply.status == 429:
        return classify(Stage.SENDER, 451, "4.7.1 Rate limit exceeded")
    if reply.status == 422 and reply.body.startswith(b"{"):
        return classify(Stage.RECIPIENT, 550, "5.1.1 No such mailbox")
    return _broken(ConnectionResetError())


def _postmark(settings, link):
    """The real adapter of a provider that takes batches and has no keys."""
    provider = open_provider(settings, _PostmarkFront(link))
    send = provider.send

    async def send_noting_the_key(key, *details):
        _KEY.set(key)
        return await send(key, *details)

    provider.send = send_noting_the_key
    return provider


class _PostmarkFront:
    """Translates between Postmark's API and the sandbox's account."""

    def __init__(self, link):
        self._link = link

    async def exchange(self, request):
        headers = {"authorization": "Bearer k", "content-type": "application/json"}
        if request.method == "GET":
            reply = await self._link.exchange(HttpRequest("GET", "/domains", headers))
            is_good = isinstance(reply, HttpReply) and reply.status == 200
            return reply._replace(body=b'{"Name": "main"}') if is_good else reply
        given = json.loads(request.body)
        is_batch = isinstance(given, list)
        body = [*map(_from_postmark, given)] if is_batch else _from_postmark(given)
        headers |= {"idempotency-key": _KEY.get(), "x-batch-validation": "permissive"}
        path = "/emails/batch" if is_batch else "/emails"
        reply = await self._link.exchange(HttpRequest("POST", path, headers, json.dumps(body).encode()))
        return reply if isinstance(reply, Refusal) else _as_postmark(reply, len(given) if is_batch else 1)


def _from_postmark(message):
    return {
        "from": message["From"],
        "to": message["To"].split(", "),
        "subject": message["Subject"],
        "text": message["TextBody"],
        "tags": [{"name": "delivery_id", "value": message["Metadata"]["delivery_id"]}],
    }


def _as_postmark(reply, count):
    """What is garbled stays so."""
    status = 500 if reply.status >= 500 else reply.status
    with suppress(ValueError, LookupError, TypeError):
        said = json.loads(reply.body)
        if status < 300:
            results = [
                {"Message": "OK", "MessageID": each["id"]}
                for each in said.get("data", [said])
                if each.get("id")
            ]
            for error in said.get("errors") or ():
                results.insert(error["index"], {"Message": "Invalid 'To' address", "ErrorCode": 300})
            return HttpReply(200, {}, json.dumps(results if count > 1 else results[0]).encode())
        code = 405 if "quota" in said["name"] else {401: 10, 403: 412, 422: 300}[status]
        return HttpReply(422, {}, json.dumps({"Message": "No", "ErrorCode": code}).encode())
    return HttpReply(status, reply.headers, b"")
