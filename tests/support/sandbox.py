"""The sandbox provider on a free loopback port, for tests."""

import asyncio
import threading
from contextlib import AsyncExitStack

from yarl import URL

from waybill.sandbox import Account
from waybill.sandbox.server import serve
from waybill.sandbox.settings import changed
from waybill.sandbox.webhooks import Webhooks


class SandboxServer:
    """`with SandboxServer(rate=2) as sandbox:` takes any field of `AccountSettings`.

    The server runs in a thread of its own. `stop` and `start` keep the port and the account's memory.
    """

    def __init__(self, *, seed=0, keep=None, **settings):
        self.account = Account(seed=seed, keep=keep)
        self.account.configure(**settings)
        self.webhooks = Webhooks(seed=seed)
        self.url = ""
        self.port = 0
        self._loop = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sandbox", daemon=True)
        self._thread.start()
        self._serving = AsyncExitStack()
        server = serve(self.account, port=self.port, webhooks=self.webhooks)
        try:
            self.url = self._await(self._serving.enter_async_context(server))
        except BaseException:
            self.stop()
            raise
        self.port = URL(self.url).port

    def stop(self):
        if self._loop is None:
            return
        self._await(self._serving.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._loop = None

    def script(self, *faults):
        self._call(lambda: self.account.script(*faults))

    def clear_faults(self):
        self._call(self.account.faults.faults.clear)

    def configure(self, **settings):
        self._call(lambda: self.account.configure(**settings))

    def configure_webhooks(self, **settings):
        self.webhooks.settings = changed(self.webhooks.settings, settings)

    def feedback(self, email_or_delivery_id, *events):
        """Posts the given webhooks, such as "bounced", and returns once each has had its first try."""
        accepted = self._call(lambda: self.account.ledger.find(email_or_delivery_id))
        assert accepted, f"the sandbox has not accepted {email_or_delivery_id}"
        self._await(self.webhooks.report(accepted, [(event, []) for event in events]))

    def reset(self):
        self._call(self.account.reset)

    @property
    def emails(self):
        """All but the alerts."""
        return [email for email in self._accepted() if not _is_alert(email)]

    @property
    def alerts(self):
        return list(filter(_is_alert, self._accepted()))

    @property
    def requests(self):
        return self._call(lambda: list(self.account.ledger.requests))

    @property
    def deliveries(self):
        """How often each delivery id was accepted."""
        return self._call(lambda: self.account.ledger.deliveries.copy())

    def _accepted(self):
        return self._call(lambda: list(self.account.ledger.emails))

    def _call(self, function):
        """The account is not thread-safe, so it is touched on the server's thread while that runs."""

        async def run():
            return function()

        return self._await(run()) if self._loop else function()

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=60)


def _is_alert(accepted):
    return accepted.delivery_id is None and accepted.email.subject.startswith("[Waybill alert]")


def an_email(delivery_id="d1", **fields):
    """A valid email as a sender would post it."""
    return {
        "from": "Forms <forms@example.com>",
        "to": ["staff@example.com"],
        "subject": "Leaking tap",
        "text": "It drips.",
        "tags": [{"name": "delivery_id", "value": delivery_id}],
        **fields,
    }
