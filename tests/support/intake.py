"""The intake listener on a free loopback port and the real broker, in a thread of its own."""

import asyncio
import socket
import threading
from contextlib import AsyncExitStack, aclosing
from html.parser import HTMLParser
from uuid import uuid4

import httpx
import uvloop

from tests.support.pipeline import merged
from tests.support.starter import starter
from tests.support.waiting import wait_until
from waybill.adapters.kafka import KafkaLog
from waybill.cli.wiring.intake import open_intake
from waybill.config.load import load_settings
from waybill.config.settings import Settings
from waybill.domain.content import Request
from waybill.journal import scan
from waybill.ports import Place
from waybill.producers.pinning import Pinner
from waybill.schemas import codec, topics
from waybill.templates import load_templates

BROWSER = {"accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
URLENCODED = {"content-type": "application/x-www-form-urlencoded"}


def document_for(folder, broker):
    """The settings from `init`, on topics of their own."""
    kafka = {
        "bootstrap_servers": broker.bootstrap_servers,
        "username": broker.username,
        "password": broker.password,
        "topic_prefix": f"t{uuid4().hex[:8]}.",
        "partitions": 2,
    }
    return load_settings(starter(folder)).model_dump(exclude_unset=True) | {"kafka": kafka}


class Intake:
    """`with Intake(document, rate_limit=2) as intake:` takes any setting of `[intake]`."""

    def __init__(self, document, **intake):
        self._document = merged(document, {"intake": {"listen": "127.0.0.1:0", "rate_limit": 0, **intake}})
        self._records = {}
        self._offsets = {}

    def __enter__(self):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="intake", daemon=True)
        self._thread.start()
        self._resources = AsyncExitStack()
        running = self._await(self._resources.enter_async_context(open_intake(self._pinner({}))))
        self.endpoint, self.port = running.endpoint, running.port
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=30)
        self._log = KafkaLog(self.settings.kafka, self.settings.data_dir)
        self._resources.push_async_callback(self._log.aclose)
        wait_until(lambda: self.http.get("/readyz").is_success)
        return self

    def __exit__(self, *_):
        self.http.close()
        self._await(self._resources.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def configure(self, **changes):
        """Reloads the first settings with these changes."""
        self._await(self.endpoint.reload(self._pinner(changes)))

    def post(self, path="/forms/contact", **request):
        # An idle connection is closed after `intake.timeout`, which some tests make short.
        return self.http.post(
            path, **request | {"headers": {"connection": "close"} | request.get("headers", {})}
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def request(self, response):
        """What Kafka holds for an accepted form."""
        assert response.status_code in (202, 303), response.text
        reference = response.json()["id"] if response.content else response.headers["location"][-26:]
        return {request.event.delivery_id: request for request in self.requests()}[reference]

    def fields(self, response):
        return [(field.name, field.value) for field in self.request(response).content.fields]

    def requests(self):
        return self._await(self._read(topics.REQUESTS, lambda value: [codec.decode(value, Request)]))

    def events(self):
        return self._await(self._read(topics.EVENTS, codec.decode_events))

    async def _read(self, topic, decode):
        records = self._records.setdefault(topic, [])
        places = [Place(topic, shard) for shard in range(self.settings.kafka.partitions)]
        async with aclosing(self._log.reader()) as reader:
            for place, (_, end) in (await self._log.bounds(places)).items():
                async for batch in scan(reader, place, self._offsets.get(place, 0), end):
                    records += [
                        each for record in codec.split_requests(batch) for each in decode(record.value)
                    ]
                self._offsets[place] = end
        return list(records)

    def _pinner(self, changes):
        self.settings = Settings.model_validate(merged(self._document, changes))
        return Pinner(self.settings, load_templates(self.settings))

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=60)


def head(length, content_type=URLENCODED["content-type"], accept="*/*"):
    """The start of a request, for a test that sends the body by hand."""
    headers = f"Host: x\r\nAccept: {accept}\r\nContent-Type: {content_type}\r\nContent-Length: {length}"
    return f"POST /forms/contact HTTP/1.1\r\n{headers}\r\n\r\n".encode()


def kept(response):
    """The fields that an error page would send again."""
    assert response.headers["content-type"].startswith("text/html")
    page = _Page()
    page.feed(response.text)
    return [tuple(field) for field in page.fields]


class _Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.fields = []
        self._in_textarea = False

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self._in_textarea = tag == "textarea"
        if tag in ("input", "textarea") and attributes.get("type") != "file":
            self.fields.append([attributes["name"], attributes.get("value", "")])

    def handle_data(self, data):
        if self._in_textarea:
            self.fields[-1][1] += data.removeprefix("\n")

    def handle_endtag(self, tag):
        self._in_textarea = False
